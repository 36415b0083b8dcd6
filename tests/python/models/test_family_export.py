"""Checkpoints of the newer families as they are published, their adapters, and their importance matrices."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from gguf_files import read_tensors
from tiny_families import POSITIONS, TOLERANCE, build, build_gguf, make
from tiny_mixtures import ids_clear_of_ties
from tiny_models import (
    TEXT,
    convert,
    edited_json,
    random_ids,
    relative_error,
    ruddle_logits,
    save_model,
    transformers_logits,
)
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

pytestmark = pytest.mark.filterwarnings("ignore:::peft")

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
WRAPPERS = {
    "qwen35moe": ("qwen3_5_moe", {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 1}),
    "gemma3": ("gemma3", TOWER),
    "gemma4-small": ("gemma4", {**TOWER, "num_key_value_heads": 1, "position_embedding_size": 16}),
    "mistral3": ("mistral3", {**TOWER, "model_type": "pixtral"}),
}


def load(folder):
    return {
        key: value.clone() for key, value in safetensors.torch.load_file(folder / "model.safetensors").items()
    }


def store(tensors, folder):
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def with_tower(name):
    text, (model_type, tower) = make(name), WRAPPERS[name]
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=text.config.to_dict(),
        vision_config=tower,
        tie_word_embeddings=text.config.tie_word_embeddings,
    )
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    return model


def train(base, folder, **settings):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=3, **settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return model


def check_adapter(ruddle, base, tmp_path, at_run_time=True, **settings):
    source, adapter, merged = (
        save_model(base, tmp_path / "base"),
        tmp_path / "adapter",
        tmp_path / "merged.gguf",
    )
    model = train(base, adapter, **settings)
    ids = ids_clear_of_ties(model, 24)
    expected, plain = transformers_logits(model, ids), convert(ruddle, source)
    assert relative_error(ruddle_logits(ruddle, plain, ids), expected) > 10 * TOLERANCE
    ruddle("convert", source, "--lora", adapter, "-o", merged, "--type", "f32")
    assert relative_error(ruddle_logits(ruddle, merged, ids), expected) < TOLERANCE
    if at_run_time:
        applied = ruddle_logits(ruddle, plain, ids, "--lora", adapter, "-t", 1, device="cpu")
        assert relative_error(applied, expected) < TOLERANCE


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_model_with_a_vision_tower_converts_to_its_text_model(ruddle, tmp_path, name):
    plain = read_tensors(build_gguf(ruddle, name, tmp_path / "text")[1])
    folder = save_model(with_tower(name), tmp_path / "both")
    assert "tensors for images" in ruddle("convert", folder, "-o", folder / "a.gguf", "--type", "f32").stderr
    converted = read_tensors(folder / "a.gguf")
    assert converted.keys() == plain.keys()
    assert all(np.array_equal(converted[key][0], plain[key][0]) for key in plain)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen35-uneven", {}),
        ("qwen35-uneven", {"use_dora": True, "modules_to_save": ["input_layernorm"]}),
        ("gemma3-own-scale", {}),
        ("gemma4", {}),
        ("gemma4-small", {}),
        ("mistral3", {}),
        ("phi3-window", {}),
    ],
)
def test_adapters_match_peft(ruddle, tmp_path, name, settings):
    check_adapter(ruddle, make(name), tmp_path, target_modules="all-linear", **settings)


def test_an_adapter_of_a_model_with_a_tower_matches_peft(ruddle, tmp_path):
    pattern = {r"^model\.language_model\.layers\.1\..*q_proj": 9}
    check_adapter(ruddle, with_tower("gemma3"), tmp_path, target_modules=["q_proj"], alpha_pattern=pattern)


def test_an_adapter_of_gpt_oss_experts_matches_peft(ruddle, tmp_path):
    targets = {
        "target_modules": ["q_proj"],
        "target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
    }
    check_adapter(ruddle, make("gpt-oss"), tmp_path, at_run_time=False, **targets)


def test_mxfp4_experts_are_kept_as_they_are(ruddle, tmp_path):
    model = build("gpt-oss", tmp_path)
    tensors = load(tmp_path)
    for key, parameter in model.named_parameters():
        if key.endswith("_proj"):
            experts, columns, rows = tensors.pop(key).shape
            blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {key + "_blocks": blocks, key + "_scales": scales}
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).data
    store(tensors, tmp_path)
    with edited_json(tmp_path / "config.json") as config:
        config["quantization_config"] = {"quant_method": "mxfp4"}
    path, ids = convert(ruddle, tmp_path), ids_clear_of_ties(model, 40)
    assert {kind.name for key, (_, kind) in read_tensors(path).items() if "_exps.w" in key} == {"MXFP4"}
    assert relative_error(ruddle_logits(ruddle, path, ids), transformers_logits(model, ids)) < TOLERANCE


def test_fp8_with_one_scale_for_each_matrix_converts(ruddle, tmp_path):
    build("mistral3", tmp_path)
    plain, packed = load(tmp_path), load(tmp_path)
    for key in [key for key in plain if "_proj" in key]:
        scale = (plain[key].abs().max() / 400).bfloat16()
        packed[key] = (plain[key] / scale.float()).to(torch.float8_e4m3fn)
        packed |= {key + "_scale_inv": scale, key.replace("weight", "activation_scale"): scale.clone()}
        plain[key] = packed[key].float() * scale.float()
    store(plain, tmp_path)
    expected = convert(ruddle, tmp_path).read_bytes()
    store(packed, tmp_path)
    with edited_json(tmp_path / "config.json") as config:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": None}
    assert convert(ruddle, tmp_path).read_bytes() == expected


def old_longrope(config):
    rope = config.pop("rope_parameters")
    config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor")}
    config["rope_scaling"] = {"type": "su", **{key: rope[key] for key in ("short_factor", "long_factor")}}


def old_gemma3(config):
    del config["rope_parameters"], config["layer_types"], config["tie_word_embeddings"]
    config["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}


def old_gemma4(config):
    del config["per_layer_config"]
    config |= {"global_head_dim": 128, "num_global_key_value_heads": 1}


def old_qwen35(config):
    del config["layer_types"], config["rope_parameters"]


@pytest.mark.parametrize(
    ("name", "respell"),
    [("phi3", old_longrope), ("gemma3", old_gemma3), ("gemma4", old_gemma4), ("qwen35", old_qwen35)],
)
def test_old_and_new_configs_give_the_same_file(ruddle, tmp_path, name, respell):
    new = build_gguf(ruddle, name, tmp_path)[1].read_bytes()
    with edited_json(tmp_path / "config.json") as config:
        respell(config)
    assert convert(ruddle, tmp_path).read_bytes() == new


def test_longrope_takes_the_factors_that_the_context_calls_for(ruddle, tmp_path):
    (model, path), ids = build_gguf(ruddle, "phi3", tmp_path), random_ids(POSITIONS)
    short, long = transformers_logits(model, ids[:60]), transformers_logits(model, ids)
    assert relative_error(short, long[:60]) > 10 * TOLERANCE
    assert relative_error(ruddle_logits(ruddle, path, ids[:60], "-c", 64), short) < TOLERANCE
    assert relative_error(ruddle_logits(ruddle, path, ids, "-c", 256), long) < TOLERANCE

    config = json.loads((tmp_path / "config.json").read_text())
    for key, value in (("rope_type", "novel"), ("long_factor", [1.0])):
        rope = {**config["rope_parameters"], key: value}
        (tmp_path / "config.json").write_text(json.dumps({**config, "rope_parameters": rope}))
        assert key in ruddle.error("convert", tmp_path, "-o", tmp_path / "refused.gguf")


@pytest.mark.parametrize(
    ("name", "tensor", "module"),
    [
        ("qwen35", "blk.3.attn_q", "layers.3.self_attn.q_proj"),
        ("gemma3", "blk.5.ffn_down", "layers.5.mlp.down_proj"),
        ("phi3", "blk.1.ffn_up", "layers.1.mlp.gate_up_proj"),
    ],
)
def test_importance_follows_state_and_windows_and_quantizes(ruddle, tmp_path, name, tensor, module):
    (model, path), text, output = (
        build_gguf(ruddle, name, tmp_path),
        tmp_path / "text",
        tmp_path / "imatrix.gguf",
    )
    text.write_text(TEXT[:2000])
    flags = ["-c", 256, "-ub", 32, "--chunks", 1, "--device", "cpu", "-t", 1]
    ruddle("imatrix", "-m", path, "-f", text, "-o", output, *flags)
    inputs = []
    model.model.get_submodule(module).register_forward_pre_hook(lambda _, values: inputs.append(values[0]))
    transformers_logits(model, json.loads(ruddle("tokenize", "-m", path, "-f", text, "--ids").stdout)[:256])
    sums = np.array(read_tensors(output)[tensor + ".weight.in_sum2"][0]).reshape(1, -1)
    assert relative_error(sums, inputs[0].square().sum(1).numpy()) < TOLERANCE

    ruddle("quantize", "--imatrix", output, path, tmp_path / "small.gguf", "q8_0")
    types = {key: kind.name for key, (_, kind) in read_tensors(tmp_path / "small.gguf").items()}
    assert types[tensor + ".weight"] == "Q8_0"
    assert {kind for key, kind in types.items() if "norm" in key or "conv" in key} == {"F32"}
