"""The same models as Ollama and llama.cpp's converter write them."""

import gguf
import numpy as np
import pytest
from gguf_files import read_metadata, read_tensors, rewrite
from tiny_families import POSITIONS, build_gguf
from tiny_models import VOCABULARY, random_ids, relative_error, ruddle_logits

TOWER = (np.ones((4, 8), np.float32), gguf.GGMLQuantizationType.F32)


def rename(tensors, old, new):
    names = [name for name in tensors if name.endswith(old)]
    assert names, old
    for name in names:
        tensors[name.removesuffix(old) + new] = tensors.pop(name)


def join(tensors, parts, whole, combine):
    for name in [name for name in tensors if name.endswith(parts[0])]:
        block, kind = name.removesuffix(parts[0]), tensors[name][1]
        tensors[block + whole] = (combine([tensors.pop(block + part)[0] for part in parts]), kind)


def qwen35(tensors, keys):
    rename(tensors, "ssm_dt.bias", "ssm_dt")
    tensors |= {"v.blk.0.attn_q.weight": TOWER, "mtp.layers.0.attn_q.weight": TOWER}
    return {
        "rope.dimension_sections": [11, 11, 10],
        "attention.head_count_kv": [0, 0, 0, 2],
        "full_attention_interval": None,
        "ssm.v_head_reordered": True,
    }


def qwen35moe(tensors, keys):
    join(tensors, ["gate_exps.weight", "up_exps.weight"], "gate_up_exps.weight", np.hstack)
    return qwen35(tensors, keys) | {"feed_forward_length": 0, "expert_weights_norm": None}


def gpt_oss(tensors, keys):
    def alternate(parts):
        return np.stack(parts, 2).reshape(len(parts[0]), -1, *parts[0].shape[2:])

    for end in (".weight", ".bias"):
        join(tensors, [f"attn_{part}{end}" for part in "qkv"], "attn_qkv" + end, np.concatenate)
        join(tensors, ["gate_exps" + end, "up_exps" + end], "gate_up_exps" + end, alternate)
        rename(tensors, "attn_output" + end, "attn_out" + end)
    rename(tensors, "attn_sinks.weight", "attn_sinks")
    rename(tensors, "post_attention_norm.weight", "ffn_norm.weight")
    unsaid = ["expert_feed_forward_length", "expert_weights_norm", "swiglu_alpha", "swiglu_limit"]
    return dict.fromkeys([*unsaid, "rope.scaling.type", "rope.dimension_count"])


def gemma3(tensors, keys):
    tensors |= {"v.patch_embedding.weight": TOWER, "mm.mm_input_projection.weight": TOWER}
    unsaid = ["attention.layer_norm_rms_epsilon", "attention.scale", "rope.freq_base", "rope.freq_base_swa"]
    return dict.fromkeys([*unsaid, "rope.scaling.type", "rope.scaling.factor"]) | {
        "context_length": 131072,
        "rope.global.freq_base": 1e6,
        "rope.local.freq_base": 1e4,
        "tokenizer.ggml.tokens": [*keys["tokenizer.ggml.tokens"], "<image_soft_token>"],
        "tokenizer.ggml.token_type": [*keys["tokenizer.ggml.token_type"], 3],
    }


def gemma4(tensors, keys):
    if "blk.0.ffn_gate_exps.weight" in tensors:
        join(tensors, ["gate_exps.weight", "up_exps.weight"], "gate_up_exps.weight", np.hstack)
    rename(tensors, "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    tensors |= dict.fromkeys(["a.blk.0.ffn_up.weight", "v.position_embd.weight", "mm.a.fc.weight"], TOWER)
    return {"feed_forward_length": 192}


def mistral3(tensors, keys):
    tensors["v.patch_conv.weight"] = TOWER
    return {
        "rope.scaling.attn_factor": None,
        "rope.scaling.mscale_all_dim": 1.0,
        "attention.temperature_scale": None,
        "rope.scaling_beta": 0.3,
    }


DIALECTS = {
    "qwen35": qwen35,
    "qwen35moe": qwen35moe,
    "gpt-oss": gpt_oss,
    "gemma3": gemma3,
    "gemma4-experts": gemma4,
    "mistral3": mistral3,
}


@pytest.mark.parametrize("name", DIALECTS)
def test_ollamas_dialect_gives_the_same_logits(ruddle, tmp_path, name):
    path, ids = build_gguf(ruddle, name, tmp_path)[1], random_ids(POSITIONS)
    tensors, keys = read_tensors(path), read_metadata(path)
    own = keys["general.architecture"]
    changes = {
        key if key.startswith("tokenizer") else f"{own}.{key}": value
        for key, value in DIALECTS[name](tensors, keys).items()
    }
    architecture = own.replace("-", "")
    blob = rewrite(path, tmp_path / "blob.gguf", tensors, changes, architecture)
    flags = ["-c", 256, "-t", 1]
    actual, expected = (ruddle_logits(ruddle, each, ids, *flags, device="cpu") for each in (blob, path))
    assert relative_error(actual, expected) < 1e-3
    if name != "gpt-oss":
        assert "tensors for images and sound" in ruddle("plan", blob, "--device", "cpu").stderr
    if name == "gemma3":  # Its spare token is plain text.
        assert ruddle("run", blob, "--raw", "-p", "<image_soft_token>", "-n", 1, "--device", "cpu", *flags)
        assert len(read_metadata(blob)["tokenizer.ggml.tokens"]) == VOCABULARY + 1

    strange = rewrite(blob, tmp_path / "strange.gguf", tensors | {"blk.0.attn_novel.weight": TOWER})
    assert "blk.0.attn_novel.weight is unknown" in ruddle.error("plan", strange)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen35", ["ssm.group_count=int:3", "ssm.conv_kernel=int:5", "ssm.v_head_reordered=bool:false"]),
        ("gemma4-small", ["attention.shared_kv_layers=int:4", "attention.head_count_kv=int:3"]),
        ("gpt-oss", ["expert_count=int:0", "swiglu_limit=float:0"]),
    ],
)
def test_bad_keys_are_named(ruddle, tmp_path, name, settings):
    path = build_gguf(ruddle, name, tmp_path)[1]
    for setting in settings:
        assignment = f"{name.removesuffix('-small')}.{setting}"
        assert assignment.split("=")[0] in ruddle.error("plan", path, "--override-kv", assignment)
