"""Mixtures of experts and latent attention, against transformers and llama.cpp."""

import json
import re

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
from gguf_files import read_tensors, rewrite
from gpu_targets import simulating
from outside_tools import reported_divergence, run_tool
from tiny_mixtures import MODELS, MODELS_BEYOND_LLAMA_CPP, POSITIONS, TOLERANCE, build, ids_clear_of_ties
from tiny_models import (
    TEXT,
    convert,
    edited_json,
    random_ids,
    relative_error,
    ruddle_logits,
    transformers_logits,
    typical_error,
)


def with_joined_matrix(source, path, kind=gguf.GGMLQuantizationType.F32):
    """A deepseek2 file as llama.cpp first wrote them, with attn_kv_b."""
    tensors = read_tensors(source)
    for name in [name for name in tensors if "attn_k_b" in name]:
        keys, values = tensors.pop(name)[0], tensors.pop(name.replace("k_b", "v_b"))[0]
        joined = np.concatenate([keys.transpose(0, 2, 1), values], axis=1).reshape(-1, values.shape[-1])
        tensors[name.replace("k_b", "kv_b")] = (gguf.quantize(joined, kind), kind)
    fields = gguf.GGUFReader(source).fields
    changes = {"deepseek2.attention.head_count_kv": len(keys)}
    for key in ("deepseek2.attention.key_length", "deepseek2.attention.value_length"):
        changes |= {key: fields[key + "_mla"].contents(), key + "_mla": None}
    return rewrite(source, path, tensors, changes)


@pytest.mark.parametrize("name", [*MODELS, *MODELS_BEYOND_LLAMA_CPP])
def test_logits_match_transformers(ruddle, tmp_path, name):
    model = build(name, tmp_path)
    with edited_json(tmp_path / "config.json") as config:
        config.pop("layer_types", None)  # Published configs leave them implied.
    ids = ids_clear_of_ties(model)
    expected, path = transformers_logits(model, ids), convert(ruddle, tmp_path)
    for device, rows in (("reference", 512), ("cpu", 512), ("cpu", 1)):
        actual = ruddle_logits(ruddle, path, ids, "-ub", rows, "-t", 1, device=device)
        assert relative_error(actual, expected) < TOLERANCE, (device, rows)


@pytest.mark.parametrize("name", ["qwen2moe", "deepseek-v3"])
@pytest.mark.parametrize("target", ["gfx1201", "gfx942"])
def test_a_simulated_gpu_matches_transformers(ruddle, shipped, tmp_path, target, name):
    shipped(target)
    ruddle.env |= simulating(ruddle, target) | {"RUDDLE_SELF_TEST": "off"}
    model = build(name, tmp_path)
    ids, steps = ids_clear_of_ties(model)[:80], ["-ub", 64, "--prefill", 74]
    expected = transformers_logits(model, ids)
    actual = ruddle_logits(ruddle, convert(ruddle, tmp_path), ids, *steps, device="hip:0")
    assert relative_error(actual, expected) < 2 * TOLERANCE  # Every operand is f16 too.
    # Quantized weights decode with other kernels. Their 8-bit activations cost about 5% here, on a CPU too.
    path = convert(ruddle, tmp_path, "q8_0")
    decoded = ruddle_logits(ruddle, path, ids, *steps, device="hip:0")[74:]
    assert typical_error(decoded, ruddle_logits(ruddle, path, ids)[74:]) < 0.1


@pytest.mark.parametrize("name", [*MODELS, "joined"])
def test_llama_cpp_agrees_on_the_converted_file(ruddle, llama_cpp, tmp_path, name):
    build("deepseek-v3" if name == "joined" else name, tmp_path)
    path, text, base = convert(ruddle, tmp_path), tmp_path / "text", tmp_path / "base"
    if name == "joined":
        path = with_joined_matrix(path, tmp_path / "joined.gguf")
    text.write_text(TEXT[:3000])
    flags = ["-m", path, "--kl-divergence-base", base]
    run_tool(llama_cpp / "llama-perplexity", *flags, "-f", text, "-c", 256, "-b", 256, "--chunks", 1, "-t", 1)
    report = ruddle("perplexity", *flags, "--kl-divergence", "--device", "cpu").stdout
    # Real text can't be kept clear of ties, so a few tokens may take another expert.
    assert float(re.search(r"Median\s+KLD:\s+(\S+)", report)[1]) < 1e-5, report
    assert reported_divergence(report) < 2e-3, report


