"""`ruddle plan` for DeepSeek-R1's real tensor table, and for a dense model that doesn't fit."""

import json

import pytest
from random_deepseek import write_random_deepseek

GIB = 1 << 30
MACHINES = ["gfx1100:24G", "gfx1100:24G,gfx1100:24G", "gfx1100:48G"]


def sparse_model(tmp_path_factory, **options):
    path = tmp_path_factory.mktemp("sparse") / "model.gguf"
    write_random_deepseek(path, sparse=True, **options)
    return path


@pytest.fixture(scope="module")
def r1(tmp_path_factory):
    return sparse_model(tmp_path_factory)


def tensor_sizes(ruddle, path):
    return {t["name"]: t["bytes"] for t in json.loads(ruddle("inspect", path, "--json").stdout)["tensors"]}


@pytest.fixture(scope="module")
def r1_sizes(session_ruddle, r1):
    return tensor_sizes(session_ruddle, r1)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """R1's first three layers, of 0.33 GiB each, between 1.2 GiB of embedding and output."""
    return sparse_model(tmp_path_factory, layers=3)


def used_bytes(device):
    return device["weights_bytes"] + device["cache_bytes"] + device["scratch_bytes"]


def plan(ruddle, path, cards, *flags, ram="512G"):
    result = ruddle("plan", path, "--assume", cards, "--assume-ram", ram, "--json", *flags)
    return json.loads(result.stdout) | {"log": result.stderr}


def assert_fits(made, sizes):
    assert made["context"] == 32768 and set(made["tensors"]) == set(sizes)
    for device in made["devices"]:
        stored = sum(size for name, size in sizes.items() if made["tensors"][name] == device["id"])
        assert stored <= device["weights_bytes"] - device["expert_cache_bytes"] <= 1.1 * stored
        assert used_bytes(device) <= device["budget_bytes"]


@pytest.mark.parametrize("cards", MACHINES)
def test_r1_fits_with_no_flags(ruddle, r1, r1_sizes, cards):
    made = plan(ruddle, r1, cards)
    assert_fits(made, r1_sizes)
    assert (made["cache_type_k"], made["micro_batch"]) == ("f16", 2048)
    assert all((device == "cpu") == ("_exps" in name) for name, device in made["tensors"].items())
    *gpus, cpu = made["devices"]
    assert (len(gpus), cpu["id"]) == (cards.count(":"), "cpu")
    # What is spare is an expert cache, to within an expert.
    assert all(gpu["budget_bytes"] - used_bytes(gpu) < 32 << 20 for gpu in gpus)


@pytest.mark.parametrize("cards", MACHINES)
def test_r1_fits_with_the_published_rules(ruddle, r1, r1_sizes, test_data, cards):
    made = plan(ruddle, r1, cards, "-c", 32768, "--rules", test_data / "rules/DeepSeek-V3-Chat-rocm.yaml")
    assert_fits(made, r1_sizes)
    places = made["tensors"]
    assert places["blk.60.attn_output.weight"] == "hip:0"
    assert {places[name] for name in ("blk.3.ffn_up_exps.weight", "token_embd.weight", "output.weight")} == {
        "cpu"
    }

    flags = ["-c", 32768, "--rules", test_data / "rules/DeepSeek-V3-Chat-multi-gpu.yaml"]
    if "," not in cards:
        error = ruddle.error("plan", r1, "--assume", cards, *flags)
        assert "multi-gpu.yaml, line" in error and "names GPU 1" in error
        return
    made = plan(ruddle, r1, cards, *flags)
    assert_fits(made, r1_sizes)
    assert [device["layers"] for device in made["devices"]] == [list(range(30)), list(range(30, 61)), []]


def test_the_older_layout_is_listed_under_its_own_names(ruddle, tmp_path_factory):
    path = sparse_model(tmp_path_factory, joined=True)
    assert set(plan(ruddle, path, MACHINES[0])["tensors"]) == set(tensor_sizes(ruddle, path))


def test_the_table_says_where_everything_goes(ruddle, r1):
    table = ruddle("plan", r1, "--assume", MACHINES[1], "--assume-ram", "512G").stdout
    assert "the experts of layers 3-60 stay in RAM, and the expert cache holds" in table
    assert [line.split("  ")[-1].split()[0] for line in table.splitlines()[-3:]] == ["hip:0", "hip:1", "cpu"]


