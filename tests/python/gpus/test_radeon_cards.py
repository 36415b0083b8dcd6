"""Which Radeon is chosen, how its memory is counted, and how it is driven."""

import json
import shutil
import subprocess
import time

import gguf
import numpy as np
import pytest
from radeon_machine import GIB
from random_llama import TEMPLATE, VOCABULARY_SIZE, add_vocabulary

MIB = 1 << 20


def write_hollow_llama(path, layers, width, feed_forward):
    """A model of F32 zeros that takes up no disk."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(width // 128)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer, TEMPLATE)
    block = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, feed_forward)}
    block |= dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (width, width))
    block |= dict.fromkeys(["ffn_gate", "ffn_up"], (feed_forward, width))
    shapes = {"token_embd": (VOCABULARY_SIZE, width), "output_norm": (width,)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    sizes = {name: 4 * int(np.prod(shape)) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype(np.float32), sizes[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(-(-path.stat().st_size // 32) * 32 + sum(sizes.values()))
    return path


def launched_targets(machine):
    return {kernel["target"] for kernel in machine.report()["kernels"]}


@pytest.mark.parametrize("integrated", [0, 1])
def test_a_discrete_card_comes_before_a_larger_integrated_one(machine, random_model, integrated):
    cards = [f"{machine.built('gfx1201')}:8G"]
    cards.insert(integrated, f"{machine.built('gfx1036', 'gfx1032')}:integrated:cus=2:64G")
    machine.set_ram(128, 120)
    for card in cards:
        machine.add_card(card, *((0.5, 64) if "integrated" in card else (8, 64)))
    chosen, other = f"hip:{1 - integrated}", f"hip:{integrated}"

    gpus = machine.gpus()
    assert gpus[chosen]["selected"] and gpus[other]["usable"] and not gpus[other]["selected"]
    assert gpus[other]["memory_bytes"] > gpus[chosen]["memory_bytes"]
    assert f"{chosen} is a discrete card" in gpus[other]["reason"]

    log = machine.answer(random_model).stderr
    assert f"on {chosen}" in log and f"not using {other}" in log and gpus[other]["reason"] in log
    untouched = machine.report()["devices"][integrated]
    assert (untouched["allocations"], untouched["streams"]) == (0, 0)


def test_an_apu_is_known_by_its_target_where_the_runtime_calls_it_discrete(machine):
    machine.add_card("gfx1036:discrete")
    assert machine.gpus()["hip:0"]["integrated"]


def test_an_unreachable_integrated_gpu_is_no_bother_beside_a_working_card(machine, random_model):
    machine.add_card(machine.built("gfx1201"))
    machine.add_card("gfx1036")
    machine.env["HIPSIM_DEVICES"] = "gfx1201"
    assert "warning" not in machine.answer(random_model).stderr
    assert "gfx1036" in machine.doctor()["problems"][0]


@pytest.mark.parametrize(
    "card", ["gfx1031", "gfx1032", "gfx1103", "gfx1152", "gfx90c:xnack-", "gfx90a:sramecc+:xnack+"]
)
def test_a_card_runs_its_own_kernels_whatever_its_name(machine, random_model, card):
    target = machine.built(card.split(":")[0])
    machine.add_card(card)
    result = machine.answer(random_model)
    assert f"hip:0 (AMD Radeon Graphics, {target})" in result.stderr
    assert launched_targets(machine) == {target}
    assert result.stdout == machine.answer(random_model, "--device", "reference").stdout


def test_an_unknown_card_is_told_what_is_built_and_how_to_build_more(machine, random_model):
    machine.add_card("gfx1399")
    error = machine.ruddle.error("run", random_model, "-p", "hi", "--device", "hip:0")
    assert "`ruddle build-kernels --target gfx1399`" in error
    assert all(target in error for target in machine.doctor()["targets"])
    log = machine.answer(random_model).stderr
    assert "build-kernels" in log and "runs on the CPU" in log


def test_kernels_that_report_another_family_are_refused(machine, random_model):
    machine.add_card(f"{machine.built('gfx1201')}:wrong=identify")
    assert "RDNA 4" in machine.ruddle.error("run", random_model, "-p", "hi")
    assert [kernel["name"] for kernel in machine.report()["kernels"]] == ["identify"]


@pytest.fixture
def mixed_machine(machine):
    machine.add_card(f"{machine.built('gfx1200', 'gfx1201')}:16G")
    machine.add_card(f"{machine.built('gfx1032')}:8G")
    return machine


@pytest.mark.parametrize("env", [{}, {"HSA_OVERRIDE_GFX_VERSION": "", "HSA_OVERRIDE_GFX_VERSION_2": ""}])
def test_without_an_override_each_card_gets_its_own_kernels(mixed_machine, random_model, env):
    for index, card in enumerate(mixed_machine.cards):
        assert "warning" not in mixed_machine.answer(random_model, "--device", f"hip:{index}", env=env).stderr
        assert launched_targets(mixed_machine) == {card.split(":")[0]}


@pytest.mark.parametrize("has_sysfs", [True, False])
@pytest.mark.parametrize(
    ("variable", "value", "victim", "other"),
    [("HSA_OVERRIDE_GFX_VERSION", "10.3.2", 0, 1), ("HSA_OVERRIDE_GFX_VERSION_2", "11.0.0", 1, 0)],
)
def test_an_override_across_generations_is_named_before_any_launch(
    mixed_machine, random_model, has_sysfs, variable, value, victim, other
):
    if not has_sysfs:
        shutil.rmtree(mixed_machine.root / "sys")
    mixed_machine.env[variable] = value
    log = mixed_machine.answer(random_model).stderr
    (warning,) = [line for line in log.splitlines() if line.startswith("warning: ")]
    own_target = mixed_machine.cards[victim].split(":")[0]
    assert f"hip:{victim}" in warning and f"{variable}={value} makes this {own_target}" in warning
    assert f"on hip:{other}" in log and mixed_machine.report()["devices"][victim]["allocations"] == 0
    assert variable in mixed_machine.ruddle.error(
        "run", random_model, "-p", "hi", "--device", f"hip:{victim}"
    )


def test_an_override_within_a_generation_is_obeyed(machine, random_model):
    machine.built("gfx1032")
    machine.add_card("gfx1031")
    assert "warning" not in machine.answer(random_model, env={"HSA_OVERRIDE_GFX_VERSION": "10.3.2"}).stderr
    assert launched_targets(machine) == {"gfx1032"}


def test_a_malformed_override_is_named(machine):
    machine.add_card("gfx1031")
    (problem,) = machine.doctor(env={"HSA_OVERRIDE_GFX_VERSION": "gfx1030"})["problems"]
    assert "HSA_OVERRIDE_GFX_VERSION=gfx1030 is not a version" in problem


@pytest.fixture
def three_cards(machine):
    """APUs, as their memory figures come from the system and so show which card was joined with which."""
    machine.set_ram(128, 128)
    for gtt_gib in (10, 20, 30):
        machine.add_card("gfx1151:64G", vram_gib=0.5, gtt_gib=gtt_gib)
    return machine


@pytest.mark.parametrize(
    "env",
    [
        {"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"},
        {"ROCR_VISIBLE_DEVICES": "GPU-a15ca1ab1e0ddba1"},
        {"HIP_VISIBLE_DEVICES": "1"},
    ],
)
def test_the_visibility_variables_pick_a_card_with_its_own_figures(three_cards, env):
    gpus = three_cards.gpus(env=env)
    assert [(id, gpu["pci_address"], gpu["memory_bytes"]) for id, gpu in gpus.items()] == [
        ("hip:0", "0000:04:00.0", 20 * GIB)
    ]
    assert not any("can't be reached" in problem for problem in three_cards.doctor(env=env)["problems"])


@pytest.mark.parametrize("has_sysfs", [True, False])
def test_visibility_variables_that_hide_every_card_are_both_named(three_cards, random_model, has_sysfs):
    if not has_sysfs:
        shutil.rmtree(three_cards.root / "sys")
    env = {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}
    error = three_cards.ruddle.error("run", random_model, "-p", "hi", "--device", "hip:0", env=env)
    assert error.count("ROCR_VISIBLE_DEVICES=1 and HIP_VISIBLE_DEVICES=1") == 1


@pytest.mark.parametrize(
    ("ram", "available", "vram", "gtt", "reported", "memory", "free"),
    [
        (124.92, 120, 0.5, 128, "62.47G:free=120G", 62.47, 62.47),
        (31, 28, 96, 15.5, "96G", 96, 96),  # The carve-out isn't part of the RAM.
        (31, 28, 96, 15.5, "111.5G", 96, 96),
        (64, 60, 0.5, 128, "128G", 64, 58),  # The GTT limit is more than the RAM.
        (124.92, 20, 0.5, 128, "62.47G:free=120G", 62.47, 18),  # The CPU holds most of the RAM.
        (124.92, 1, 0.5, 128, "62.47G:free=120G", 62.47, 0),
    ],
)
def test_an_apus_memory_is_counted_once(machine, tmp_path, ram, available, vram, gtt, reported, memory, free):
    machine.add_card(f"{machine.built('gfx1151', 'gfx1201')}:integrated:{reported}", vram, gtt)
    machine.set_ram(ram, available)
    card = machine.gpus()["hip:0"]
    assert card["memory_bytes"] == pytest.approx(memory * GIB, abs=MIB)
    assert card["shares_host_memory"] == (vram < gtt)

    model = write_hollow_llama(tmp_path / "40GiB.gguf", layers=40, width=4096, feed_forward=16384)
    if free < 40:
        budget = f"{free - 0.5} GiB" if free else "0 B"
        assert f"has a budget of {budget}" in machine.ruddle.error("plan", model, "-ngl", "all")
        return
    plan = json.loads(machine.ruddle("plan", model, "--json").stdout)
    (share,) = plan["devices"]
    assert set(plan["tensors"].values()) == {"hip:0"} and share["weights_bytes"] >= 40 * GIB
    assert share["budget_bytes"] == pytest.approx((free - 0.5) * GIB, abs=MIB)


@pytest.mark.parametrize("gib", [1, pytest.param(70, marks=pytest.mark.slow)])
def test_weights_are_uploaded_only_from_a_bounded_pinned_buffer(machine, tmp_path, gib):
    machine.add_card(f"{machine.built('gfx1201')}:96G:skip=repack")
    model = write_hollow_llama(tmp_path / "hollow.gguf", layers=gib, width=4096, feed_forward=16384)
    machine.ruddle("run", model, timeout=1800)  # A chat that ends before its first turn.
    report = machine.report()
    uploads = report["devices"][0]["uploads"]
    assert sum(upload["bytes"] * upload["count"] for upload in uploads) > gib * GIB
    assert all(upload["pinned"] and upload["bytes"] <= 8 * MIB for upload in uploads)
    assert report["peak_pinned_bytes"] <= 17 * MIB


def test_an_idle_chat_leaves_the_card_alone(machine, random_model):
    machine.add_card(machine.built("gfx1201"))

    def calls_after_idling(seconds):
        command = [machine.ruddle.binary, "run", random_model, "-n", "2", "--temp", "0"]
        with subprocess.Popen(
            command, env=machine.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as chat:
            chat.stdin.write(b"hi\n")
            chat.stdin.flush()
            assert chat.stdout.readline().strip()
            time.sleep(seconds)
            chat.communicate()
        (card,) = machine.report()["devices"]
        assert card["streams"] == 1
        return card["calls"]

    calls = calls_after_idling(0)
    assert not any("Query" in name for name in calls)
    assert calls_after_idling(1.5) == calls


def test_one_hardware_queue_is_asked_for_unless_the_user_chose(machine):
    machine.add_card("gfx1201")
    # A runtime that tells, in its version, what it was started with.
    body = "(int* version) { *version = 60300000 + *getenv(\"GPU_MAX_HW_QUEUES\") - '0'; return 0; }"
    machine.install_runtime("opt/rocm/lib/libamdhip64.so", hipRuntimeGetVersion=body)
    assert machine.gpus()["hip:0"]["driver"].startswith("HIP 6.3.1 ")
    assert machine.gpus(env={"GPU_MAX_HW_QUEUES": "4"})["hip:0"]["driver"].startswith("HIP 6.3.4 ")


@pytest.mark.parametrize("tokens", [15, 16, 17, 3 * 16 + 7])
def test_prompts_around_a_micro_batch_survive_a_card_that_runs_late(machine, random_model, tmp_path, tokens):
    """hipsim runs queued work only when it is waited for, so an input that was reused early is wrong."""
    machine.add_card(f"{machine.built('gfx1151', 'gfx1201')}:integrated")
    prompt = "".join(np.random.default_rng(tokens).choice(list("abcdefgh"), tokens - 1))
    saved = tmp_path / "logits.npy"

    def results(device):
        flags = ["--device", device, "-ub", 16]
        text = machine.write("prompt.txt", prompt)
        machine.ruddle("perplexity", random_model, "-f", text, "--save-logits", saved, "--last", 1, *flags)
        answer = machine.ruddle("run", random_model, "--raw", "-p", prompt, "-n", 6, "--temp", 0, *flags)
        return np.load(saved), answer.stdout

    (expected, expected_text), (actual, text) = results("reference"), results("hip:0")
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
    assert text == expected_text
