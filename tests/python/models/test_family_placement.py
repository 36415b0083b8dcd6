"""Models with windows and recurrent state in `plan`, `bench` and `imatrix`, and spread over devices."""

import functools
import json

import numpy as np
import pytest
import torch
from gguf_files import read_tensors
from serving import Server
from tiny_families import TOLERANCE, build_gguf
from tiny_mixtures import ids_clear_of_ties
from tiny_models import TEXT, random_ids, relative_error, ruddle_logits, transformers_logits

TOKENS = 70
# Past the window of 40, with a pool of window pages that is smaller than the context.
STEPS = ["-c", 256, "-ub", 22, "--prefill", 66, "-t", 1]
TWO_CARDS = ["--assume", "gfx1201:16G,gfx1201:16G"]


@pytest.fixture(scope="module")
def built(session_ruddle, tmp_path_factory):
    return functools.cache(lambda name: build_gguf(session_ruddle, name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def two_cards(machine):
    """One of each wave size."""
    machine.add_card(machine.built("gfx1201", "gfx1100"))
    machine.add_card(machine.built("gfx906"))
    machine.set_ram(64, 60)
    return machine


def plan(ruddle, path, *flags):
    return json.loads(ruddle("plan", path, "--json", *flags).stdout)


def cache_bytes(ruddle, path, context, *flags):
    return plan(ruddle, path, "--device", "cpu", "-c", context, *flags)["devices"][0]["cache_bytes"]


@pytest.mark.parametrize(
    ("name", "flags", "token_bytes"),
    [
        ("qwen35", [], 2048),
        ("gemma3", [], 512),
        ("gemma3", ["--swa-full"], 6 * 512),
        ("gemma4-small", [], 1024),
    ],
)
def test_only_global_layers_with_a_cache_of_their_own_grow_with_the_context(
    ruddle, built, name, flags, token_bytes
):
    short, long = (cache_bytes(ruddle, built(name)[1], context, *flags) for context in (4096, 8192))
    assert long - short == 4096 * token_bytes


def test_the_plan_names_states_windows_and_longropes_factors(ruddle, built):
    def table(name, context):
        return ruddle("plan", built(name)[1], "--device", "cpu", "-c", context, "--cache-ram", 100).stdout

    assert "of recurrent state" in table("qwen35", 256) and "up to 100.0 MiB" in table("qwen35", 256)
    assert "sliding layers have room for 608 tokens" in table("gemma3", 4096)
    assert "its short factors" in table("phi3", 64) and "its long factors" in table("phi3", 65)


@pytest.mark.parametrize(
    ("name", "match", "on_cpu"),
    [
        ("qwen35moe", 'class: Qwen3_5MoeGatedDeltaNet, name: "\\\\.1\\\\."', "blk.1.ssm_out.weight"),
        ("gemma4-experts", 'class: Gemma4TextDecoderLayer, name: "\\\\.1$"', "blk.1.attn_q.weight"),
        ("gpt-oss", "class: GptOssExperts", "blk.1.ffn_up_exps.weight"),
    ],
)
def test_rule_files_know_the_modules(ruddle, built, tmp_path, name, match, on_cpu):
    rules = tmp_path / "rules.yaml"
    rules.write_text(
        f"- match: {{{match}}}\n  replace: {{kwargs: {{generate_device: cpu}}}}\n  recursive: False\n"
    )
    tensors = plan(ruddle, built(name)[1], *TWO_CARDS, "--rules", rules)["tensors"]
    assert tensors[on_cpu] == "cpu" != tensors["blk.0.ffn_gate_inp.weight"]


@pytest.mark.parametrize("name", ["qwen35", "gemma3"])
def test_bench_runs_several_streams_beyond_the_window(ruddle, built, name):
    flags = ["-p", 40, "-n", 8, "-d", "0,300", "--streams", "1,3", "-ub", 32, "-ct", "f16,q8_0"]
    result = ruddle("bench", built(name)[1], *flags, "--device", "cpu", "-t", 1, "-r", 1, "-o", "json")
    assert len(json.loads(result.stdout)) == 16 and "NaN" not in result.stderr


@pytest.mark.parametrize("name", ["qwen35moe", "gpt-oss"])
def test_imatrix_sees_the_inputs_that_transformers_does(ruddle, built, tmp_path, name):
    (model, path), text, chunk = built(name), tmp_path / "text", 160
    text.write_text(TEXT[:2000])
    flags = ["-f", text, "-c", chunk, "--chunks", 2, "-ub", 32, "--device", "cpu", "-t", 1]
    ruddle("imatrix", path, *flags, "-o", tmp_path / "sums.gguf")
    sums = read_tensors(tmp_path / "sums.gguf")

    layer, expected = model.model.layers[-1], {}

    def see_attended(_, inputs):
        expected["attn_output"] = inputs[0].square().sum((0, 1))

    def see_experts(experts, inputs):
        squares = []
        for expert, gate_up in enumerate(experts.gate_up_proj):
            own = inputs[0].flatten(0, -2)[(inputs[1] == expert).any(-1)]
            if name == "gpt-oss":
                products = own @ gate_up + experts.gate_up_proj_bias[expert]
            else:
                products = own @ gate_up.T
            squares.append(experts._apply_gate(products).square().sum(0))
        expected["ffn_down_exps"] = torch.cat(squares)

    ids = json.loads(ruddle("tokenize", "-m", path, "-f", text, "--ids").stdout)
    with (
        torch.no_grad(),
        layer.self_attn.o_proj.register_forward_pre_hook(see_attended),
        layer.mlp.experts.register_forward_pre_hook(see_experts),
    ):
        model(torch.tensor(ids[: 2 * chunk]).view(2, chunk))
    for tensor in ("attn_output", "ffn_down_exps"):
        actual = np.ravel(sums[f"blk.{len(model.model.layers) - 1}.{tensor}.weight.in_sum2"][0])
        assert np.abs(actual - expected[tensor].numpy()).sum() < 0.02 * actual.sum(), tensor


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("qwen35moe", ["-ngl", 3, "-ts", "1,1", "--cpu-moe", "--stream-experts", 10]),
        ("gpt-oss", ["-ts", "1,1", "--cpu-moe", "--stream-experts", 10, "--expert-cache", "512K"]),
        ("gemma4-experts", ["-ts", "1,1", "--n-cpu-moe", 1, "--stream-experts", 0]),
        ("gemma4-small", ["-ngl", 4, "-ts", "1,1"]),  # The last card's layers share the others' caches.
    ],
)
def test_the_cpu_and_two_cards_together_give_transformers_logits(two_cards, built, name, flags):
    model, path = built(name)
    ids = ids_clear_of_ties(model, TOKENS)
    actual = ruddle_logits(two_cards.ruddle, path, ids, *STEPS, *flags, device="auto")
    assert relative_error(actual, transformers_logits(model, ids)) < 2 * TOLERANCE
    assert all(card["calls"].get("hipMalloc") for card in two_cards.report()["devices"])


@pytest.mark.parametrize("name", ["qwen35moe", "gemma3"])
def test_a_checkpoint_spans_the_cpu_and_two_cards(two_cards, built, name):
    flags = ["-ngl", 3, "-ts", "1,1", "-c", 256, "-ub", 32, "-np", 1, "-t", 1]
    body = {"prompt": random_ids(80), "n_predict": 2, "temperature": 0, "ignore_eos": True, "n_probs": 5}
    with Server(two_cards.ruddle, "-m", built(name)[1], *flags) as server:
        cold = server.post("/completion", body).json
        server.post("/completion", {**body, "prompt": random_ids(8, seed=1)})  # Overwrites the state.
        resumed = server.post("/completion", body).json
    assert resumed["timings"]["cache_n"] == 72
    assert resumed["completion_probabilities"] == cold["completion_probabilities"]
