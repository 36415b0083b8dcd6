"""Files that llama-quantize made, in each of the types below 5 bits, against llama.cpp's own results."""

import pytest
from gguf_files import read_tensors
from outside_tools import reported_divergence, run_tool
from tiny_models import TEXT, make_model, save_model

TYPES = ["Q2_K", "Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL"]
TYPES += ["IQ4_XS", "MXFP4"]


@pytest.fixture(scope="module")
def made(session_ruddle, tmp_path_factory):
    folder = save_model(make_model(hidden_size=256, intermediate_size=256), tmp_path_factory.mktemp("types"))
    source, sums, text = folder / "f32.gguf", folder / "sums.gguf", folder / "text"
    text.write_text(TEXT[:3000])
    session_ruddle("convert", folder, "-o", source, "--type", "f32")
    session_ruddle("imatrix", "-m", source, "-f", text, "-c", 64, "-o", sums, "--device", "cpu", "-t", 1)
    return source, sums, text


@pytest.mark.parametrize("kind", TYPES)
def test_a_file_from_llama_quantize_gives_llama_cpps_results(ruddle, llama_cpp, made, tmp_path, kind):
    source, sums, text = made
    path, base = tmp_path / "quantized.gguf", tmp_path / "base"
    flags = ["--imatrix", sums, "--tensor-type", f"blk={kind.lower()}"]
    run_tool(llama_cpp / "llama-quantize", *flags, source, path, "Q6_K", 1)
    assert read_tensors(path)["blk.0.ffn_up.weight"][1].name == kind
    flags = ["-c", 64, "-b", 64, "--chunks", 4, "-t", 1, "--kl-divergence-base", base]
    run_tool(llama_cpp / "llama-perplexity", "-m", path, "-f", text, *flags)

    def divergence(model, device):
        flags = ["--kl-divergence-base", base, "--kl-divergence", "--device", device, "-t", 1]
        return reported_divergence(ruddle("perplexity", "-m", model, *flags).stdout)

    # What remains is the two engines' rounding of activations.
    limit = min(divergence(source, "cpu") / 10, 0.002)
    assert divergence(path, "reference") < limit and divergence(path, "cpu") < limit
