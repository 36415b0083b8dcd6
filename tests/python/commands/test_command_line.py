"""What all commands share: exit statuses, flags and errors."""

import re

import pytest
from random_llama import write_random_llama

LOADING_COMMANDS = ["run", "bench", "plan"]


def test_version_and_help(ruddle):
    assert re.fullmatch(r"ruddle \d+\.\d+\.\d+\n", ruddle("--version").stdout)
    assert "perplexity" in ruddle("--help").stdout
    assert "Usage" in ruddle(status=2).stderr
    assert "-ngl" in ruddle("run", "--help").stdout
    assert "frobnicate" in ruddle.error("frobnicate", status=2)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--no-such-flag"], "--no-such-flag"),
        (["-fit", "on"], "-fit"),
        (["-n"], "--n-predict"),
        (["-n", "ten"], "'ten'"),
        (["-c", "99999999999"], "99999999999"),
        (["-ub", "0"], "--ubatch-size"),
        (["--device", "tpu"], "cuda:N"),
        (["--device", "hip:0,hip:0"], "comes twice"),
        (["-ts", "0,0"], "all the shares are 0"),
        (["-ctk", "q5_1"], "turbo3"),
        (["-fa", "off"], "flash attention"),
        (["--vram", "lots"], "24G"),
        (["--temp", "-1"], "temperature"),
        (["--top-p", "nan"], "top-p"),
        (["--logit-bias", "7"], "15043"),
        (["--raw", "-sys", "Be brief."], "--raw"),
        (["another.gguf"], "another.gguf"),
    ],
)
def test_wrong_usage_is_named(ruddle, random_model, flags, named):
    assert named in ruddle.error("run", "-m", random_model, *flags, status=2)


def test_a_model_is_required(ruddle):
    assert "no model" in ruddle.error("run", status=2)


def test_takes_llama_cpp_spellings(ruddle, random_model):
    flags = (
        "-ngl 99 -dev none -c 256 -t 1 -b 64 -ub 32 -fa -ctk f16 -ctv auto --no-mmap --mlock -no-cnv -fa on"
    )
    assert len(ruddle("run", "-m", random_model, *flags.split(), "--temp", 0, "-p", "a", "-n", 3).stdout) == 4


@pytest.mark.parametrize("prompt", ["-ngl", "- a list item", "[a,b]", "--help", "{}", "é 猫"])
def test_a_value_stays_text_whatever_it_looks_like(ruddle, random_model, tmp_path, prompt):
    (tmp_path / "prompt").write_text(prompt)
    run = ["run", random_model, "--temp", 0, "-n", 8]
    assert ruddle(*run, "-p", prompt).stdout == ruddle(*run, "-f", tmp_path / "prompt").stdout


@pytest.mark.parametrize("command", LOADING_COMMANDS)
def test_a_bad_file_is_a_one_line_error(ruddle, random_model, tmp_path, command):
    whole = random_model.read_bytes()
    for name, contents in {
        "cut": whole[:-1],
        "empty": b"",
        "text": b"hello, world\n" * 9,
        "absent": None,
    }.items():
        path = tmp_path / f"{name}.gguf"
        if contents is not None:
            path.write_bytes(contents)
        assert path.name in ruddle.error(command, path)


@pytest.mark.parametrize("command", LOADING_COMMANDS)
def test_a_device_that_cannot_be_had_is_refused(ruddle, random_model, command):
    assert "cuda:99" in ruddle.error(command, random_model, "--device", "cuda:99")
    assert "-ngl 0" in ruddle.error(command, random_model, "--device", "hip:0", "-ngl", 0)


def test_broken_logits_are_an_error_never_a_token(ruddle, tmp_path):
    result = ruddle("run", write_random_llama(tmp_path / "nan.gguf", broken=True), "-p", "Hi", status=1)
    assert result.stdout == ""
    assert "NaN" in result.stderr
