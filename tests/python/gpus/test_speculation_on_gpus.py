"""A GPU rounds a step with guesses differently, so here transformers judges each token of a reply."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpu_targets import simulating
from serving import Server
from tiny_families import WITH_HEADS, build_gguf
from tiny_models import (
    VOCABULARY,
    convert,
    make_model,
    random_ids,
    ruddle_logits,
    save_model,
    transformers_logits,
)

# Random weights guess each other's tokens only if they have few to choose from.
ALLOWED = [70, 80, 90]
TOLERANCE = 0.01  # What guesses may add to the error of a log-probability.


def use_every_expert(model, family):
    """A reply can't be kept clear of ties between experts. Returns the flags that do the same in Ruddle."""
    routers = [module for name, module in model.named_modules() if name.endswith(("mlp.gate", ".router"))]
    for router in routers:
        router.top_k = len(router.weight)
    return ["--override-kv", f"{family}.expert_used_count=int:{routers[0].top_k}"] if routers else []


def check_replies(ruddle, folder, family, device, temperatures, length):
    model, path = build_gguf(ruddle, family, folder, head=family in WITH_HEADS)
    flags = ["--device", device, "-c", 1024, "-np", len(temperatures), "--draft-fixed", "--draft-max", 5]
    experts = use_every_expert(model, family)
    if family not in WITH_HEADS:
        flags += ["-md", convert(ruddle, save_model(make_model(), folder / "draft"))]
    ruddle.env["RUDDLE_SELF_TEST"] = "off"

    def ask(seed, temperature):
        prompt = random_ids(6 + seed, seed) + 2 * ALLOWED
        body = {"prompt": prompt, "n_predict": length, "temperature": temperature, "seed": seed, "min_p": 0}
        body |= {"logit_bias": {str(token): 99 for token in ALLOWED}, "n_probs": 1, "return_tokens": True}
        return prompt, server.post("/completion", body).json

    with Server(ruddle, path, *flags, *experts) as server, ThreadPoolExecutor(len(temperatures)) as pool:
        replies = list(pool.map(ask, range(len(temperatures)), temperatures))

    for temperature, (prompt, reply) in zip(temperatures, replies, strict=True):
        ids, picked = prompt + reply["tokens"], (range(length), reply["tokens"])
        plain_logits = ruddle_logits(ruddle, path, ids, *experts, "--prefill", len(prompt), device=device)
        exact, plain = (
            torch.from_numpy(logits[len(prompt) - 1 : -1, : VOCABULARY - 12]).log_softmax(-1).numpy()
            for logits in (transformers_logits(model, ids), plain_logits)
        )
        errors = np.abs([token["logprob"] for token in reply["completion_probabilities"]] - exact[picked])
        if temperature == 0:
            errors = np.maximum(errors, exact[:, ALLOWED].max(1) - exact[picked])
        plain_error = np.abs(plain - exact)[picked].max()
        print(f"{family}: worst error {errors.max():.4f}, and {plain_error:.4f} without guesses")
        assert errors.max() < plain_error + TOLERANCE
    timings = [reply["timings"] for _, reply in replies]
    assert 0 < sum(each["draft_n_accepted"] for each in timings) < sum(each["draft_n"] for each in timings)


@pytest.mark.parametrize("target", ["gfx1201", "gfx942"])
def test_on_a_simulated_gpu(ruddle, shipped, tmp_path, target):
    shipped(target)
    ruddle.env |= simulating(ruddle, target)
    check_replies(ruddle, tmp_path, "qwen35moe", "hip:0", temperatures=[3], length=12)


@pytest.mark.parametrize("temperatures", [[3], [0, 0, 1, 3]], ids=["alone", "batched"])
@pytest.mark.parametrize("family", [*WITH_HEADS, "gpt-oss", "gemma3", "gemma4-small", "mistral3"])
def test_on_a_real_gpu(ruddle, real_card, tmp_path, family, temperatures):
    check_replies(ruddle, tmp_path, family, real_card, temperatures, length=150)