@pytest.mark.parametrize("name", MODELS)
def test_a_compressed_cache_matches_the_reference(ruddle, tmp_path, name):
    model = build(name, tmp_path)
    path, ids = convert(ruddle, tmp_path), random_ids(POSITIONS)
    flags = ["-ct", "turbo3", "--no-f16-window", "--uniform-cache", "-t", 1]
    expected = ruddle_logits(ruddle, path, ids, *flags)
    assert typical_error(ruddle_logits(ruddle, path, ids, *flags, device="cpu"), expected) < TOLERANCE
    # Attention this sharp magnifies turbo3's noise, so it takes q8_0 to show that both are near the truth.
    exact = transformers_logits(model, ids)
    fine = ruddle_logits(ruddle, path, ids, "-ct", "q8_0", "--no-f16-window", device="cpu")
    assert typical_error(fine, exact) < 0.05 < typical_error(expected, exact)


@pytest.mark.parametrize("name", ["qwen2moe", "deepseek-v3"])
def test_quantized_experts_stay_close(ruddle, tmp_path, name):
    model = build(name, tmp_path)
    path, ids = convert(ruddle, tmp_path, "q8_0"), random_ids(POSITIONS)
    types = {name: kind.name for name, (_, kind) in read_tensors(path).items()}
    assert (types["blk.1.ffn_gate_inp.weight"], types["blk.1.ffn_down_exps.weight"]) == ("F32", "Q8_0")
    actual = ruddle_logits(ruddle, path, ids, device="cpu")
    assert typical_error(actual, transformers_logits(model, ids)) < 0.1


def test_both_layouts_of_the_latent_matrices_agree(ruddle, tmp_path):
    model = build("deepseek-v3", tmp_path)
    ids, split = ids_clear_of_ties(model), convert(ruddle, tmp_path)
    expected = ruddle_logits(ruddle, split, ids)
    assert np.array_equal(
        ruddle_logits(ruddle, with_joined_matrix(split, tmp_path / "a.gguf"), ids), expected
    )
    quantized = with_joined_matrix(split, tmp_path / "b.gguf", gguf.GGMLQuantizationType.Q8_0)
    assert typical_error(ruddle_logits(ruddle, quantized, ids, device="cpu"), expected) < 0.03


@pytest.mark.parametrize("name", ["mixtral", "deepseek-v3"])
def test_fused_and_separate_experts_give_the_same_file(ruddle, tmp_path, name):
    files = []
    for original, tensor in ((True, ".experts.0."), (False, ".experts.gate_up_proj")):
        build(name, tmp_path, save_original_format=original)
        assert any(tensor in key for key in safetensors.torch.load_file(tmp_path / "model.safetensors"))
        files.append(convert(ruddle, tmp_path).read_bytes())
    assert files[0] == files[1]


