"""A tiny transformers model of each family with experts."""

import numpy as np
import torch
from tiny_models import VOCABULARY, make_model, random_ids, save_model, transformers_logits

POSITIONS = 150
TOLERANCE = 0.005  # The cache holds f16.

YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 64}
QWEN = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
QWEN2 = {**QWEN, "hidden_size": 256, "shared_expert_intermediate_size": 96}
WINDOW = {"use_sliding_window": True, "sliding_window": 40}
DEEPSEEK = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "head_dim": 16,
    "v_head_dim": 24,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
    "rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0},
}
V2 = {**DEEPSEEK, "rope_parameters": {**YARN, "mscale": 0.707, "mscale_all_dim": 0.707}}
REAL_HEADS = {
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "head_dim": 64,
    "v_head_dim": 128,
}

MODELS = {
    "qwen3moe": ("qwen3_moe", {**QWEN, "norm_topk_prob": True}),
    "qwen2moe": ("qwen2_moe", QWEN2),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "deepseek-v2-lite": ("deepseek_v2", {**V2, **REAL_HEADS, "q_lora_rank": None}),
    "deepseek-v3": ("deepseek_v3", DEEPSEEK),
}
# docs/models.md says how llama.cpp differs on these.
MODELS_BEYOND_LLAMA_CPP = {
    "qwen3moe-unnormalized-with-window": ("qwen3_moe", {**QWEN, **WINDOW}),
    "qwen2moe-normalized-with-window": ("qwen2_moe", {**QWEN2, **WINDOW, "norm_topk_prob": True}),
    "deepseek-v2": ("deepseek_v2", {**V2, "topk_method": "group_limited_greedy"}),
    "deepseek-v3-own-mscale": (
        "deepseek_v3",
        {**DEEPSEEK, "rope_parameters": {**YARN, "mscale": 1.5, "mscale_all_dim": 0.5}},
    ),
    "deepseek-v3-plain-yarn": ("deepseek_v3", {**DEEPSEEK, "rope_parameters": YARN}),
}


def build(name, folder, **options):
    model_type, settings = {**MODELS, **MODELS_BEYOND_LLAMA_CPP}[name]
    model = make_model(model_type, **settings)
    save_model(model, folder, **options)
    return model


def ids_clear_of_ties(model, count=POSITIONS):
    """Random tokens, none of which is so close to a tie between experts that rounding could decide it."""
    ids, near_ties = random_ids(count), []
    noise, redraws = torch.Generator().manual_seed(0), np.random.default_rng(1)

    def find_ties(router, inputs, outputs):
        chosen = outputs[2].sort().values
        for _ in range(2):
            nudge = 0.004 * torch.randn(inputs[0].shape, generator=noise)
            for moved in (inputs[0] + nudge, inputs[0] - nudge):
                changed = (router.forward(moved)[2].sort().values != chosen).any(-1)
                near_ties.extend(changed.nonzero().flatten().tolist())

    routers = [module for name, module in model.named_modules() if name.endswith(("mlp.gate", ".router"))]
    hooks = [router.register_forward_hook(find_ties) for router in routers]
    while True:
        noise.manual_seed(0)  # So that the tokens before a redrawn one stay clear.
        near_ties.clear()
        transformers_logits(model, ids)
        if not near_ties:
            break
        for position in near_ties:
            ids[position] = int(redraws.integers(VOCABULARY - 12))
    for hook in hooks:
        hook.remove()
    return ids
