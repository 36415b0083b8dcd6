import random
import re
import string
import subprocess

import numpy as np
import pytest
from random_llama import VOCABULARY_SIZE, token_of, write_random_llama

BOS = 1
TEXT = "".join(random.Random(0).choices(string.ascii_lowercase, k=300))
IDS = [BOS, *map(token_of, TEXT)]


@pytest.fixture
def text_file(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT + "\n")
    return tmp_path / "text.txt"


@pytest.fixture
def logits_of(ruddle, random_model, tmp_path):
    def evaluate(ids, *flags, model=random_model):
        (tmp_path / "ids").write_text(str(ids))
        ruddle("perplexity", model, "--ids", tmp_path / "ids", "--save-logits", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return evaluate


def figure(label, output):
    return float(re.search(re.escape(label) + r"\s*[:=]\s*(-?[\d.]+)", output)[1])


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def test_saved_logits_do_not_depend_on_how_the_text_is_cut(logits_of):
    whole = logits_of(IDS, "--device", "reference")
    assert (whole.shape, whole.dtype) == ((len(IDS), VOCABULARY_SIZE), np.float32)
    for flags in ([], ["-ub", 1], ["-ub", 7], ["--prefill", 290, "--last", 20], ["--last", 1]):
        logits = logits_of(IDS, "--device", "cpu", *flags)
        assert len(logits) == (flags[-1] if "--last" in flags else len(IDS))
        np.testing.assert_allclose(logits, whole[-len(logits) :], atol=0.02)


def test_a_text_is_the_same_as_its_ids(ruddle, random_model, text_file, tmp_path, logits_of):
    ruddle("perplexity", random_model, "-f", text_file, "--save-logits", tmp_path / "text.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "text.npy"), logits_of(IDS))


def test_scores_the_second_half_of_each_chunk(ruddle, random_model, text_file, logits_of):
    surprises = []
    for start in (0, 51):
        chunk = [BOS, *IDS[start + 1 : start + 51]]
        surprises += list(-log_softmax(logits_of(chunk))[range(25, 50), chunk[26:]])
    output = ruddle("perplexity", random_model, "-f", text_file, "-c", 51, "--chunks", 2).stdout
    assert figure("PPL", output.splitlines()[-1]) == pytest.approx(np.exp(np.mean(surprises)), rel=1e-3)


def test_divergence_from_another_model(ruddle, random_model, text_file, tmp_path, logits_of):
    other = write_random_llama(tmp_path / "other.gguf", seed=1)
    base = ["--kl-divergence-base", tmp_path / "base.kld"]
    ruddle("perplexity", random_model, "-f", text_file, "-c", 200, *base)
    assert (
        abs(figure("Mean    KLD", ruddle("perplexity", random_model, *base, "--kl-divergence").stdout)) < 1e-4
    )

    p, q = (log_softmax(logits_of(IDS[:200], model=model)[100:199]) for model in (random_model, other))
    output = ruddle("perplexity", other, *base, "--kl-divergence").stdout
    assert figure("Mean    KLD", output) == pytest.approx((np.exp(p) * (p - q)).sum(axis=1).mean(), rel=1e-3)


def test_each_tool_reads_the_other_s_file(ruddle, llama_cpp, random_model, text_file, tmp_path):
    def theirs(*args):
        command = [llama_cpp / "llama-perplexity", "-t", 1, "-c", 128, "-b", 128, *args]
        result = subprocess.run(list(map(str, command)), capture_output=True, check=True, errors="replace")
        return result.stdout + result.stderr

    def ours(*args):
        return ruddle("perplexity", "-c", 128, *args).stdout

    other = write_random_llama(tmp_path / "other.gguf", seed=1)
    reports = []
    for writer, reader in ((theirs, ours), (ours, theirs)):
        base = ["--kl-divergence-base", tmp_path / f"{writer.__name__}.kld"]
        written = writer("-m", random_model, "-f", text_file, *base)
        reports.append(written + reader("-m", other, *base, "--kl-divergence"))
    assert (tmp_path / "ours.kld").stat().st_size == (tmp_path / "theirs.kld").stat().st_size
    for label in ("Final estimate: PPL", "Mean PPL(Q)", "Mean PPL(base)", "Mean    KLD", "Median  KLD"):
        assert figure(label, reports[0]) == pytest.approx(figure(label, reports[1]), rel=5e-3), label


def test_bad_input_is_refused_and_loses_nothing(ruddle, random_model, text_file, tmp_path):
    def error(*flags, **options):
        return ruddle.error("perplexity", random_model, *flags, **options)

    assert "-f TEXT" in error(status=2)
    assert "301 tokens" in error("-f", text_file)
    assert "absent.txt" in error("-f", tmp_path / "absent.txt")

    kept = tmp_path / "kept.npy"
    kept.write_text("earlier results")
    for ids, named in (("1, two", "'two'"), ("1 9999", "9999"), ("[]", "no tokens")):
        (tmp_path / "ids").write_text(ids)
        assert named in error("--ids", tmp_path / "ids", "--save-logits", kept)
    assert kept.read_text() == "earlier results"

    base = tmp_path / "base.kld"
    ruddle("perplexity", random_model, "-f", text_file, "-c", 64, "--kl-divergence-base", base)
    assert "-c 64" in error("--kl-divergence-base", base, "--kl-divergence", "-c", 32)
    base.write_bytes(base.read_bytes()[:-1])
    assert "cut short" in error("--kl-divergence-base", base, "--kl-divergence")
    assert "not a file of logits" in error("--kl-divergence-base", text_file, "--kl-divergence")
