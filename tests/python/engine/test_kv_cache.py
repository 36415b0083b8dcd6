"""The compressed KV cache as users meet it, on the CPU and under hipsim at both wave sizes."""

import json
import re

import gguf
import numpy as np
import pytest
from gguf_files import read_tensors, rewrite
from gpu_targets import simulating
from random_llama import HEAD_SIZE, VOCABULARY_SIZE

COMPRESSED = ["q8_0", "q4_0", "turbo4", "turbo3", "turbo2"]
CARDS = ["gfx1201", "gfx942"]
BOS = 1
IDS = [BOS, *np.random.default_rng(0).integers(0, VOCABULARY_SIZE, 65535).tolist()]
MIB = 1 << 20


def on_card(ruddle, shipped, card):
    shipped(card)
    ruddle.env |= simulating(ruddle, card) | {"RUDDLE_SELF_TEST": "off"}
    return "hip:0"


@pytest.fixture(params=["cpu", *CARDS])
def device(request, ruddle):
    if request.param == "cpu":
        return "cpu"
    return on_card(ruddle, request.getfixturevalue("shipped"), request.param)


@pytest.fixture
def ids_file(tmp_path):
    def write(count):
        (tmp_path / "ids").write_text(json.dumps(IDS[:count]))
        return tmp_path / "ids"

    return write


@pytest.fixture
def predict(ruddle, ids_file, tmp_path):
    """The log probabilities after each of `count` random tokens."""

    def evaluate(model, count, flags):
        saved = tmp_path / "logits.npy"
        ruddle("perplexity", model, "--ids", ids_file(count), "--save-logits", saved, *flags.split())
        logits = np.load(saved).astype(np.float64)
        return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)

    return evaluate


def divergences(base, tested):
    return (np.exp(base) * (base - tested)).sum(axis=1)


def plan_of(ruddle, model, flags):
    return json.loads(ruddle("plan", model, "--json", *flags.split()).stdout)


