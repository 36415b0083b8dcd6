"""Models spread over the CPU and simulated cards give the logits that transformers does."""

import functools
import json
import re

import numpy as np
import pytest
from radeon_machine import GIB
from random_deepseek import write_random_deepseek
from serving import Server
from tiny_mixtures import MODELS, TOLERANCE, build, ids_clear_of_ties
from tiny_models import convert, relative_error, ruddle_logits, transformers_logits

TOKENS = 30
STEPS = ["-ub", 10, "--prefill", 24, "-t", 1]  # Three steps of prefill, then decoding.
EVICTING = ["--cpu-moe", "--expert-cache", "1M", "--expert-swap-margin", 0]
SMALL = ":64M"  # bench first reads half of the card, which is slow to simulate.


@pytest.fixture(scope="module")
def mixture(session_ruddle, tmp_path_factory):
    """A family's file, some tokens, and their logits."""

    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        model = build(name, folder)
        ids = ids_clear_of_ties(model, TOKENS)
        return convert(session_ruddle, folder), ids, transformers_logits(model, ids)

    return make


@pytest.fixture
def cards(machine):
    """Puts a card of each wave size in the machine, with hipsim's settings after each target."""

    def add(*settings):
        for target, setting in zip(("gfx1201", "gfx906"), settings, strict=False):
            machine.add_card(machine.built(target) + setting)
        machine.set_ram(64, 60)
        return machine

    return add


def agree(machine, mixture, *flags, device="auto"):
    path, ids, expected = mixture
    actual = ruddle_logits(machine.ruddle, path, ids, *STEPS, *flags, device=device)
    assert relative_error(actual, expected) < 2 * TOLERANCE, flags  # A GPU's operands are f16.
    return actual


def calls(machine, name):
    return [card["calls"].get(name, 0) for card in machine.report()["devices"]]


def launches(machine, name):
    return sum(kernel["launches"] for kernel in machine.report()["kernels"] if kernel["name"] == name)


def bench(machine, path, *flags):
    return json.loads(machine.ruddle("bench", path, "-t", 1, "-r", 1, "-o", "json", *flags).stdout)


@pytest.mark.parametrize("name", MODELS)
def test_every_placement_agrees(cards, mixture, name):
    machine, model = cards("", ""), mixture(name)
    agree(machine, model, device="hip:1")
    agree(machine, model, "--cpu-moe", "--stream-experts", 0)
    assert launches(machine, "hand_over") > 0
    # The first two steps are streamed past a cache that then keeps evicting.
    agree(machine, model, *EVICTING, "--stream-experts", 10)
    agree(machine, model, "-ts", "1,1")
    assert calls(machine, "hipMemcpyPeerAsync")[1] > calls(machine, "hipMemcpyPeerAsync")[0] > 0


@pytest.mark.parametrize(
    "flags",
    [
        ["-ngl", 1],
        ["--n-cpu-moe", 2, "--stream-experts", 1],
        ["-ngl", 2, "-ts", "1,1", *EVICTING],
        ["-ot", r"attn_q_b=CPU,blk\.1\.ffn_.*_exps=ROCm1,shexp=CPU,token_embd=ROCm1,^output=CPU"],
    ],
    ids=["layers", "streamed", "everything", "tensors"],
)
def test_placements_by_hand_agree(cards, mixture, flags):
    agree(cards("", ""), mixture("deepseek-v3"), *flags)


@pytest.mark.parametrize("name", ["deepseek-v2-lite", "mixtral", "qwen3moe"])
def test_the_published_rule_files_run(cards, mixture, test_data, name):
    files = {
        "deepseek-v2-lite": "DeepSeek-V2-Lite-Chat-gpu-cpu",
        "mixtral": "Mixtral",
        "qwen3moe": "Qwen3Moe-serve",
    }
    agree(cards(""), mixture(name), "--rules", test_data / "rules" / f"{files[name]}.yaml")


def test_the_cache_evicts_and_its_hits_are_counted(cards, mixture):
    machine, path = cards(SMALL), mixture("deepseek-v3")[0]
    flags = ["-p", 0, "-n", 24, "--stream-experts", 0]
    (row,) = bench(machine, path, *flags, *EVICTING)
    assert row["expert_swaps"] >= 4 and 0 < row["expert_cache_share"] < 1 and 0 < row["expert_hit_rate"] < 1
    (row,) = bench(machine, path, *flags, "--cpu-moe")
    assert (row["n_cpu_moe"], row["expert_cache_share"], row["expert_hit_rate"]) == (2, 0, 0)


def test_wrong_peer_copies_are_caught_in_either_direction(cards, mixture):
    machine, (path, ids, _) = cards("", ""), mixture("qwen3moe")
    sound = agree(machine, mixture("qwen3moe"), "-ts", "1,1")
    for settings in ("gfx1201,gfx906:badpeer", "gfx1201:badpeer,gfx906", "gfx1201:nopeer,gfx906"):
        machine.env["HIPSIM_DEVICES"] = settings
        assert np.array_equal(
            ruddle_logits(machine.ruddle, path, ids, *STEPS, "-ts", "1,1", device="auto"), sound
        )
        assert machine.report()["peak_pinned_bytes"] < 32 << 20
        assert ("deliver wrong bytes" in machine.answer(path, "-ts", "1,1").stderr) == ("badpeer" in settings)


@pytest.fixture(scope="module")
def large_mixture(tmp_path_factory):
    """21 GiB: three dense layers, and three with experts."""
    path = tmp_path_factory.mktemp("large") / "large.gguf"
    write_random_deepseek(path, layers=6, sparse=True)
    assert 20 * GIB < path.stat().st_size < 24 * GIB
    return path


