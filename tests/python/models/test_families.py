"""The families with windows, recurrent layers or ropes of their own, against transformers and llama.cpp."""

import re

import pytest
from gpu_targets import simulating
from outside_tools import reported_divergence, run_tool
from tiny_families import MODELS, MODELS_BEYOND_LLAMA_CPP, POSITIONS, TOLERANCE, TURBO3, build_gguf
from tiny_mixtures import ids_clear_of_ties
from tiny_models import TEXT, random_ids, relative_error, ruddle_logits, transformers_logits, typical_error


@pytest.fixture(scope="module")
def built(session_ruddle, tmp_path_factory):
    """Gives a model and its file, which tests share."""
    models = {}

    def get(name):
        if name not in models:
            # Not by its name, as llama.cpp expects certain tokens of a model called phi3.
            models[name] = build_gguf(session_ruddle, name, tmp_path_factory.mktemp("tiny"))
        return models[name]

    return get


@pytest.mark.parametrize("name", [*MODELS, *MODELS_BEYOND_LLAMA_CPP])
@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_logits_match_transformers(ruddle, built, name, device):
    model, path = built(name)
    ids = ids_clear_of_ties(model)
    expected = transformers_logits(model, ids)
    for steps in (["-ub", 512], ["-ub", 37, "--prefill", 120]):
        actual = ruddle_logits(ruddle, path, ids, *steps, "-t", 1, device=device)
        assert relative_error(actual, expected) < TOLERANCE, steps


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_agrees_on_the_converted_file(ruddle, llama_cpp, built, tmp_path, name):
    path, text = built(name)[1], tmp_path / "text"
    text.write_text(TEXT[:3000])
    flags = ["-m", path, "--kl-divergence-base", tmp_path / "base"]
    run_tool(llama_cpp / "llama-perplexity", *flags, "-f", text, "-c", 256, "-b", 256, "--chunks", 1, "-t", 1)
    report = ruddle("perplexity", *flags, "--kl-divergence", "--device", "cpu", "-t", 1).stdout
    # Real text can't be kept clear of ties, so in a mixture a few tokens may take another expert.
    assert float(re.search(r"Median\s+KLD:\s+(\S+)", report)[1]) < 1e-5, report
    is_mixture = any("experts" in key for key in built(name)[0].state_dict())
    assert reported_divergence(report) < (2e-3 if is_mixture else 1e-4), report


@pytest.mark.parametrize("name", MODELS)
def test_a_compressed_cache_matches_the_reference(ruddle, built, name):
    (model, path), ids = built(name), random_ids(POSITIONS)
    expected = ruddle_logits(ruddle, path, ids, *TURBO3)
    assert typical_error(ruddle_logits(ruddle, path, ids, *TURBO3, device="cpu"), expected) < TOLERANCE
    # q8_0 has the same rotation, and little enough noise to show that both are near the truth.
    exact = transformers_logits(model, ids)
    fine = ruddle_logits(ruddle, path, ids, "-ct", "q8_0", "--no-f16-window", "-t", 1, device="cpu")
    assert typical_error(fine, exact) < min(0.05, typical_error(expected, exact) / 4)


def check_on_gpu(ruddle, model, path, device, positions, steps):
    ruddle.env["RUDDLE_SELF_TEST"] = "off"
    ids = ids_clear_of_ties(model, positions)
    actual = ruddle_logits(ruddle, path, ids, *steps, device=device)
    error = relative_error(actual, transformers_logits(model, ids))
    print(f"worst relative error: {error:.5f}")
    assert error < 2 * TOLERANCE  # Every operand is f16 too.
    compressed = ruddle_logits(ruddle, path, ids, *steps, *TURBO3, device=device)
    expected = ruddle_logits(ruddle, path, ids, *TURBO3)
    # Rounding to f16 flips some codes, but that is little beside the compression's own noise.
    assert typical_error(compressed, expected) < typical_error(expected, actual) / 2


@pytest.mark.parametrize("name", MODELS)
def test_a_simulated_gpu_matches_transformers_and_the_reference(ruddle, shipped, built, name):
    # The families take turns at the two wave sizes, as the harness checks each op at both.
    target = ("gfx1201", "gfx942")[list(MODELS).index(name) % 2]
    shipped(target)
    ruddle.env |= simulating(ruddle, target)
    check_on_gpu(ruddle, *built(name), "hip:0", 72, ["-ub", 40, "--prefill", 68])


@pytest.mark.parametrize("name", MODELS)
def test_a_real_gpu_matches_transformers_and_the_reference(ruddle, real_card, built, name):
    check_on_gpu(ruddle, *built(name), real_card, POSITIONS, ["-ub", 100, "--prefill", 130])
