"""`ruddle convert` straight to quantized types, and `--verify`."""

import re

import pytest
from gguf_files import read_tensors
from outside_tools import reported_divergence, run_tool
from tiny_mixtures import build
from tiny_models import TEXT, make_model, save_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = make_model(hidden_size=256, intermediate_size=256, max_position_embeddings=1024)
    return save_model(model, tmp_path_factory.mktemp("source"))


def contents(*paths):
    tensors = [item for path in paths for item in read_tensors(path).items()]
    return {name: (kind.name, data.tobytes()) for name, (data, kind) in tensors}


@pytest.mark.parametrize("family", ["llama", "deepseek-v3"])
def test_one_pass_gives_what_converting_and_then_quantizing_does(ruddle, folder, tmp_path, family):
    if family != "llama":
        build(family, folder := tmp_path / "mixture")
    exact, sums, text = tmp_path / "exact.gguf", tmp_path / "sums.gguf", tmp_path / "text"
    text.write_text(TEXT[:3000])
    ruddle("convert", folder, "-o", exact, "--type", "f32")
    ruddle("imatrix", "-m", exact, "-f", text, "-c", 64, "-o", sums, "--device", "cpu", "-t", 1)
    flags = ["--imatrix", sums, "--tensor-type", "attn_output=q8_0"]
    ruddle("convert", folder, "-o", tmp_path / "out.gguf", "--type", "q4_k_m,IQ4_XS,Q4_K", *flags)
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out-IQ4_XS.gguf", "out-Q4_K_M.gguf"]
    for mix in ("Q4_K_M", "IQ4_XS"):
        ruddle("quantize", *flags, exact, tmp_path / "two-steps.gguf", mix)
        assert contents(tmp_path / f"out-{mix}.gguf") == contents(tmp_path / "two-steps.gguf")
    assert "importance matrix" in ruddle.error("convert", folder, "-o", sums, *flags)


def test_a_bad_type_in_a_list_is_refused_before_anything_is_written(ruddle, folder, tmp_path):
    for types in ("q8_0,iq1_s", "q8_0,"):
        assert "Q3_K_M" in ruddle.error("convert", folder, "-o", tmp_path / "x", "--type", types, status=2)
    assert "bits per weight" in ruddle("convert", folder, "-o", tmp_path / "x", "--dry-run").stderr
    assert not list(tmp_path.iterdir())


def test_split_output_holds_the_same_tensors(ruddle, folder, tmp_path):
    ruddle("convert", folder, "-o", tmp_path / "whole.gguf", "--type", "q6_k")
    ruddle("convert", folder, "-o", tmp_path / "part.gguf", "--type", "q6_k", "--split-max-size", "300K")
    shards = sorted(tmp_path.glob("part-0000*.gguf"))
    assert len(shards) > 2 and contents(*shards) == contents(tmp_path / "whole.gguf")


def verified(ruddle, folder, output, *flags):
    lines = ruddle("convert", folder, "-o", output, *flags).stdout
    return [float(value) for value in re.findall(r"KL divergence ([\d.]+)", lines)]


def test_verify_ranks_the_types_and_leaves_only_the_results(ruddle, folder, tmp_path):
    exact, fine, coarse = verified(ruddle, folder, tmp_path / "m.gguf", "--type", "f32,q6_k,q2_k", "--verify")
    assert exact < 1e-5 < fine < coarse / 10
    assert {path.name for path in tmp_path.iterdir()} == {"m-F32.gguf", "m-Q6_K.gguf", "m-Q2_K.gguf"}


def test_verify_reports_what_llama_perplexity_does(ruddle, llama_cpp, folder, tmp_path):
    text, base = tmp_path / "text", tmp_path / "base"
    text.write_text(TEXT)
    _, ours = verified(ruddle, folder, tmp_path / "m.gguf", "--type", "f32,q3_k_m", "--verify-file", text)
    perplexity = [llama_cpp / "llama-perplexity", "-c", 512, "-b", 512, "-t", 1, "--kl-divergence-base", base]
    run_tool(*perplexity, "-m", tmp_path / "m-F32.gguf", "-f", text, "--chunks", 8)
    theirs = reported_divergence(run_tool(*perplexity, "-m", tmp_path / "m-Q3_K_M.gguf", "--kl-divergence"))
    assert ours == pytest.approx(theirs, rel=0.05)
