"""What a compressed cache costs each family at 8,192 tokens. docs/kv-cache.md has the method and figures."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from tiny_families import build_gguf
from tiny_models import convert, make_model, random_ids, ruddle_logits, save_model

CONTEXT = 8192
# Of Gemma 4, the one whose layers share caches.
FAMILIES = ["qwen35moe", "gemma3", "gemma4-small", "mistral3", "phi3", "glm4moe"]


class Loss(NamedTuple):
    mean: float  # KL divergence.
    median: float  # The same, but for the few tokens that noise sends to another expert.
    same_top: float


def build(ruddle, name, folder):
    if name == "llama":
        return convert(ruddle, save_model(make_model(), folder), "f32")
    return build_gguf(ruddle, name, folder)[1]


def losses(ruddle, model, *types):
    """Against an f16 cache, over the second half of the context."""

    def predictions(cache):
        flags = ["-ct", cache, "--last", CONTEXT // 2, "-t", 1]
        logits = ruddle_logits(ruddle, model, random_ids(CONTEXT), *flags, device="cpu").astype(np.float64)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def loss(tested):
        divergences = (np.exp(exact) * (exact - tested)).sum(axis=1)
        same_top = exact.argmax(axis=1) == tested.argmax(axis=1)
        return Loss(divergences.mean(), np.median(divergences), same_top.mean())

    exact = predictions("f16")
    return [loss(predictions(cache)) for cache in types]


def last_resort(ruddle, model):
    """The smallest cache that `auto` tries before it gives up."""
    flags = ["--assume", "gfx1100:24G", "--vram", "100M", "-c", 1 << 22, "-ngl", "all"]
    return re.search(r"(\S+) cache \d", ruddle.error("plan", model, *flags))[1]


@pytest.fixture(scope="module")
def too_much(session_ruddle, tmp_path_factory):
    """What llama loses with turbo3, the mildest type that `auto` refuses on trained models' evidence."""
    model = build(session_ruddle, "llama", tmp_path_factory.mktemp("llama"))
    return losses(session_ruddle, model, "turbo3")[0]


@pytest.mark.parametrize("name", FAMILIES)
def test_auto_never_takes_a_cache_that_costs_too_much(ruddle, tmp_path, too_much, name):
    model = build(ruddle, name, tmp_path)
    loss, coarsest = losses(ruddle, model, last_resort(ruddle, model), "turbo2")
    assert loss.mean < too_much.mean and loss.same_top > too_much.same_top
    # Some of these models lean little on attention. A fault would cost them the same with any number of bits,
    # whereas rounding to three loses 0.3 of what rounding to two does.
    assert 0 < loss.median < coarsest.median / 2


def test_a_model_with_sinks_stays_at_f16_unless_told(ruddle, tmp_path):
    model = build(ruddle, "gpt-oss", tmp_path)
    assert last_resort(ruddle, model) == "f16"
    fine, coarse = losses(ruddle, model, "q8_0", "turbo3")
    assert fine.same_top > 0.98 and 0 < fine.median < coarse.median / 50


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", *FAMILIES, "gpt-oss"])
def test_fewer_bits_cost_more(ruddle, tmp_path, name):
    """With -s, this prints the rows of the table."""
    model = build(ruddle, name, tmp_path)
    row = losses(ruddle, model, "q8_0", "q8_0/turbo3", "turbo4/turbo3", "turbo3", "turbo2")
    cells = " | ".join(f"{loss.mean:.2g}, {loss.same_top:.1%}" for loss in row)
    print(f"\n| {name} | {cells} | `{last_resort(ruddle, model)}` |")
    # Those between differ only in their keys, which biases can make wider than asked.
    assert all(row[0].median < loss.median < row[-1].median for loss in row[1:-1])
