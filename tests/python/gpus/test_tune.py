"""`ruddle tune`, on simulated cards. Their times mean nothing, so no test depends on which choice wins."""

import json
import re

import numpy as np
import pytest
from random_llama import VOCABULARY_SIZE

BRIEF = ["tune", "--width", 256, "--tokens"]


def add_card(machine, target, settings=""):
    machine.add_card(machine.built(target) + settings)


def saved_file(machine):
    (path,) = (machine.ruddle.home / "tuning").iterdir()
    return path


def saved_choices(machine):
    return dict(line.split() for line in saved_file(machine).read_text().splitlines())


def table(output, first_heading):
    """Each row's cells by their heading, by the row's first cell."""
    lines = output[output.index(f"| {first_heading} |") :].split("\n\n")[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(headings[1:], row[1:], strict=True)) for row in rows}


def kernels_run(machine, model, *flags):
    """The kernels that multiply a step of 4 tokens, and the run's messages."""
    result = machine.ruddle("bench", model, "-p", 4, "-n", 0, "-r", 1, "--no-warmup", *flags)
    names = {kernel["name"] for kernel in machine.report()["kernels"]}
    return {name for name in names if name.startswith("gemm_") or name == "matvec_few"}, result.stderr


@pytest.mark.parametrize("target", ["gfx1031", "gfx1100", "gfx1201", "gfx906"])
def test_every_choice_is_right_and_the_fastest_is_kept(machine, target):
    add_card(machine, target)
    result = machine.ruddle(*BRIEF, 4)
    assert "warning" not in result.stderr
    (times,) = table(result.stdout, "Tokens").values()
    assert len(times) >= 4
    (winner,) = (name for name, time in times.items() if time.endswith("*"))
    assert int(times[winner][:-1]) <= 1.02 * min(int(time.rstrip("*")) for time in times.values()) + 1
    assert saved_choices(machine)["tokens-4"] == winner


def test_a_wrong_kernel_never_wins_even_where_nothing_was_timed(machine, quantized_model, tmp_path):
    add_card(machine, "gfx1100", ":wrong=gemm_0")
    result = machine.ruddle(*BRIEF, "1,2")
    wrong = [name for name, cell in table(result.stdout, "Tokens")["2"].items() if cell == "wrong"]
    assert wrong == ["f16-128x16"] and "f16-128x16 failed at project" in result.stderr
    choices = saved_choices(machine)
    assert "f16-128x16" not in choices.values()
    assert table(result.stdout, "Blocks on a unit")[choices["matvec-blocks"]]["1 token"].endswith("*")

    ids, saved = tmp_path / "ids.txt", tmp_path / "logits.npy"
    ids.write_text(json.dumps(np.random.default_rng(0).integers(0, VOCABULARY_SIZE, 14).tolist()))

    def logits(device):
        flags = ["--ids", ids, "--save-logits", saved, "--prefill", 12, "--device", device]
        machine.ruddle("perplexity", quantized_model, *flags)
        return np.load(saved)

    expected = logits("reference")
    assert np.linalg.norm(logits("hip:0") - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "kernel, words", [("gemm", "every kernel for"), ("matvec", "matvec computes wrongly")]
)
def test_nothing_is_saved_for_a_card_that_cant_be_made_right(machine, kernel, words):
    add_card(machine, "gfx1100", f":wrong={kernel}")
    assert words in machine.ruddle.error(*BRIEF, 2)
    assert not (machine.ruddle.home / "tuning").exists()


def test_runs_follow_the_file_until_it_is_stale_damaged_or_reset(machine, quantized_model):
    add_card(machine, "gfx1100", ":skip=read_probe")
    assert kernels_run(machine, quantized_model)[0] == {"matvec_few"}
    machine.ruddle(*BRIEF, 2)
    path = saved_file(machine)
    edited = re.sub("tokens-4 .*", "tokens-4 f16-128x128", path.read_text())
    for saved in (edited.encode(), edited.replace("\n", "\r\n").encode("utf-16")):
        path.write_bytes(saved)
        assert kernels_run(machine, quantized_model)[0] == {"gemm_2"}
    assert kernels_run(machine, quantized_model, "--gpu-operands", "f16")[0] == {"matvec_few"}

    for pattern, replacement, reason in [
        ("ruddle-tuning 1", "ruddle-tuning 2", "not of version 1"),
        ("kernels .*", "kernels 0", "other kernels"),
        ("matvec-blocks .*", "matvec-blocks 0", "matvec-blocks"),
        ("tokens-64 .*", "tokens-64 matvec-few", "tokens-64"),
        ("tokens-512 .*", "", "tokens-512"),
    ]:
        path.write_text(re.sub(pattern, replacement, edited))
        kernels, messages = kernels_run(machine, quantized_model)
        assert kernels == {"matvec_few"} and reason in messages and "ruddle tune" in messages

    machine.ruddle("tune", "--reset")
    assert not path.exists() and "warning" not in kernels_run(machine, quantized_model)[1]


def test_wrong_usage_and_a_missing_card_are_explained(machine):
    assert "no usable GPU" in machine.ruddle.error("tune")
    assert "one GPU at a time" in machine.ruddle.error("tune", "--device", "cpu", status=2)
    assert "5 is not one of 1, 2, 3, 4, 6" in machine.ruddle.error("tune", "--tokens", 5, status=2)
    assert "such as 1024" in machine.ruddle.error("tune", "--width", 1000, status=2)
