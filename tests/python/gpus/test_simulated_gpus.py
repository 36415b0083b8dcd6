"""Runs the shipped AMD machine code under hipsim, against the reference backend."""

import json

import attention_counts
import decode_counts
import numpy as np
import prefill_counts
import pytest
from gpu_targets import OBJECT_OF, OBJECTS, assert_harness_passes, simulating
from random_llama import VOCABULARY_SIZE
from random_model import MODELS, LlamaLike, write_random_model

# One for each way of multiplying tiles, at both wave sizes.
MAIN_TARGETS = ["gfx1031", "gfx1100", "gfx1201", "gfx906", "gfx942"]
OTHER_OBJECTS = [target for target in OBJECTS if target not in map(OBJECT_OF.get, MAIN_TARGETS)]


@pytest.mark.parametrize("target", MAIN_TARGETS)
def test_every_op_matches_the_reference(ruddle, shipped, target):
    shipped(target)
    assert_harness_passes(ruddle, "--level", "standard", env=simulating(ruddle, target))


@pytest.mark.parametrize("target", OTHER_OBJECTS)
def test_every_other_object_passes_the_quick_checks(ruddle, shipped, target):
    shipped(target)
    assert_harness_passes(ruddle, "--level", "quick", env=simulating(ruddle, target))
    # The quick level has too few tokens to reach every prefill kernel.
    for words in ("project 135x256", "attention size=128 window rows=64@"):
        assert_harness_passes(ruddle, "--filter", words, env=simulating(ruddle, target))


@pytest.mark.parametrize("target", [*MAIN_TARGETS, *OTHER_OBJECTS])
def test_a_models_prefill_and_decode_match_the_reference(ruddle, shipped, quantized_model, tmp_path, target):
    shipped(target)
    ids, saved = tmp_path / "ids.txt", tmp_path / "logits.npy"
    ids.write_text(json.dumps(np.random.default_rng(0).integers(0, VOCABULARY_SIZE, 116).tolist()))

    def logits(device):
        # A step for the wide kernels, one for the narrow kernels, and six of decode.
        flags = ["--ids", ids, "--save-logits", saved, "-ub", 100, "--prefill", 110, "--device", device]
        ruddle("perplexity", quantized_model, *flags, env=simulating(ruddle, target))
        return np.load(saved)

    expected, actual = logits("reference"), logits("hip:0")
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"worst relative error: {errors.max():.4f}")
    # Activations are rounded to 8 bits, about 0.6%, ahead of each of nine projections in a row.
    assert errors.shape == (116,) and errors.max() < 0.05


@pytest.mark.parametrize("projection", decode_counts.PROJECTIONS)
@pytest.mark.parametrize("target", decode_counts.REGISTER_FILES)
def test_decode_stays_within_its_instruction_budget(ruddle_binary, shipped, target, projection):
    shipped(target)
    counts = decode_counts.count(ruddle_binary.parent, target, projection)
    assert counts.vector_instructions <= 0.10 * counts.weight_bytes
    assert counts.weight_bytes <= counts.distinct_bytes <= 1.01 * counts.weight_bytes
    assert counts.loads_in_flight >= 4
    assert counts.waves_per_simd >= 8


@pytest.mark.parametrize("projection", ["attn_out Q4_K", "format Q6_K"])
@pytest.mark.parametrize("target", decode_counts.REGISTER_FILES)
def test_decode_loads_each_weight_byte_once_and_16_at_a_time(ruddle_binary, shipped, target, projection):
    shipped(target)
    # So small a card runs so few blocks that their copies of the input hardly count.
    counts = decode_counts.count(ruddle_binary.parent, f"{target}:cus=2", projection)
    assert counts.weight_bytes <= counts.loaded_bytes <= 1.02 * counts.weight_bytes
    assert counts.bytes_by_16 >= 0.99 * counts.weight_bytes


@pytest.mark.parametrize("target", prefill_counts.TARGETS)
def test_prefill_stays_within_its_instruction_budget(ruddle_binary, shipped, target):
    shipped(target)
    counts = prefill_counts.count_all(ruddle_binary.parent, target)
    for name in ("Q4_K", "Q4_K_M"):
        if target == "gfx1031":
            assert counts[name].share_of_products >= 0.6
        else:
            assert counts[name].others_per_product <= 4
        assert counts[name].bank_conflicts == 0


@pytest.mark.parametrize("depth, launches", [(0, 6), (1024, 7)])
def test_a_dense_layer_decodes_in_few_launches(machine, tmp_path, monkeypatch, depth, launches):
    machine.add_card(machine.built("gfx1100", "gfx1201") + ":skip=read_probe")
    monkeypatch.setitem(
        MODELS, "small", LlamaLike("qwen2", 2, 256, heads=2, kv_heads=1, hidden=256, vocabulary=512)
    )

    def count(layers, tokens):
        model = write_random_model("small", tmp_path / "model.gguf", layers=layers)
        machine.ruddle("bench", model, "-p", 0, "-n", tokens, "-d", depth, "-r", 1, "--no-warmup")
        return sum(kernel["launches"] for kernel in machine.report()["kernels"])

    assert (count(2, 2) - count(2, 1)) - (count(1, 2) - count(1, 1)) == launches


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_turbo3_attention_counts_for_less_time_than_f16(ruddle_binary, shipped, target):
    shipped(target)
    f16, turbo3 = (attention_counts.count(ruddle_binary.parent, target, kind) for kind in ("f16", "turbo3"))
    assert turbo3.serial_time() < f16.time()
    assert turbo3.bytes_read <= 0.22 * f16.bytes_read


@pytest.mark.slow
def test_trained_weights_give_the_cpus_first_tokens(ruddle, shipped, smollm_folder, tmp_path):
    shipped("gfx1201")
    model = tmp_path / "q8_0.gguf"
    ruddle("convert", smollm_folder, "-o", model, "--type", "q8_0")

    def answer(device):
        # One sentence. Whether to go on after it is a tie, within 0.1 in the reference's logits.
        flags = ["-p", "What is the capital of France?", "-n", 7, "--temp", 0, "-c", 256, "--device", device]
        return ruddle("run", model, *flags, env=simulating(ruddle, "gfx1201"), timeout=3600).stdout

    on_cpu = answer("cpu")
    assert "Paris" in on_cpu
    assert answer("hip:0") == on_cpu