def test_an_fp8_checkpoint_converts_to_its_exact_values(ruddle, tmp_path):
    build("deepseek-v3", tmp_path)
    weights, block = tmp_path / "model.safetensors", (24, 40)  # Neither divides every matrix.
    plain = {key: value.clone() for key, value in safetensors.torch.load_file(weights).items()}
    packed = dict(plain)
    for key, matrix in plain.items():
        if "_proj" in key:
            rows, columns = matrix.shape
            scales = 0.002 + 0.1 * torch.rand(-(-rows // block[0]), -(-columns // block[1]))
            spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:rows, :columns]
            packed[key] = (matrix / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
            packed[key + "_scale_inv"] = scales
            plain[key] = packed[key].float() * spread
    safetensors.torch.save_file(plain, weights)
    expected = convert(ruddle, tmp_path).read_bytes()
    safetensors.torch.save_file(packed, weights)
    assert "F8_E4M3" in ruddle.error("convert", tmp_path, "-o", tmp_path / "refused.gguf")
    with edited_json(tmp_path / "config.json") as config:
        config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}
    assert convert(ruddle, tmp_path).read_bytes() == expected


def test_prediction_layers_are_skipped_with_a_note(ruddle, tmp_path):
    build("deepseek-v3", tmp_path)
    path, ids = convert(ruddle, tmp_path), random_ids(10)
    weights, again = tmp_path / "model.safetensors", tmp_path / "again.gguf"
    tensors = {key: value.clone() for key, value in safetensors.torch.load_file(weights).items()}
    safetensors.torch.save_file({**tensors, "model.layers.3.enorm.weight": torch.ones(128)}, weights)
    assert "prediction layers" in ruddle("convert", tmp_path, "-o", again, "--type", "f32").stderr
    assert again.read_bytes() == path.read_bytes()
    safetensors.torch.save_file({**tensors, "model.layers.4.enorm.weight": torch.ones(128)}, weights)
    assert "layers.4.enorm.weight is unknown" in ruddle.error("convert", tmp_path, "-o", again)

    extra = {"blk.3.nextn.enorm.weight": (np.ones(128, np.float32), gguf.GGMLQuantizationType.F32)}
    keys = {"deepseek2.block_count": 4, "deepseek2.nextn_predict_layers": 1}
    longer = rewrite(path, tmp_path / "longer.gguf", read_tensors(path) | extra, keys)
    assert "prediction layers" in ruddle("plan", longer, "--device", "cpu").stderr
    assert np.array_equal(ruddle_logits(ruddle, longer, ids), ruddle_logits(ruddle, path, ids))


def test_bad_settings_are_named(ruddle, tmp_path):
    build("deepseek-v3", tmp_path)
    path, config = convert(ruddle, tmp_path), json.loads((tmp_path / "config.json").read_text())
    for key, value, expected in (
        ("n_routed_experts", 16, "mlp.gate.weight has shape"),
        ("n_group", 5, "doesn't divide 12 experts"),
        ("num_experts_per_tok", 7, "expert_used_count is 7"),
        ("scoring_func", "softmax", "scoring_func"),
        ("rope_interleave", False, "rope_interleave"),
        ("mlp_only_layers", [1], "mlp_only_layers"),
    ):
        (tmp_path / "config.json").write_text(json.dumps({**config, key: value}))
        assert expected in ruddle.error("convert", tmp_path, "-o", tmp_path / "refused.gguf")
    for key, value in (
        ("expert_count", 2000),
        ("expert_group_used_count", 5),
        ("attention.kv_lora_rank", 63),
    ):
        assert key in ruddle.error("plan", path, "--override-kv", f"deepseek2.{key}=int:{value}")
    assert "one vector" in ruddle.error("plan", path, "--device", "cpu", "-ct", "q8_0/turbo3")


def test_plan_counts_all_experts_and_bench_only_the_chosen(ruddle, tmp_path):
    build("qwen2moe", tmp_path)
    path = convert(ruddle, tmp_path)
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors}
    plan = json.loads(ruddle("plan", path, "--device", "cpu", "--json").stdout)
    assert plan["devices"][0]["weights_bytes"] == sum(sizes.values())

    flags = ["--device", "cpu", "-t", 1, "-p", 0, "-n", 1, "-r", 1, "-o", "json"]
    (row,) = json.loads(ruddle("bench", path, *flags).stdout)
    del sizes["token_embd.weight"]
    weights = sum(size / 2 if "_exps" in name else size for name, size in sizes.items())
    cache = 2 * 2 * 2 * 64 * 2  # Layers, K and V, heads, channels, bytes.
    assert row["gb_per_s"] == pytest.approx((weights + cache) * row["avg_ts"] / 1e9)
