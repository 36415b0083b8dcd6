"""Qwen4-Exp against transformers. No release of llama.cpp that the tests can install knows it."""

import functools

import gguf
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
from gguf_files import read_metadata, read_tensors, rewrite
from gpu_targets import simulating
from serving import Server
from tiny_families import TOLERANCE, TURBO3
from tiny_models import (
    VOCABULARY,
    convert,
    edited_json,
    relative_error,
    ruddle_logits,
    save_model,
    transformers_logits,
    typical_error,
)
from tiny_qwen4exp import VARIANTS, build_gguf, ids_clear_of_ties, make

TABLE = "per_layer_token_embd.weight"


@pytest.fixture(scope="module")
def built(session_ruddle, tmp_path_factory):
    """Gives a variant's model, its file, some tokens and their logits, which tests share."""

    @functools.cache
    def get(name="usual"):
        model, path = build_gguf(session_ruddle, tmp_path_factory.mktemp(name), **VARIANTS[name])
        ids = ids_clear_of_ties(model)
        return model, path, ids, transformers_logits(model, ids)

    return get


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_logits_match_transformers(ruddle, built, name, device):
    _, path, ids, expected = built(name)
    for steps in (["-ub", 512], ["-ub", 37, "--prefill", 120]):
        error = relative_error(ruddle_logits(ruddle, path, ids, *steps, "-t", 2, device=device), expected)
        print(f"worst relative error: {error:.5f}")
        assert error < TOLERANCE, steps


def test_the_budget_matters_in_these_tests(ruddle, built):
    _, path, ids, expected = built()
    dense = ruddle_logits(ruddle, path, ids, "--override-kv", "qwen4exp.attention.indexer.top_k=int:256")
    assert relative_error(dense[:27], expected[:27]) < TOLERANCE
    assert typical_error(dense[27:], expected[27:]) > 10 * TOLERANCE


def test_a_compressed_cache_matches_the_reference(ruddle, built):
    _, path, ids, exact = built()
    expected = ruddle_logits(ruddle, path, ids, *TURBO3)
    assert typical_error(ruddle_logits(ruddle, path, ids, *TURBO3, device="cpu"), expected) < TOLERANCE
    fine = ruddle_logits(ruddle, path, ids, "-ct", "q8_0", "--no-f16-window", "-t", 1, device="cpu")
    assert typical_error(fine, exact) < min(0.05, typical_error(expected, exact) / 4)


@pytest.mark.parametrize(
    ("target", "flags"),
    [("gfx1100", []), ("gfx906", ["--n-cpu-moe", 2]), ("gfx1100", ["-ngl", 1]), ("gfx906", TURBO3)],
)
def test_a_simulated_gpu_agrees(ruddle, shipped, built, target, flags):
    shipped(target)
    _, path, ids, expected = built()
    ids, expected = ids[:48], expected[:48]
    if flags == TURBO3:
        expected = ruddle_logits(ruddle, path, ids, *flags)
    ruddle.env |= simulating(ruddle, target)
    actual = ruddle_logits(ruddle, path, ids, "-ub", 37, "--prefill", 44, *flags, device="hip:0")
    # Rounding moves a few values over to another code.
    error = (typical_error if flags == TURBO3 else relative_error)(actual, expected)
    print(f"relative error: {error:.5f}")
    assert error < 0.01


def test_a_real_gpu_agrees(ruddle, real_card, built):
    _, path, ids, expected = built()
    actual = ruddle_logits(ruddle, path, ids, "-ub", 37, "--prefill", 120, device=real_card)
    assert relative_error(actual, expected) < 0.01


def test_guesses_and_reused_prefixes_change_no_reply(ruddle, built):
    model, path, ids, _ = built()
    prompt = ids[:80]

    def assert_follows_transformers(server, tokens):
        body = {
            "prompt": tokens,
            "n_predict": 40,
            "temperature": 0,
            "ignore_eos": True,
            "return_tokens": True,
        }
        answer = server.post("/completion", {**body, "n_probs": 1}).json
        logits = torch.from_numpy(transformers_logits(model, tokens + answer["tokens"]))[len(tokens) - 1 : -1]
        expected = logits[:, : VOCABULARY - 12].log_softmax(-1)[range(40), answer["tokens"]].numpy()
        errors = np.abs([token["logprob"] for token in answer["completion_probabilities"]] - expected)
        assert np.sort(errors)[-2] < 0.01  # These tokens can't be kept clear of ties.
        return answer

    # An unrelated model guesses, so nearly every step is taken back.
    flags = ["--device", "cpu", "-t", 1, "-md", built("other-sizes")[1], "--draft-fixed"]
    with Server(ruddle, "-m", path, *flags) as server:
        first = assert_follows_transformers(server, prompt)
        assert first["timings"]["draft_n"] > first["timings"]["draft_n_accepted"]
        longer = assert_follows_transformers(server, prompt + first["tokens"] + ids[40:60])
        assert longer["timings"]["cache_n"] >= 64


