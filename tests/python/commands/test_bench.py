import csv
import itertools
import json
import statistics

import gguf
import pytest
from random_llama import HEAD_SIZE, KV_HEADS, LAYERS


@pytest.fixture
def bench(ruddle, random_model):
    return lambda flags: ruddle("bench", "-m", random_model, "--device", "cpu", *flags.split())


def test_lists_give_every_combination_from_one_load(bench):
    result = bench("-p 5,40 -n 3 -d 0,70 --streams 1,3 -ub 2,16 -r 3 -o json")
    rows = json.loads(result.stdout)
    keys = ["n_ubatch", "n_streams", "n_depth", "n_prompt", "n_gen"]
    settings = itertools.product([2, 16], [1, 3], [0, 70], [(5, 0), (40, 0), (0, 3)])
    assert [[row[key] for key in keys] for row in rows] == [[*shared, *test] for *shared, test in settings]
    for row in rows:
        assert len(row["samples_ts"]) == 3
        assert row["avg_ts"] == pytest.approx(statistics.mean(row["samples_ts"]))
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(row["samples_ts"]))
    assert result.stderr.count("GB/s") == 1
    assert "warning" not in result.stderr


def test_decode_counts_the_weights_and_the_cache_it_reads(bench, random_model):
    (row,) = json.loads(bench("-p 0 -n 5 -d 100 --streams 2 -r 1 -o json").stdout)
    tensors = gguf.GGUFReader(random_model).tensors
    weights = sum(int(tensor.n_bytes) for tensor in tensors if tensor.name != "token_embd.weight")
    cache = 2 * statistics.mean(range(101, 106)) * LAYERS * 2 * KV_HEADS * HEAD_SIZE * 2
    assert row["gb_per_s"] == pytest.approx((weights + cache) * row["avg_ts"] / 2 / 1e9)
    assert row["bandwidth_share"] == pytest.approx(row["gb_per_s"] / row["bandwidth_gb_per_s"])


def test_tables(bench):
    titles, rule, *rows = bench("-p 8 -n 2 -d 4 -r 1").stdout.splitlines()
    assert set(rule) == set("|-: ")
    cells = [
        dict(zip(map(str.strip, titles.split("|")), map(str.strip, row.split("|")), strict=True))
        for row in rows
    ]
    assert [row["test"] for row in cells] == ["pp8 @ d4", "tg2 @ d4"]

    rows = csv.DictReader(bench("-p 8 -n 0 -r 1 --device reference -o csv").stdout.splitlines())
    assert [(row["device"], row["n_prompt"]) for row in rows] == [("cpu", "8"), ("reference", "8")]


def test_impossible_tests_are_refused(ruddle, random_model):
    assert "nothing to time" in ruddle.error("bench", random_model, "-p", 0, "-n", 0, status=2)
    assert "--n-prompt" in ruddle.error("bench", random_model, "-p", "8,,9", status=2)
    assert "q5_1" in ruddle.error("bench", random_model, "-ctk", "f16,q5_1", status=2)
    assert "context of 512" in ruddle.error("bench", random_model, "-c", 100)


def test_verifying_is_compared_with_a_single_step(bench):
    single, four = json.loads(bench("-p 0 -n 3 -d 30 --streams 2 --verify 1,4 -r 1 -o json").stdout)
    assert (single["n_verify"], four["n_verify"]) == (1, 4)
    assert four["step_ms"] == pytest.approx(1000 * 2 * 4 / four["avg_ts"])
    assert four["single_steps"] == pytest.approx(four["step_ms"] / single["step_ms"])
    assert "tg3 x4" in bench("-p 0 -n 3 --verify 4 -r 1").stdout
