"""How ruddle.exe finds the driver's HIP runtime. The DLLs are bridges to hipsim."""

import json
import shutil

import pytest

NAMES = ["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]


@pytest.fixture
def install(exe, wine, windows_build, ruddle_binary):
    """Puts stand-ins into System32, under the driver's names from the newest."""
    exe.env |= {
        "LD_PRELOAD": str(ruddle_binary.with_name("libhipsim_wine.so")),
        "HIPSIM_DEVICES": "gfx1031:12G",
    }

    def copy(*stand_ins):
        for name, stand_in in zip(NAMES, stand_ins, strict=True):
            if stand_in:
                shutil.copy(windows_build / f"{stand_in}.dll", wine.system / name)

    yield copy
    for name in NAMES:
        (wine.system / name).unlink(missing_ok=True)


def doctor(exe):
    report = json.loads(exe("doctor", "--json", status=None).stdout)
    return report, [device["id"] for device in report["devices"]]


def test_a_tiny_model_runs_on_a_simulated_gfx1031(ruddle, exe, install, shipped, random_model):
    shipped("gfx1031")
    install("hipsim", None, None)
    question = ["run", random_model, "-p", "Hi", "--temp", 0, "-n", 8, "-c", 256]
    result = exe(*question, env={"RUDDLE_SELF_TEST": "off"})
    assert "on hip:0" in result.stderr and "gfx1031" in result.stderr
    assert result.stdout == ruddle(*question, "--device", "reference").stdout


def test_a_tuning_is_saved_and_followed(exe, install, shipped, random_model):
    shipped("gfx1031")
    install("hipsim", None, None)
    assert "| 2 |" in exe("tune", "--width", 256, "--tokens", 2).stdout
    result = exe("run", random_model, "-p", "Hi", "-n", 1, "-c", 256, "-v", env={"RUDDLE_SELF_TEST": "off"})
    assert "hip:0 follows" in result.stderr


def test_broken_runtimes_give_way_to_one_that_works(exe, install):
    install("hipsim_needs_another", "hipsim_no_device", "hipsim")
    report, devices = doctor(exe)
    lacking, blind, working = report["runtimes"]
    assert [entry["path"].lower() for entry in report["runtimes"]] == [
        rf"c:\windows\system32\{name}" for name in NAMES
    ]
    assert "a library that it needs is missing" in lacking["outcome"] and not lacking["used"]
    assert "finds no device" in blind["outcome"] and not blind["used"]
    assert "finds 1 device" in working["outcome"] and working["used"] and "hip:0" in devices


def test_with_only_a_broken_runtime_the_cpu_runs_after_the_remedy(exe, install, random_model):
    install(None, "hipsim_needs_another", None)
    log = exe("run", random_model, "-p", "Hi", "-n", 1).stderr
    assert "Adrenalin" in log and "amdhip64_6.dll" in log and " on cpu " in log


def test_no_library_comes_from_the_current_folder_the_programs_or_the_path(
    exe, install, wine, windows_build, tmp_path, monkeypatch
):
    for name in NAMES:
        shutil.copy(windows_build / "hipsim.dll", tmp_path / name)
    shutil.copy(windows_build / "libhipsim_absent.dll", tmp_path)
    exe.binary = wine.launcher(tmp_path / shutil.copy(windows_build / "ruddle.exe", tmp_path), tmp_path)
    exe.env["WINEPATH"] = wine.path(tmp_path)
    monkeypatch.chdir(tmp_path)
    install("hipsim_needs_another", None, None)
    report, devices = doctor(exe)
    assert "hip:0" not in devices and not any(entry["used"] for entry in report["runtimes"])
    named = exe("doctor", "--json", status=None, env={"RUDDLE_HIP_LIBRARY": wine.path(tmp_path / NAMES[0])})
    assert json.loads(named.stdout)["runtimes"][0]["used"]