def with_heads(random_model, head_size):
    """The same weights, cut into heads of another size."""
    heads = {"head_count": 2 * HEAD_SIZE // head_size, "head_count_kv": HEAD_SIZE // head_size}
    return [random_model, *(f"--override-kv=llama.attention.{key}=int:{n}" for key, n in heads.items())]


def with_tensor(random_model, path, name, values):
    added = {name: (values.astype(np.float32), gguf.GGMLQuantizationType.F32)}
    return rewrite(random_model, path, read_tensors(random_model) | added)


@pytest.mark.parametrize("where", ["--device cpu", "--assume gfx1100:24G"])
def test_turbo3_takes_at_most_22_percent_of_f16(ruddle, random_model, where):
    def cache_bytes(flags):
        return plan_of(ruddle, random_model, f"-c 32768 {where} {flags}")["devices"][0]["cache_bytes"]

    f16 = cache_bytes("")
    assert cache_bytes("-ctk turbo3 -ctv turbo3") <= 0.22 * f16
    assert cache_bytes("-ct turbo3 --no-f16-window") == f16 * 3.25 / 16


def test_auto_compresses_only_what_does_not_fit_and_says_so(ruddle, random_model):
    flags = "--assume gfx1100:24G -c 1048576"  # 512 MiB at f16.
    assert plan_of(ruddle, random_model, flags)["cache_type_k"] == "f16"
    result = ruddle("plan", random_model, *flags.split(), "--vram", "400M")
    assert "q8_0 cache" in result.stdout and "the cache is q8_0, as f16 wouldn't fit" in result.stderr
    assert "f16 cache 512.0 MiB" in ruddle.error(
        "plan", random_model, *flags.split(), "--vram", "400M", "-ct", "f16", "-ngl", "all"
    )


def test_auto_keeps_biased_keys_at_q8_0(ruddle, random_model, tmp_path):
    flags = "--assume gfx1100:24G -c 1048576 --vram"
    plan = plan_of(ruddle, random_model, f"{flags} 180M")
    assert (plan["cache_type_k"], plan["cache_type_v"]) == ("turbo4", "turbo4")
    biased = with_tensor(random_model, tmp_path / "biased.gguf", "blk.0.attn_k.bias", np.ones(HEAD_SIZE))
    error = ruddle.error("plan", biased, *flags.split(), "180M", "-ngl", "all")
    assert "q8_0/turbo3 cache" in error and "the less exact -ctk turbo3" in error


def test_a_head_size_without_a_rotation_stays_f16_or_is_refused(ruddle, random_model):
    model = with_heads(random_model, 32)
    assert "f16 cache" in ruddle("plan", *model, "--device", "cpu").stdout
    assert "this model's is 32" in ruddle.error("run", *model, "-p", "hi", "--cache-type-v", "turbo3")


def test_a_batch_sees_the_cache_that_decoding_sees(predict, random_model):
    exact = predict(random_model, 256, "--device cpu")
    flags = "--device cpu -ct turbo2"
    decoded = predict(random_model, 256, f"{flags} --prefill 0")
    lost = divergences(exact, decoded)
    # The first page and the last three are exact, so nothing is lost until there is a fifth.
    assert lost[:128].max() < 1e-4 < lost[128:].min()
    for micro_batch in (512, 50):
        batched = predict(random_model, 256, f"{flags} -ub {micro_batch}")
        assert divergences(decoded, batched).mean() < lost.mean() / 20
    without_window = divergences(exact, predict(random_model, 256, f"{flags} --no-f16-window"))
    assert without_window[:128].mean() > lost[128:].mean()


def test_perplexity_prints_each_type_s_change_from_f16(ruddle, predict, ids_file, random_model):
    flags = ["--device", "cpu", "-c", 256, "--ids", ids_file(256)]
    lines = ruddle(
        "perplexity", random_model, *flags, "-ctk", "q8_0,turbo2", "-ctv", "turbo3"
    ).stdout.splitlines()
    rows = {cells[1].strip(): cells[3:] for cells in (line.split("|") for line in lines[2:-2])}
    assert list(rows) == ["f16", "q8_0/turbo3", "turbo2/turbo3"] and "PPL = " in lines[-1]

    base, tested = (
        predict(random_model, 256, f"--device cpu -ct {types}")[128:255] for types in ("f16", "turbo2/turbo3")
    )
    surprise = [-predictions[range(127), IDS[129:256]].mean() for predictions in (base, tested)]
    perplexity, change, divergence, same = (
        float(re.search(r"-?[\d.]+", cell)[0]) for cell in rows["turbo2/turbo3"][:4]
    )
    assert perplexity == pytest.approx(np.exp(surprise[1]), rel=1e-3)
    assert change == pytest.approx(100 * np.expm1(surprise[1] - surprise[0]), abs=0.02)
    assert divergence == pytest.approx(divergences(base, tested).mean(), rel=0.01)
    assert same == pytest.approx(100 * np.mean(base.argmax(axis=1) == tested.argmax(axis=1)), abs=0.1)


def test_bench_rows_name_their_cache(ruddle, random_model):
    def types(*flags):
        tests = ["-p", 40, "-n", 2, "-d", 150, "--streams", 3, "-ub", 16, "-r", 1, "-o", "json"]
        rows = json.loads(ruddle("bench", random_model, "--device", "cpu", *tests, *flags).stdout)
        return [f"{row['type_k']}/{row['type_v']}" for row in rows if row["n_gen"]]

    assert types("-ctk", "auto,q8_0", "-ctv", "turbo3") == ["f16/turbo3", "q8_0/turbo3"]
    assert types("-ct", "turbo2,q4_0/turbo4") == ["turbo2/turbo2", "q4_0/turbo4"]
    assert "-ctk" in ruddle.error("bench", random_model, "-ct", "f16", "-ctv", "f16", status=2)


# Qwen2.5's keys are up to forty times as long in some layers, by their bias.
@pytest.mark.parametrize("channels", ["slow", "all"])
def test_a_large_key_bias_does_not_swamp_the_keys(ruddle, device, predict, random_model, tmp_path, channels):
    bias = np.random.default_rng(0).normal(size=HEAD_SIZE)
    if channels == "slow":
        bias[:-4] = 0
    bias *= 40 * HEAD_SIZE**0.5 / np.linalg.norm(bias)
    model = with_tensor(random_model, tmp_path / "biased.gguf", "blk.0.attn_k.bias", bias)

    def lost(model, flags=""):
        exact = predict(model, 64, "--device reference")
        tested = predict(model, 64, f"--device {device} -ct turbo3/q8_0 --no-f16-window {flags}")
        return divergences(exact, tested).mean()

    ordinary = lost(random_model)
    assert lost(model) < 3 * ordinary
    result = ruddle("plan", model, "-c", 64, "-ct", "turbo3", "--device", device, "--json")
    key_types = json.loads(result.stdout)["layer_key_types"]
    if channels == "slow":  # The mean is removed, at no cost in memory.
        assert key_types == ["turbo3", "turbo3"] and "bias" not in result.stderr
    else:
        assert (
            key_types == ["q8_0", "turbo3"]
            and "keys are q8_0 in layer 0, where a large bias" in result.stderr
        )
        assert lost(model, "--uniform-cache") > 5 * ordinary


@pytest.mark.parametrize("card", CARDS)
def test_a_full_cache_takes_what_was_planned(ruddle, shipped, ids_file, random_model, tmp_path, card):
    on_card(ruddle, shipped, card)
    flags = "--device hip:0 -c 65536 -ct"
    report_file = tmp_path / "report.json"

    def report(tokens, types, skipped=()):
        saved = ["--ids", ids_file(tokens), "--save-logits", tmp_path / "logits.npy", "--last", 1]
        env = {"HIPSIM_REPORT": str(report_file), "HIPSIM_DEVICES": ":skip=".join([card, *skipped])}
        ruddle("perplexity", random_model, *saved, "--prefill", tokens - 4, *flags.split(), types, env=env)
        return json.loads(report_file.read_text())

    # Simulating 65,536 tokens would take days. Kernels can't allocate, so once seen they are only launched.
    skipped, uses = [], []
    for tokens in (72, 2048, 65536):
        seen = report(tokens, "turbo3", skipped)
        skipped += [kernel["name"] for kernel in seen["kernels"] if kernel["launches"] > 1]
        uses.append([seen["devices"][0][field] for field in ("peak_bytes", "allocations")])
    assert uses[0] == uses[1] == uses[2]
    peak = uses[0][0]
    (share,) = plan_of(ruddle, random_model, f"{flags} turbo3")["devices"]
    planned = share["weights_bytes"] + share["cache_bytes"] + share["scratch_bytes"]
    assert peak == pytest.approx(planned, rel=0.01)
    assert peak < report(5, "f16")["devices"][0]["peak_bytes"] - 24 * MIB


# The longer context outgrows the f16 window.
@pytest.mark.parametrize("types, context", [*((types, 128) for types in COMPRESSED), ("turbo3", 192)])
def test_a_full_context_ends_the_answer_and_the_next_one_works(ruddle, device, random_model, types, context):
    prompt = "a" * (1 if device == "cpu" else context - 8)  # A simulated step is slow.
    flags = ["--raw", "-c", context, "-n", 300, "--temp", 0, "-ct", types, "--device", device]
    result = ruddle("run", random_model, *flags, stdin=f"{prompt}\n" * 2)
    assert [1 + len(prompt) + len(answer) for answer in result.stdout.split()] == [context, context]
    assert result.stderr.count(f"context of {context} tokens is full") == 2


def test_a_trained_model_finds_a_passkey_through_the_cache(ruddle, smollm_f16):
    result = ruddle("passkey", smollm_f16, "--device", "cpu", "-c", 384, "--trials", 1, "-ct", "turbo3")
    assert result.stdout == "turbo3: found 1 of 1\n"
    key, position, length, answer = re.search(
        r"key (\d+) at token (\d+) of (\d+), answer (\d+)", result.stderr
    ).groups()
    assert (
        answer == key and int(position) >= 32 and int(position) + 32 < int(length) - 96
    )  # Not in an exact page.


def test_a_model_without_language_finds_no_passkey(ruddle, random_model):
    result = ruddle("passkey", random_model, "--device", "cpu", "-c", 600, "--trials", 2, "-ct", "f16,turbo2")
    assert result.stdout == "f16: found 0 of 2\nturbo2: found 0 of 2\n"
    assert "no room" in ruddle.error("passkey", random_model, "-c", 64, status=2)