def test_the_file_has_llama_cpps_keys_and_the_checkpoints_hashes(ruddle, built, tmp_path):
    model, ids = make(), built()[2]
    hashes = model.model.layers[1].ple.ple_embedding
    hashes.layer_multipliers += 2  # As after a change of vocabulary, they no longer follow from the config.
    path = convert(ruddle, save_model(model, tmp_path))
    assert typical_error(ruddle_logits(ruddle, path, ids), transformers_logits(model, ids)) < TOLERANCE
    expected = {
        "hyper_connection.count": 4,
        "hyper_connection.low_rank": 32,
        "attention.indexer.head_count": 12,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 24,
        "attention.compress_ratios": [0, 0, 4],
        "ple.layers": [1],
        "ple.eos_token_id": 2,
        "ple.layer_multipliers": hashes.layer_multipliers.tolist(),
        "ple.head_offsets": [0, 101, 204, 311],
        "ple.head_vocab_sizes": [101, 103, 107, 109],
        "embedding_length_per_layer_input": 32,
    }
    metadata = read_metadata(path)
    assert {key: metadata[f"qwen4exp.{key}"] for key in expected} == expected


def test_the_published_layout_converts(ruddle, built, tmp_path):
    model, path, *_ = built()
    weights = save_model(model, tmp_path) / "model.safetensors"
    tensors = {
        name.replace("language_model.", "").replace("model.", "model.language_model.", 1): values.clone()
        for name, values in safetensors.torch.load_file(weights).items()
    }
    assert any(".shard_3." in name for name in tensors)
    extras = {"model.visual.pos_embed.weight": torch.ones(2), "mtp.fc_hidden.weight": torch.ones(2)}
    safetensors.torch.save_file(tensors | extras, weights)
    with edited_json(tmp_path / "config.json") as config:
        text = {**config, "layer_types": [*2 * ["linear_attention"], "full_attention"]}
        config.clear()
        config.update(model_type="qwen4_exp", text_config=text)
    expected, actual = read_tensors(path), read_tensors(convert(ruddle, tmp_path))
    assert expected.keys() == actual.keys()
    assert all(np.array_equal(expected[name][0], actual[name][0]) for name in expected)


def test_joined_matrices_and_a_padded_table_load(ruddle, built, tmp_path):
    _, path, ids, _ = built()
    tensors = {name: values for name, (values, _) in read_tensors(path).items()}
    tensors[TABLE] = np.pad(tensors[TABLE], ((0, 92), (0, 0)))
    for whole, *parts in [
        ("hc_attn_down_inject", "hc_attn_down", "hc_attn_inject"),
        ("hc_ffn_down_inject", "hc_ffn_down", "hc_ffn_inject"),
        ("attn_qkv_gate", "attn_qkv", "attn_gate"),
        ("ssm_beta_alpha", "ssm_beta", "ssm_alpha"),
    ]:
        tensors[f"blk.1.{whole}.weight"] = np.vstack([tensors.pop(f"blk.1.{part}.weight") for part in parts])
    typed = {name: (values, gguf.GGMLQuantizationType.F32) for name, values in tensors.items()}
    joined = rewrite(path, tmp_path / "joined.gguf", typed)
    assert np.array_equal(ruddle_logits(ruddle, joined, ids[:40]), ruddle_logits(ruddle, path, ids[:40]))


def test_an_adapter_matches_peft_at_run_time_and_merged(ruddle, built, tmp_path):
    _, path, ids, base = built()
    modules = [
        "q_proj",
        "in_proj_qkv",
        "index_qk_proj",
        "key_proj",
        "block_inject_weight",
        "input_mix_weight_up",
    ]
    adapted = peft.get_peft_model(
        make(), peft.LoraConfig(r=4, init_lora_weights=False, target_modules=modules)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    expected = transformers_logits(adapted, ids)
    assert typical_error(base, expected) > 0.1
    assert (
        typical_error(ruddle_logits(ruddle, path, ids, "--lora", tmp_path / "adapter"), expected) < TOLERANCE
    )
    ruddle(
        "convert",
        path.parent,
        "--lora",
        tmp_path / "adapter",
        "-o",
        tmp_path / "merged.gguf",
        "--type",
        "f32",
    )
    assert typical_error(ruddle_logits(ruddle, tmp_path / "merged.gguf", ids), expected) < TOLERANCE


def test_a_quantized_file_runs(ruddle, built):
    _, path, ids, expected = built()
    quantized = convert(ruddle, path.parent, "q8_0")
    assert read_tensors(quantized)[TABLE][1] == gguf.GGMLQuantizationType.Q8_0
    assert typical_error(ruddle_logits(ruddle, quantized, ids, device="cpu"), expected) < 0.1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"output_gate_type": "silu"}, "output_gate_type"),
        ({"ple_layer_ids": [1, 2]}, "ple_layer_ids"),
        ({"ple_conv_kernel_size": 5}, "ple.conv_kernel"),
        ({"indexer_compress_ratio": 3}, "compress_ratios"),
        ({"heads_per_ngram": 4}, "ngram_heads_offsets"),
    ],
)
def test_what_would_be_wrong_is_refused(ruddle, built, tmp_path, change, named):
    save_model(built()[0], tmp_path)
    with edited_json(tmp_path / "config.json") as config:
        config.update(change)
    assert named in ruddle.error("convert", tmp_path, "-o", tmp_path / "out.gguf")
