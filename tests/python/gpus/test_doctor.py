"""`ruddle doctor`, and the self-test at a card's first use."""

import json

import pytest


@pytest.fixture
def new_machine(machine):
    """One whose card has never been used."""
    machine.add_card(f"{machine.built('gfx1201')}:128M:name=AMD Radeon RX 9070")
    del machine.env["RUDDLE_SELF_TEST"]
    return machine


def break_card(machine, kernel):
    machine.env["HIPSIM_DEVICES"] += f":wrong={kernel}"


def test_the_report_shows_cards_runtime_choice_and_remedies(new_machine):
    new_machine.add_card("gfx1399:32G")
    text = new_machine.ruddle("doctor").stdout
    assert "ubuntu 22.04" in text and "libhipsim.so: HIP 6.3.42134 finds 2 devices (used)" in text
    assert "hip:0   AMD Radeon RX 9070 (gfx1201), 128.0 MiB" in text and "at 0000:03:00.0" in text
    assert "selected: the only usable GPU" in text
    assert "`ruddle build-kernels --target gfx1399`" in text.split("\nProblems\n")[1]
    assert [card["allocations"] for card in new_machine.report()["devices"]] == [0, 0]

    report = new_machine.doctor()
    assert "gfx1201" in report["targets"]
    fields = ("id", "target", "memory_bytes", "usable", "selected")
    assert [tuple(device[field] for field in fields) for device in report["devices"][:2]] == [
        ("hip:0", "gfx1201", 128 << 20, True, True),
        ("hip:1", "gfx1399", 32 << 30, False, False),
    ]
    assert [
        device["id"] for device in new_machine.doctor("--device", "cpu")["devices"] if device["selected"]
    ] == ["cpu"]


def test_wrong_usage_is_refused(machine):
    assert "--test" in machine.ruddle.error("doctor", "--level", "full", status=2)
    assert "slow" in machine.ruddle.error("doctor", "--test", "--level", "slow", status=2)
    assert "no GPU cuda:7" in machine.ruddle.error("doctor", "--test", "--device", "cuda:7")


def test_a_passed_test_reports_bandwidth_and_spares_the_self_test(new_machine, random_model):
    test = new_machine.doctor("--test", "--level", "quick")["test"]
    assert test["device"] == "hip:0" and test["passed"] == test["checks"] > 40 and test["failures"] == []
    assert test["bandwidth_gb_per_s"] > 0
    assert {"matvec", "read_probe"} <= {kernel["name"] for kernel in new_machine.report()["kernels"]}
    assert "testing" not in new_machine.answer(random_model).stderr


def test_a_failed_test_names_the_checks(new_machine):
    break_card(new_machine, "embed")
    result = new_machine.ruddle("doctor", "--test", "--level", "quick", status=1)
    assert "FAILED embed Q4_K" in result.stdout and "FAILED project" not in result.stdout
    assert "hip:0 failed the test" in result.stderr


def test_a_card_that_wont_open_still_gets_a_report(new_machine):
    env = {"HIPSIM_FAIL": "hipModuleLoadData=209"}
    report = json.loads(new_machine.ruddle("doctor", "--test", "--json", env=env, status=1).stdout)
    assert report["test"]["passed"] == 0 and "HIP error 209" in report["test"]["failures"][0]


def test_the_self_test_runs_once_for_a_card_and_driver(new_machine, random_model):
    new_machine.ruddle("plan", random_model)
    assert new_machine.gpus()["hip:0"]["self_test"] == "not run"
    assert "testing hip:0" in new_machine.answer(random_model).stderr
    assert "testing" not in new_machine.answer(random_model).stderr

    def state(**env):
        return new_machine.gpus(env=env)["hip:0"]["self_test"]

    assert state() == "passed"
    assert state(HIPSIM_VERSION="60443482") == state(HIPSIM_DEVICES="gfx1201:name=Another") == "not run"
    records = new_machine.ruddle.home / "self-tests.txt"
    text = records.read_text()
    for changed in (text.replace("version 1", "version 2"), text.replace("kernels ", "kernels 0"), "\0"):
        records.write_text(changed)
        assert state() == "not run"
    records.write_text(text)
    new_machine.write("proc/sys/kernel/osrelease", "6.14.0\n")
    assert state() == "not run"


def test_a_card_that_computes_wrongly_is_refused_until_it_passes(new_machine, random_model):
    healthy = new_machine.env["HIPSIM_DEVICES"]
    break_card(new_machine, "matvec")
    for _ in range(2):
        result = new_machine.answer(random_model, status=1)
        assert result.stdout == "" and "AMD Radeon RX 9070, gfx1201) failed its self-test" in result.stderr
    card = new_machine.gpus()["hip:0"]
    assert card["self_test"] == "failed" and not card["usable"]

    new_machine.answer(random_model, env={"HIPSIM_DEVICES": healthy})
    assert new_machine.gpus()["hip:0"]["self_test"] == "passed"


def test_a_home_that_cant_be_written_is_no_obstacle(new_machine, random_model):
    result = new_machine.answer(random_model, env={"RUDDLE_HOME": str(new_machine.write("a file") / "home")})
    assert "testing hip:0" in result.stderr and "warning" not in result.stderr and result.stdout.strip()
    assert new_machine.gpus(env={"RUDDLE_HOME": "", "HOME": "", "XDG_CACHE_HOME": ""})["hip:0"]["usable"]
