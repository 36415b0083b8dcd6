import json

import gguf
from random_llama import CONTEXT, HEAD_SIZE, KV_HEADS, LAYERS

TOKEN_BYTES = LAYERS * 2 * KV_HEADS * HEAD_SIZE * 2


def test_places_every_tensor_within_the_budget(ruddle, random_model):
    plan = json.loads(ruddle("plan", random_model, "--device", "cpu", "--json").stdout)
    tensors = gguf.GGUFReader(random_model).tensors
    assert plan["tensors"] == {tensor.name: "cpu" for tensor in tensors}
    assert plan["context"] == CONTEXT
    (device,) = plan["devices"]
    assert device["cache_bytes"] == CONTEXT * TOKEN_BYTES
    assert device["weights_bytes"] >= sum(tensor.n_bytes for tensor in tensors)
    assert device["weights_bytes"] + device["cache_bytes"] + device["scratch_bytes"] < device["budget_bytes"]


def test_plans_for_a_card_that_is_not_here(ruddle, random_model):
    assume = ["plan", random_model, "--assume", "gfx1100:24G"]
    (device,) = json.loads(ruddle(*assume, "--json", "--vram", "12G").stdout)["devices"]
    assert (device["id"], device["target"], device["budget_bytes"]) == ("hip:0", "gfx1100", 12 << 30)
    assert "23.5 GiB  hip:0" in ruddle(*assume).stdout


def test_what_cannot_fit_is_refused_with_the_numbers(ruddle, random_model):
    error = ruddle.error("plan", random_model, "--assume", "gfx1100:1G", "-c", 1 << 22, "-ct", "f16")
    assert "cache 2.0 GiB" in error and "budget of 896.0 MiB" in error


def test_a_card_is_a_target_and_a_size(ruddle, random_model):
    assert "gfx1100:24G" in ruddle.error("plan", random_model, "--assume", "gfx1100", status=2)
    assert "gfx1" in ruddle.error("plan", random_model, "--assume", "gfx1:8G", status=2)
    assert "lacks a memory size" in ruddle.error("plan", random_model, "--assume", "gfx1100:24G,", status=2)
