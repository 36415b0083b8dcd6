"""Each family and rope scaling gives transformers' logits, and llama.cpp agrees on the converted file."""

import pytest
from outside_tools import reported_divergence, run_tool
from tiny_models import (
    TEXT,
    convert,
    edited_json,
    make_model,
    random_ids,
    relative_error,
    ruddle_logits,
    save_model,
    transformers_logits,
)

POSITIONS = 150  # Beyond every window and original context below.
TOLERANCE = 0.005  # The cache holds f16.

LINEAR = {"rope_type": "linear", "rope_theta": 5000.0, "factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {**YARN, "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}

MODELS = {
    "llama": ("llama", {}),
    "llama-tied-with-biases": ("llama", {"tie_word_embeddings": True, "attention_bias": True}),
    "llama-odd-sizes": ("llama", {"hidden_size": 72, "intermediate_size": 100, "head_dim": 18}),
    "llama-linear": ("llama", {"rope_parameters": LINEAR}),
    "llama-llama3": ("llama", {"rope_parameters": LLAMA3}),
    "llama-yarn-with-magnitude": ("llama", {"rope_parameters": {**YARN, "attention_factor": 1.3}}),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"hidden_size": 256, "num_key_value_heads": 1}),
    "qwen2-yarn": ("qwen2", {"hidden_size": 256, "rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-yarn-with-mscale": ("qwen3", {"rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.5}}),
}
# llama.cpp ignores these settings in these architectures.
MODELS_BEYOND_LLAMA_CPP = {
    "mistral-window": ("mistral", {"sliding_window": 40}),
    "qwen2-window-in-upper-layers": ("qwen2", WINDOW),
    "qwen3-yarn-with-own-ramp": (
        "qwen3",
        {"rope_parameters": {**YARN, "beta_fast": 4.0, "beta_slow": 2.0, "truncate": False}},
    ),
}


def build(name, folder):
    model_type, settings = {**MODELS, **MODELS_BEYOND_LLAMA_CPP}[name]
    model = make_model(model_type, **settings)
    save_model(model, folder)
    return model


@pytest.mark.parametrize("name", [*MODELS, *MODELS_BEYOND_LLAMA_CPP])
def test_logits_match_transformers(ruddle, tmp_path, name):
    ids = random_ids(POSITIONS)
    expected = transformers_logits(build(name, tmp_path), ids)
    path = convert(ruddle, tmp_path)
    for device in ("reference", "cpu"):
        assert relative_error(ruddle_logits(ruddle, path, ids, device=device), expected) < TOLERANCE, device


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_agrees_on_the_converted_file(ruddle, llama_cpp, tmp_path, name):
    build(name, tmp_path)
    path, text, base = convert(ruddle, tmp_path), tmp_path / "text", tmp_path / "base"
    text.write_text(TEXT[:3000])
    flags = ["-m", path, "--kl-divergence-base", base]
    run_tool(llama_cpp / "llama-perplexity", *flags, "-f", text, "-c", 256, "-b", 256, "--chunks", 1, "-t", 1)
    assert (
        reported_divergence(ruddle("perplexity", *flags, "--kl-divergence", "--device", "cpu").stdout) < 1e-4
    )


@pytest.mark.parametrize("name", ["llama", "llama-linear", "llama-llama3", "qwen2-yarn"])
def test_old_and_new_rope_spellings_give_the_same_file(ruddle, tmp_path, name):
    build(name, tmp_path)
    new = convert(ruddle, tmp_path).read_bytes()
    with edited_json(tmp_path / "config.json") as config:
        rope = config.pop("rope_parameters")
        config["rope_theta"] = rope.pop("rope_theta")
        rope["type"] = rope.pop("rope_type")
        config["rope_scaling"] = None if rope["type"] == "default" else rope
    assert convert(ruddle, tmp_path).read_bytes() == new
