"""A tiny transformers model of each family with windows, recurrent layers or a prediction head."""

import copy

import safetensors.torch
import torch
from tiny_mixtures import YARN
from tiny_models import convert, make_model, save_model

TURBO3 = ["-ct", "turbo3", "--no-f16-window", "--uniform-cache", "-t", 1]
POSITIONS = 150  # Beyond every window and original context below, and across two of a delta net's chunks.
TOLERANCE = 0.005  # The cache holds f16.

QWEN35 = {
    "num_hidden_layers": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
QWEN35_REAL_HEADS = {
    **QWEN35,
    "head_dim": 256,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
QWEN35_EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}
GPT_OSS = {
    "num_local_experts": 6,
    "num_experts_per_tok": 3,
    "intermediate_size": 96,
    "sliding_window": 40,
    "rope_parameters": {**YARN, "truncate": True},
}
GEMMA3 = {"num_hidden_layers": 6, "sliding_window": 40, "query_pre_attn_scalar": 64}
GEMMA3_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA4 = {
    "layer_types": [SLIDING, FULL],
    "sliding_window": 40,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}
GEMMA4_DENSE = {**GEMMA4, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 64}
GEMMA4_SMALL = {
    **GEMMA4,
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": 512,
}
MINISTRAL_ROPE = {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
PHI3 = {"hidden_size": 256, "pad_token_id": 0}
LONGROPE = {
    "original_max_position_embeddings": 64,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.75,
        "short_factor": [1 + pair / 48 for pair in range(24)],
        "long_factor": [1 + pair / 4 for pair in range(24)],
    },
}
GLM = {
    "num_hidden_layers": 3,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
    "attention_bias": True,
    "use_qk_norm": True,
}

MODELS = {
    "qwen35": ("qwen3_5_text", QWEN35_REAL_HEADS),
    "qwen35moe": ("qwen3_5_moe_text", {**QWEN35, **QWEN35_EXPERTS}),
    "gpt-oss": ("gpt_oss", GPT_OSS),
    "gemma3": ("gemma3_text", {**GEMMA3, "rope_parameters": GEMMA3_ROPE}),
    "gemma4": ("gemma4_text", GEMMA4_DENSE),
    "gemma4-experts": ("gemma4_text", {**GEMMA4_DENSE, **GEMMA4_EXPERTS}),
    "gemma4-small": ("gemma4_text", GEMMA4_SMALL),
    "mistral3": ("ministral3", {"rope_parameters": MINISTRAL_ROPE}),
    "phi3": ("phi3", {**PHI3, **LONGROPE}),
    "glm4moe": ("glm4_moe", GLM),
}
# llama.cpp ignores or refuses these settings.
MODELS_BEYOND_LLAMA_CPP = {
    "qwen35-uneven": (
        "qwen3_5_text",
        {**QWEN35, "linear_value_head_dim": 64, "layer_types": [FULL, *3 * ["linear_attention"]]},
    ),
    "gpt-oss-own-gate": (
        "gpt_oss",
        {**GPT_OSS, "swiglu_alpha": 1.3, "swiglu_limit": 1.0, "rope_parameters": {**YARN, "truncate": False}},
    ),
    "gemma3-own-scale": (
        "gemma3_text",
        {**GEMMA3, "num_hidden_layers": 2, "layer_types": [FULL, SLIDING], "query_pre_attn_scalar": 40},
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4_DENSE),
    "phi3-window": ("phi3", {**PHI3, "sliding_window": 40}),
}
WITH_HEADS = ["qwen35", "qwen35moe", "glm4moe"]


def temper(model):
    """Brings the parameters that aren't plain matrices or norms into the ranges that training gives them."""
    kind = model.config.model_type
    for name, values in [*model.named_parameters(), *model.named_buffers()]:
        values = values.data
        if kind.startswith(("qwen3_5", "gemma3")) and "norm" in name and "linear_attn" not in name:
            values -= 1  # These multiply by 1 + weight.
        elif name.endswith("A_log"):
            values.uniform_(-5, 0)  # From heads that remember the whole text to ones that forget at once.
        elif name.endswith("sinks"):
            values.normal_(2, 1)
        elif name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
            values.uniform_(0.6, 1.4).mul_(10 if name.endswith("router.scale") else 1)
        elif kind.startswith("gemma4") and name.endswith("k_norm.weight"):
            values *= len(values) ** -0.5  # Its scores have no other scale.
    return model


def make(name, seed=0):
    model_type, settings = {**MODELS, **MODELS_BEYOND_LLAMA_CPP}[name]
    return temper(make_model(model_type, seed, **settings))


def build(name, folder, **options):
    model = make(name)
    save_model(model, folder, **options)
    return model


def add_prediction_head(model, folder):
    """Adds a random head to a built folder, as published checkpoints have it.

    Returns a model whose last layer is the head's, and the head's other tensors by DeepSeek's names.
    """
    donor, weights = copy.deepcopy(model), folder / "model.safetensors"
    torch.manual_seed(1)
    for parameter in donor.parameters():
        parameter.data = parameter.data.flatten()[torch.randperm(parameter.numel())].view(parameter.shape)
    donor.save_pretrained(folder / "donor")
    layers, width, is_qwen = (
        donor.config.num_hidden_layers,
        donor.config.hidden_size,
        "qwen" in donor.config.model_type,
    )
    own = {"eh_proj": torch.randn(width, 2 * width) * (2 * width) ** -0.5}
    own |= {norm: 1 + 0.3 * torch.randn(width) for norm in ("enorm", "hnorm", "shared_head.norm")}

    tensors = {key: value.clone() for key, value in safetensors.torch.load_file(weights).items()}
    prefix = "mtp.layers.0." if is_qwen else f"model.layers.{layers}."
    for key, value in safetensors.torch.load_file(folder / "donor/model.safetensors").items():
        if f".layers.{layers - 1}." in key:
            tensors[prefix + key.split(f".layers.{layers - 1}.")[1]] = value.clone()
    qwen_names = ["fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"]
    for (key, value), qwen_name in zip(own.items(), qwen_names, strict=True):
        if is_qwen:
            tensors[f"mtp.{qwen_name}.weight"] = value - 1 if "norm" in key else value
        else:
            tensors[f"{prefix}{key}.weight"] = value
    safetensors.torch.save_file(tensors, weights)
    return donor, own


def build_gguf(ruddle, name, folder, kind="f32", head=False):
    """Returns the transformers model and its converted file."""
    model = build(name, folder)
    if head:
        add_prediction_head(model, folder)
    return model, convert(ruddle, folder, kind)
