"""`ruddle quantize`, against the gguf package's decoding and llama.cpp's tools."""

import re
import struct

import gguf
import numpy as np
import pytest
from gguf_files import finish_writing, read_metadata, read_tensors, rewrite
from outside_tools import run_tool
from random_llama import VOCABULARY_SIZE

F32 = gguf.GGMLQuantizationType.F32
WIDTH, LAYERS = 256, 8
MIXES = ["F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_1"]
MIXES += ["Q4_0", "IQ4_NL", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"]


def normal(*shape):
    return (np.random.default_rng(shape).normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)


@pytest.fixture(scope="module")
def source(random_model, tmp_path_factory):
    """A llama that is wide enough for the large blocks, and deep enough for the mixes to differ."""
    ones = np.ones(WIDTH, np.float32)
    tensors = {"token_embd": normal(VOCABULARY_SIZE, WIDTH), "output": normal(VOCABULARY_SIZE, WIDTH)}
    tensors["output_norm"] = ones
    for layer in range(LAYERS):
        tensors |= {f"blk.{layer}.{name}": ones for name in ("attn_norm", "ffn_norm")}
        tensors |= {f"blk.{layer}.attn_{name}": normal(WIDTH // 2, WIDTH) for name in "kv"}
        for name in ("attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            tensors[f"blk.{layer}.{name}"] = normal(WIDTH, WIDTH)
    sizes = {"llama.block_count": LAYERS, "llama.embedding_length": WIDTH, "llama.feed_forward_length": WIDTH}
    tensors = {f"{name}.weight": (values, F32) for name, values in tensors.items()}
    return rewrite(random_model, tmp_path_factory.mktemp("wide") / "f32.gguf", tensors, sizes)


def types_in(path):
    return {name: kind.name for name, (_, kind) in read_tensors(path).items()}


def decoded(path):
    return {name: gguf.dequantize(data, kind) for name, (data, kind) in read_tensors(path).items()}


def error_of(path, source, importance=1):
    actual, expected = decoded(path), decoded(source)
    errors = [(importance * (actual[name] - values) ** 2).sum() for name, values in expected.items()]
    return (
        sum(errors) / sum((importance * values**2).sum() for values in expected.values() if values.ndim > 1)
    ) ** 0.5


def write_importance(path, sums):
    writer = gguf.GGUFWriter(path, "")
    for name, values in sums.items():
        writer.add_tensor(f"{name}.in_sum2", values.astype(np.float32))
        writer.add_tensor(
            f"{name}.counts", (values.reshape(-1, values.shape[-1]).sum(1) > 0).astype(np.float32)
        )
    finish_writing(writer)
    return path


@pytest.mark.parametrize("mix", MIXES)
def test_each_mix_decodes_close_to_its_source_and_runs(ruddle, source, tmp_path, mix):
    path = tmp_path / "out.gguf"
    log = ruddle("quantize", source, path, mix.lower()).stderr
    bits = 8 if "F16" in mix else int(mix.lstrip("IQ")[0])
    assert error_of(path, source) < 1.6 / 2**bits
    assert gguf.LlamaFileType(read_metadata(path)["general.file_type"]).name == f"MOSTLY_{mix}"
    tensors = gguf.GGUFReader(path).tensors
    true_bits = 8 * sum(t.n_bytes for t in tensors) / sum(t.n_elements for t in tensors)
    assert re.search(rf"gives .*?, {true_bits:.2f} bits per weight", log)
    assert {t.tensor_type for t in tensors if "norm" in t.name} == {F32}
    ruddle("run", path, "--raw", "-p", "hi", "-n", 1, "--device", "cpu", "-t", 1)


@pytest.mark.parametrize("mix", MIXES)
def test_llama_quantize_picks_the_same_types_and_llama_cpp_runs_the_file(
    ruddle, llama_cpp, source, tmp_path, mix
):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    ruddle("quantize", source, ours, mix)
    run_tool(llama_cpp / "llama-quantize", source, theirs, mix, 1)
    assert types_in(ours) == types_in(theirs)
    run_tool(llama_cpp / "llama-bench", "-m", ours, "-p", 2, "-n", 0, "-r", 1, "-t", 1)


def test_the_arguments_are_llama_quantizes(ruddle, source, tmp_path):
    (tmp_path / "llama-quantize").symlink_to(ruddle.binary)
    (tmp_path / "in.gguf").symlink_to(source)
    run_tool(tmp_path / "llama-quantize", tmp_path / "in.gguf", "15", "2")
    ruddle("quantize", source, tmp_path / "named.gguf", "q4_k", 1)
    assert (tmp_path / "ggml-model-Q4_K_M.gguf").read_bytes() == (tmp_path / "named.gguf").read_bytes()
    assert "Q4_K_M" in ruddle.error("quantize", source, tmp_path / "x.gguf", "q4_k_xl", status=2)
    assert "no type was given" in ruddle.error("quantize", source, status=2)
    assert "bits per weight" in ruddle("quantize", "--dry-run", source, tmp_path / "x.gguf", "q4_0").stderr
    assert not (tmp_path / "x.gguf").exists()
    assert "source itself" in ruddle.error("quantize", source, tmp_path / "in.gguf", "q4_0")


def test_overrides_win_over_the_mix(ruddle, source, tmp_path):
    path = tmp_path / "out.gguf"
    flags = [
        "--tensor-type",
        r"blk\.[01]\.attn_v=q8_0",
        "--tensor-type",
        "attn_v=Q5_0",
        "--tensor-type",
        "nothing=f16",
    ]
    log = ruddle(
        "quantize", *flags, "--token-embedding-type", "f16", "--leave-output-tensor", source, path, "q4_k_m"
    )
    types = types_in(path)
    names = ["blk.0.attn_v", "blk.7.attn_v", "blk.7.ffn_down", "blk.1.ffn_down", "token_embd", "output"]
    assert [types[f"{name}.weight"] for name in names] == ["Q8_0", "Q5_0", "Q6_K", "Q4_K", "F16", "F32"]
    assert "nothing matches no" in log.stderr
    ruddle("quantize", "--pure", source, path, "q4_k_m")
    assert set(types_in(path).values()) == {"Q4_K", "F32"}


def test_requantizing_is_refused_unless_asked_and_going_up_is_explained(ruddle, source, tmp_path):
    small, path = tmp_path / "small.gguf", tmp_path / "out.gguf"
    ruddle("quantize", source, small, "q5_0")
    assert "--allow-requantize" in ruddle.error("quantize", small, path, "q4_0")
    assert "regains nothing" in ruddle.error("quantize", small, path, "q8_0") and not path.exists()
    assert "regains nothing" not in ruddle("quantize", "--allow-requantize", small, path, "q4_0").stderr
    assert error_of(path, small) < 0.1
    assert "regains nothing" in ruddle("quantize", small, path, "f32").stderr
    assert error_of(path, small) < 1e-6


def test_rows_that_are_not_whole_blocks_fall_back(ruddle, random_model, tmp_path):
    tensors = {f"blk.0.ffn_up_{n}.weight": (normal(3, n), F32) for n in (896, 2688, 172, 14)}
    odd, path = rewrite(random_model, tmp_path / "odd.gguf", tensors), tmp_path / "out.gguf"
    log = ruddle("quantize", odd, path, "q4_k_m").stderr
    assert list(types_in(path).values()) == ["Q5_0", "Q5_0", "F16", "F16"] and error_of(path, odd) < 0.05
    bits = (5.5 * (896 + 2688) + 16 * (172 + 14)) / (896 + 2688 + 172 + 14)
    assert log.index("kept as Q5_0") < log.index(f"{bits:.2f} bits per weight") < log.index("wrote")
    # Its rows have 128 weights.
    ruddle("quantize", random_model, path, "q4_k_m")
    assert (
        len(ruddle("run", path, "--raw", "-p", "hi", "-n", 3, "--temp", 0, "--device", "cpu").stdout.strip())
        == 3
    )


def test_importance_lowers_the_error_that_it_weights_in_either_format(ruddle, source, tmp_path):
    importance = np.random.default_rng(0).lognormal(0, 2, WIDTH).astype(np.float32)
    names = [name for name in types_in(source) if "norm" not in name]
    older = struct.pack("<i", len(names))
    for name in names:
        older += struct.pack(f"<i{len(name)}s2i", len(name), name.encode(), 3, WIDTH) + importance.tobytes()
    (tmp_path / "older.dat").write_bytes(older)
    newer = write_importance(tmp_path / "newer.gguf", dict.fromkeys(names, importance))
    errors = []
    for flags in ([], ["--imatrix", newer], ["--imatrix", tmp_path / "older.dat"]):
        ruddle("quantize", *flags, source, tmp_path / "out.gguf", "q4_k_m")
        errors.append(error_of(tmp_path / "out.gguf", source, importance))
    assert errors[1] == errors[2] < 0.85 * errors[0]

    (tmp_path / "cut.dat").write_bytes(older[:-9])
    for bad, words in (
        (tmp_path / "cut.dat", "cut short"),
        (source, "not an importance matrix"),
        (write_importance(tmp_path / "a.gguf", {names[0]: importance[:64]}), "made for this model"),
        (write_importance(tmp_path / "b.gguf", {"other": importance}), "none of this model's"),
        (write_importance(tmp_path / "c.gguf", {names[0]: importance * np.nan}), "not finite"),
    ):
        assert words in ruddle.error("quantize", "--imatrix", bad, source, tmp_path / "x.gguf", "q4_0")


def test_an_expert_that_saw_no_input_gets_neutral_weights(ruddle, random_model, tmp_path):
    name = "blk.0.ffn_up_exps.weight"
    experts = rewrite(random_model, tmp_path / "experts.gguf", {name: (normal(8, 16, WIDTH), F32)})
    full = np.random.default_rng(0).lognormal(0, 2, (8, WIDTH))
    gapped = full * (np.arange(8) != 5)[:, None]

    def quantized(sums):
        flags = ["--imatrix", write_importance(tmp_path / "sums.gguf", {name: sums})]
        log = ruddle("quantize", *flags, experts, tmp_path / "out.gguf", "q4_k_s").stderr
        return decoded(tmp_path / "out.gguf")[name], log

    (even, _), (weighted, quiet), (mixed, log) = map(quantized, (np.ones_like(full), full, gapped))
    assert "1 of the 8 matrices" in log and "warning" not in quiet and np.isfinite(mixed).all()
    assert np.array_equal(mixed[5], even[5]) and not np.array_equal(weighted[5], even[5])
    assert np.array_equal(np.delete(mixed, 5, 0), np.delete(weighted, 5, 0))


def test_a_damaged_weight_is_named_and_an_existing_output_survives(ruddle, source, tmp_path):
    tensors = read_tensors(source)
    tensors["blk.7.ffn_up.weight"] = (normal(WIDTH, WIDTH) * np.inf, F32)
    path = tmp_path / "out.gguf"
    path.write_text("earlier")
    assert "blk.7.ffn_up.weight" in ruddle.error(
        "quantize", rewrite(source, tmp_path / "bad.gguf", tensors), path, "q4_0"
    )
    assert path.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_split_output_holds_the_same_tensors_and_merges_again(ruddle, source, tmp_path):
    whole = tmp_path / "whole.gguf"
    ruddle("quantize", source, whole, "q8_0")
    ruddle("quantize", source, tmp_path / "part.gguf", "q8_0", "--split-max-size", "1M")
    shards = sorted(tmp_path.glob("part-*-of-00004.gguf"))
    assert len(shards) == 4 and max(shard.stat().st_size for shard in shards) <= 1 << 20
    assert [name for shard in shards for name in types_in(shard)] == list(types_in(whole))
    ruddle("quantize", shards[2], tmp_path / "merged.gguf", "q8_0")
    assert (tmp_path / "merged.gguf").read_bytes() == whole.read_bytes()
    error = ruddle.error("quantize", source, tmp_path / "part.gguf", "q8_0", "--split-max-size", "1M")
    assert "exists" in error


def test_llama_cpp_runs_split_output(ruddle, llama_cpp, source, tmp_path):
    ruddle("quantize", source, tmp_path / "part.gguf", "q4_0", "--split-max-size", "1M")
    run_tool(
        llama_cpp / "llama-bench", "-m", min(tmp_path.glob("part-*")), "-p", 2, "-n", 0, "-r", 1, "-t", 1
    )