def load_only(machine, path, *flags):
    """Loads a model whose steps would take too long to simulate, and returns the log."""
    machine.set_ram(64, 8)  # Too little to copy its experts out of the mapping.
    with Server(machine.ruddle, "-m", path, "-t", 2, "--stream-experts", 0, *flags) as server:
        pass
    return server.log


def test_the_plan_keeps_to_its_budget_where_allocations_never_fail(cards, large_mixture):
    machine = cards(":16G:overcommit:skip=repack")
    assert "system memory" not in load_only(
        machine, large_mixture, "-c", 1_500_000
    )  # Quicker to load than experts.
    (card,) = machine.report()["devices"]
    assert 15 * GIB < card["peak_bytes"] <= 15.5 * GIB and card["largest_allocation"] < 4e9


def test_a_spill_into_system_memory_is_reported(cards, large_mixture):
    machine = cards(":16G:spill=1G:skip=repack")
    log = load_only(machine, large_mixture, "--cpu-moe", "-c", 512)
    assert re.search(r"[\d.]+ GiB of the model seem to be in system memory", log), log


def test_recorded_steps_change_nothing_as_the_context_grows(cards, mixture):
    machine, path = cards("", ""), mixture("qwen3moe")[0]
    # Past two doublings of the page count, each of which is a new recording.
    flags = ["-n", 70, "--ignore-eos", "-t", 1, "-ts", "1,1", *EVICTING, "--stream-experts", 0]
    plain = machine.answer(path, *flags, "--no-graphs").stdout
    assert calls(machine, "hipGraphLaunch") == [0, 0]
    allocations = calls(machine, "hipMalloc")
    recorded = machine.answer(path, *flags)  # hipsim fails a recording that allocates.
    assert recorded.stdout == plain and "can't be recorded" not in recorded.stderr
    assert min(calls(machine, "hipGraphLaunch")) > 60 and calls(machine, "hipMalloc") == allocations

    flags[1] = 8
    failed = machine.answer(path, *flags, env={"HIPSIM_FAIL": "hipGraphInstantiate@2"})
    assert "can't be recorded" in failed.stderr and failed.stdout == machine.answer(path, *flags).stdout


def test_only_experts_leave_a_small_card_and_pinning_is_bounded(cards, large_mixture):
    machine = cards(":8G:skip=repack")
    plan = json.loads(machine.ruddle("plan", large_mixture, "--json").stdout)
    assert {device for name, device in plan["tensors"].items() if "_exps" in name} == {"cpu"}
    assert {device for name, device in plan["tensors"].items() if "_exps" not in name} == {"hip:0"}
    machine.env["HIPSIM_PIN_LIMIT"] = "1G"
    assert "stay in RAM" in load_only(machine, large_mixture, "--expert-cache", "256M")
    (card,) = machine.report()["devices"]
    assert card["uploads"] and all(upload["pinned"] for upload in card["uploads"])


def test_experts_that_cannot_be_pinned_go_through_staging(cards, mixture):
    machine, model = cards(""), mixture("mixtral")
    flags = ["--cpu-moe", "--stream-experts", 1]
    pinned = agree(machine, model, *flags)
    assert calls(machine, "hipHostUnregister") == [6]
    for refused_from in (1, 3):
        machine.env["HIPSIM_FAIL"] = f"hipHostRegister@{refused_from}+"
        assert np.array_equal(agree(machine, model, *flags), pinned)
        assert calls(machine, "hipHostUnregister") == [refused_from - 1]
        assert all(upload["pinned"] for upload in machine.report()["devices"][0]["uploads"])


def test_no_step_sends_experts_over_a_link_that_crawls(cards, mixture):
    machine = cards(SMALL + ":link=2M")
    flags = ["--cpu-moe", "-p", "1,31,32,34", "-n", 0, "--no-warmup"]
    rows = bench(machine, mixture("qwen3moe")[0], *flags)
    assert [row["streamed_layers"] for row in rows] == [0] * 4
    machine.env["HIPSIM_DEVICES"] = "gfx1201" + SMALL
    rows = bench(machine, mixture("qwen3moe")[0], *flags, "--stream-experts", 32)
    assert [row["streamed_layers"] for row in rows] == [0, 0, 2, 2]


def test_a_second_card_is_opened_only_when_the_first_is_not_enough(cards, mixture):
    machine, path = cards(":2G", ":1536M"), mixture("qwen3moe")[0]
    assert "not using hip:1" in machine.answer(path).stderr
    assert calls(machine, "hipMalloc")[1] == 0
    log = machine.answer(path, "-c", 1 << 21, "-ct", "f16").stderr
    assert re.search(r"hip:0 .* with layers 0 and hip:1 .* with layers 1,", log), log


def test_ktransformers_flags_work_together_offline(cards, mixture, tmp_path):
    machine, path = cards(SMALL), mixture("deepseek-v3")[0]
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards/model.gguf").symlink_to(path)
    rules = tmp_path / "rules.yaml"
    rules.write_text('- match: {name: "mlp\\\\.experts$"}\n  replace: {kwargs: {generate_device: cpu}}\n')
    flags = ["--model_path", "deepseek-ai/DeepSeek-R1", "--gguf_path", tmp_path / "shards"]
    flags += ["--optimize_config_path", rules, "--cpu_infer", 3]
    result = machine.ruddle(
        "bench", *flags, "-p", 0, "-n", 1, "-r", 1, "-o", "json", env={"HF_ENDPOINT": "unset:"}
    )
    (row,) = json.loads(result.stdout)
    assert (row["n_threads"], row["n_cpu_moe"]) == (2, 2)
    answer = machine.ruddle(
        "run", *flags, "--raw", "-p", "hi", "-n", 2, "--temp", 0, env={"HF_ENDPOINT": "unset:"}
    )
    assert answer.stdout == machine.answer(path, "--cpu-moe").stdout