def test_a_file_larger_than_the_ram_runs_from_its_mapping_with_a_warning(ruddle, r1):
    assert "runs from its file's mapping" in plan(ruddle, r1, MACHINES[0], ram="64G")["log"]
    assert (
        "runs from its file's mapping" in ruddle("plan", r1, "--device", "cpu", "--assume-ram", "64G").stderr
    )
    error = ruddle.error("plan", r1, "--assume", MACHINES[0], "--assume-ram", "64G", "--no-mmap")
    assert "cpu" in error and "budget of 63.5 GiB" in error and "drop --no-mmap" in error


def test_flags_are_obeyed_or_refused(ruddle, r1):
    assume = ["plan", r1, "--assume", MACHINES[2], "--assume-ram", "512G"]
    assert "drop -ngl" in ruddle.error(*assume, "-ngl", 99)
    assert "a larger --n-cpu-moe" in ruddle.error(*assume, "--n-cpu-moe", 30)
    made = plan(ruddle, r1, MACHINES[2], "-ngl", 99, "--n-cpu-moe", 59)
    assert (made["hosted_layers"], made["cached_experts"]) == (list(range(3, 59)), 0)
    made = plan(ruddle, r1, MACHINES[2], "--cpu-moe", "--expert-cache", "2G")
    assert 1.9 * GIB < made["devices"][0]["expert_cache_bytes"] <= 2 * GIB
    # Without a cache, spare memory takes whole layers.
    made = plan(ruddle, r1, MACHINES[2], "--expert-cache", "off")
    assert made["cached_experts"] == 0 and made["tensors"]["blk.60.ffn_up_exps.weight"] == "hip:0"
    made = plan(ruddle, r1, MACHINES[1], "-ts", "3,1")
    assert [len(device["layers"]) for device in made["devices"]] == [46, 15, 0]
    assert "-ts has 3 shares" in ruddle.error(*assume, "-ts", "1,1,1")


def test_tensors_that_are_computed_together_stay_together(ruddle, r1):
    made = plan(ruddle, r1, MACHINES[0], "-ot", ".ffn_(up|down)_exps.=CPU")
    assert made["tensors"]["blk.9.ffn_gate_exps.weight"] == "cpu" and "computed together" in made["log"]
    error = ruddle.error("plan", r1, "--assume", MACHINES[0], "-ot", "up_exps=CPU,down_exps=ROCm0")
    assert "-ot up_exps=CPU" in error and "-ot down_exps=ROCm0" in error


def test_a_bad_rule_gets_its_line_and_an_idle_one_a_warning(ruddle, r1, tmp_path):
    rules = tmp_path / "rules.yaml"
    rule = "- match:\n    name: {}\n  replace:\n    kwargs:\n      generate_device: {}\n"
    rules.write_text(rule.format("experts$", "cpu") + rule.format("expertz", "cpu"))
    assert "rules.yaml, line 6" in plan(ruddle, r1, MACHINES[0], "--rules", rules)["log"]
    rules.write_text(rule.format("experts$", "cpu") + rule.format("mlp", "tpu"))
    assert "rules.yaml, line 10" in ruddle.error("plan", r1, "--assume", MACHINES[0], "--rules", rules)


def test_dense_layers_leave_only_after_the_cache_and_the_context_have_shrunk(ruddle, dense):
    seen = []
    for mib in range(2900, 1500, -20):
        made = plan(ruddle, dense, "gfx1100:8G", "--vram", f"{mib}M")
        assert used_bytes(made["devices"][0]) <= mib << 20
        stage = (made["cache_type_k"] != "f16", made["context"] < 32768, len(made["devices"]) > 1)
        if stage not in seen:
            seen.append(stage)
        if stage[2]:
            break
    assert seen == [(False, False, False), (True, False, False), (True, True, False), (True, True, True)]
    assert made["context"] == 8192 and "layers run on the CPU" in made["log"]
    assert (made["tensors"]["token_embd.weight"], made["tensors"]["output.weight"]) == ("cpu", "hip:0")


def test_unequal_cards_share_layers_by_their_memory(ruddle, r1):
    made = plan(ruddle, r1, "gfx1100:24G,gfx1031:12G")
    large, small, _ = (len(device["layers"]) for device in made["devices"])
    assert large + small == 61 and 2 < large / small < 3.5
