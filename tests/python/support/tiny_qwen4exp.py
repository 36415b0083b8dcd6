"""A tiny Qwen4-Exp, and tokens on which rounding decides none of its choices."""

import numpy as np
import torch
from tiny_families import QWEN35, QWEN35_EXPERTS
from tiny_models import VOCABULARY, convert, make_model, random_ids, save_model, transformers_logits

POSITIONS = 150  # Several times the budget, and across pages and two of a delta net's chunks.
END = 2  # It cuts n-grams short.
SETTINGS = {
    **QWEN35,
    **QWEN35_EXPERTS,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "indexed_attention"],
    "head_dim": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "use_cache": False,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
    "output_gate_type": "sigmoid",
    "hc_lowrank": 32,
    "ple_layer_ids": [2],
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 101,
    "split_ngram_parts": 4,
    "indexer_n_heads": 12,  # With few, scores tie at zero, and torch breaks ties as it likes.
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
}
VARIANTS = {
    "usual": {},
    "other-sizes": {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "indexed_attention"],
        "head_dim": 64,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
            "partial_rotary_factor": 0.5,
        },
        "hc_count": 3,
        "ple_layer_ids": [1],
        "ple_embed_dim": 96,
        "ngram_size": 4,
        "ple_conv_kernel_size": 3,
        "eos_token_id": [END, 1],
        "indexer_head_dim": 40,
        "indexer_compress_ratio": 8,
        "tie_word_embeddings": True,
    },
    "no-ngrams": {
        "layer_types": ["indexed_attention", "linear_attention", "indexed_attention"],
        "ple_layer_ids": [],
        "indexer_compress_ratio": 2,
    },
}


def make(**settings):
    model = make_model("qwen4_exp_text", **{**SETTINGS, **settings})
    with torch.no_grad():
        for name, values in model.named_parameters():
            if "norm" in name and "linear_attn" not in name:
                values -= 1  # These multiply by 1 + weight.
            elif name.endswith("A_log"):
                values.uniform_(-5, 0)
            elif "input_mix_weight_down" in name or "block_inject" in name:
                values *= model.config.hc_count  # Their products are divided by it.
    return model


def build_gguf(ruddle, folder, **settings):
    model = make(**settings)
    save_model(model, folder)
    return model, convert(ruddle, folder)


def ids_clear_of_ties(model):
    """Random tokens and some ends, none so near a tie of experts or blocks that rounding decides it."""
    ids, near_ties = random_ids(POSITIONS), set()
    for position in (1, 36, 37, 73, 74, 121):
        ids[position] = END
    noise, redraws = torch.Generator(), np.random.default_rng(1)

    def find_ties(chooser, args, options, _):
        def choices(hidden):
            made = (
                chooser.forward(hidden)[2]
                if args
                else chooser.forward(**{**options, "hidden_states": hidden})
            )
            return made.reshape(POSITIONS, -1).sort().values

        hidden = args[0] if args else options["hidden_states"]
        chosen = choices(hidden)
        for _ in range(2):
            nudge = 0.003 * hidden.std() * torch.randn(hidden.shape, generator=noise)
            for moved in (hidden + nudge, hidden - nudge):
                near_ties.update((choices(moved) != chosen).any(-1).nonzero().flatten().tolist())

    choosers = [module for name, module in model.named_modules() if name.endswith(("mlp.gate", ".indexer"))]
    hooks = [chooser.register_forward_hook(find_ties, with_kwargs=True) for chooser in choosers]
    while True:
        noise.manual_seed(0)  # So that the tokens before a redrawn one stay clear.
        near_ties.clear()
        transformers_logits(model, ids)
        if not near_ties:
            break
        for position in sorted(near_ties):
            ids[position] = int(redraws.integers(VOCABULARY - 12))
    for hook in hooks:
        hook.remove()
    assert END in ids[2:]
    return ids
