"""Finding the HIP runtime, and saying what is wrong when a Radeon can't be reached."""

import ctypes.util
from pathlib import Path

import pytest

OLD = {"hipRuntimeGetVersion": "(int* version) { *version = 50422804; return 0; }"}
BLIND = {"hipInit": "(unsigned) { return 100; }"}
SEES_ONE = {"hipGetDeviceCount": "(int* count) { *count = 1; return 0; }"}
CRASHING = {"hipInit": "(unsigned) { __builtin_abort(); }"}


def outcomes(machine, **options):
    prefix = f"{machine.root}/"
    attempts = machine.doctor(**options)["runtimes"]
    return [
        (attempt["path"].removeprefix(prefix), attempt["outcome"], attempt["used"]) for attempt in attempts
    ]


def only_problem(machine, **options):
    (problem,) = machine.doctor(**options)["problems"]
    return problem


def test_a_runtime_that_fails_gives_way_to_the_next(machine):
    machine.add_card("gfx1201")
    machine.install_runtime("my rocm/lib/libamdhip64.so.5", **OLD)
    machine.write("opt/rocm/lib/libamdhip64.so", "not a library")
    machine.install_runtime("opt/rocm-6.10.0/lib/libamdhip64.so.6", **CRASHING)
    machine.install_runtime("opt/rocm-6.9.0/lib/libamdhip64.so.6", **BLIND)
    (machine.root / "opt/rocm-6.9.0/lib/libamdhip64.so.6.9").symlink_to("libamdhip64.so.6")
    machine.install_runtime("opt/dtk/hip/lib/libgalaxyhip.so.5")
    machine.install_runtime("opt/dtk-25.04/lib/libgalaxyhip.so.5")
    machine.env["ROCM_PATH"] = str(machine.root / "my rocm")
    assert outcomes(machine) == [
        ("my rocm/lib/libamdhip64.so.5", "HIP 5.4.22804 is older than 5.7", False),
        ("opt/rocm/lib/libamdhip64.so", "file too short", False),
        ("opt/rocm-6.10.0/lib/libamdhip64.so.6", "it crashed (Aborted)", False),
        ("opt/rocm-6.9.0/lib/libamdhip64.so.6", "HIP 6.3.42134 finds no device", False),
        ("opt/dtk/hip/lib/libgalaxyhip.so.5", "HIP 6.3.42134 finds 1 device", True),
    ]
    assert machine.gpus()["hip:0"]["target"] == "gfx1201"


def test_a_runtime_that_knows_only_some_cards_is_the_last_resort(machine):
    machine.add_card("gfx1036")
    machine.add_card("gfx1201")
    machine.install_runtime("opt/rocm/lib/libamdhip64.so", **SEES_ONE)
    assert list(machine.gpus()) == ["hip:0"]
    problem = machine.doctor()["problems"][0]
    assert "0000:04:00.0 (gfx1201)" in problem and "HIP 6.4 or later" in problem

    machine.install_runtime("opt/rocm-7.0.0/lib/libamdhip64.so")
    assert sorted(machine.gpus()) == ["hip:0", "hip:1"]


def test_the_systems_library_path_is_searched(machine):
    if list(Path("/opt").glob("rocm*")) or list(Path("/opt").glob("dtk*")):
        pytest.skip("this machine's own runtime comes first")
    machine.add_card("gfx1201")
    machine.install_runtime("libraries/libamdhip64.so.7")
    del machine.env["RUDDLE_SYSTEM_ROOT"]
    assert [path for path, _, used in outcomes(machine) if used] == ["libamdhip64.so.7"]


def test_a_named_library_is_obeyed_or_refused(machine, random_model):
    machine.add_card("gfx1201")
    machine.install_runtime("opt/rocm/lib/libamdhip64.so")
    machine.env["RUDDLE_HIP_LIBRARY"] = str(machine.root / "absent.so")
    error = machine.ruddle.error("run", random_model, "-p", "hi", "--device", "hip:0")
    assert "RUDDLE_HIP_LIBRARY" in error and "absent.so" in error and "No such file" in error


def test_hip_5_describes_its_cards_in_the_old_layout(machine):
    machine.add_card("gfx906:sramecc+:xnack-:32G:name=Radeon VII")
    library = machine.root / "libamdhip64.so.5"
    library.write_bytes(machine.hipsim.read_bytes().replace(b"PropertiesR0600", b"PropertiesRxxxx"))
    card = machine.gpus(env={"RUDDLE_HIP_LIBRARY": str(library), "HIPSIM_VERSION": "50731921"})["hip:0"]
    assert (card["name"], card["target"], card["memory_bytes"]) == ("Radeon VII", "gfx906", 32 << 30)
    assert card["driver"].startswith("HIP 5.7.31921")
    assert "hipGetDeviceProperties" in machine.report()["devices"][0]["calls"]

    assert machine.gpus()["hip:0"]["target"] == "gfx906"
    assert "hipGetDeviceProperties" not in machine.report()["devices"][0]["calls"]


def test_a_real_runtime_without_a_card_leaves_the_cpu(machine, random_model):
    library = ctypes.util.find_library("amdhip64")
    if not library or Path("/dev/kfd").exists() or Path("/dev/dxg").exists():
        pytest.skip("needs libamdhip64 and no AMD card")
    machine.env["RUDDLE_HIP_LIBRARY"] = library
    ((_, outcome, used),) = outcomes(machine)
    assert not used and outcome.endswith(("finds no device", "is older than 5.7"))
    assert "runs on the CPU" in machine.answer(random_model).stderr


def test_a_machine_without_a_radeon_hears_nothing_of_hip(machine, random_model):
    machine.add_pci_device(3, "snd_hda_intel", pci_class="0x040300")
    del machine.env["RUDDLE_HIP_LIBRARY"]
    report = machine.doctor()
    assert report["problems"] == []
    assert [(d["id"], d["selected"], d["reason"]) for d in report["devices"]] == [
        ("cpu", True, "no GPU was found")
    ]
    assert "warning" not in machine.answer(random_model).stderr


@pytest.mark.parametrize(
    ("distribution", "target", "command"),
    [
        (("debian", "12"), "gfx1031", "apt install rocm-hip-runtime"),
        (("debian", "13"), "gfx1031", "apt install libamdhip64-5"),
        (("ubuntu", "24.04", "debian"), "gfx1100", "apt install libamdhip64-5"),
        (("ubuntu", "24.04", "debian"), "gfx1201", "apt install rocm-hip-runtime"),
        (("ubuntu", "26.04", "debian"), "gfx1151", "apt install libamdhip64-7"),
        (("linuxmint", "22", "ubuntu debian"), "gfx1100", "apt install rocm-hip-runtime"),
        (("fedora", "42"), "gfx1201", "dnf install rocm-hip`"),
        (("rocky", "9.5", "rhel centos fedora"), "gfx90a", "dnf install rocm-hip-runtime"),
        (("cachyos", "", "arch"), "gfx1201", "pacman -S hip-runtime-amd"),
        (("homemade", "1"), "gfx1201", "libamdhip64.so"),
    ],
)
def test_a_radeon_without_a_runtime_gets_its_distributions_remedy(
    machine, random_model, distribution, target, command
):
    machine.add_card(target)
    machine.set_distribution(*distribution)
    del machine.env["RUDDLE_HIP_LIBRARY"]
    problem = only_problem(machine)
    assert target in problem and "no HIP runtime is installed" in problem and command in problem
    log = machine.answer(random_model).stderr
    assert f"warning: {problem}" in log and "runs on the CPU" in log


def test_a_runtime_that_is_too_old_is_named(machine):
    machine.add_card("gfx1031")
    library = machine.install_runtime("opt/rocm/lib/libamdhip64.so.5", **OLD)
    assert f"{library}: HIP 5.4.22804 is older than 5.7" in only_problem(machine)


@pytest.mark.parametrize(
    ("file", "fault", "words"),
    [
        ("dev/kfd", "absent", ["/dev/kfd is missing", "--device /dev/kfd"]),
        ("dev/kfd", "closed", ["may not open /dev/kfd", "usermod -aG render"]),
        ("dev/dri/renderD128", "absent", ["/dev/dri/renderD128 is missing", "--device /dev/dri/renderD128"]),
        ("dev/dri/renderD128", "closed", ["may not open /dev/dri/renderD128", "--group-add"]),
    ],
)
def test_a_device_file_that_cant_be_opened_is_named(machine, random_model, file, fault, words):
    machine.add_card("gfx1201")
    machine.env["HIPSIM_DEVICES"] = "none"
    if fault == "absent":
        (machine.root / file).unlink()
    else:
        (machine.root / file).chmod(0)
        machine.drop_privileges()
    problem = only_problem(machine)
    assert all(word in problem for word in words), problem
    assert problem in machine.ruddle.error("run", random_model, "-p", "hi", "--device", "hip:0")
    assert problem in machine.ruddle.error("doctor", "--device", "hip:0")
    assert problem in machine.answer(random_model, "-ngl", 99, status=1).stderr


@pytest.mark.parametrize(
    ("driver", "words"),
    [("", "no kernel driver"), ("vfio-pci", "vfio-pci driver"), ("radeon", "older than Vega")],
)
def test_a_card_that_amdgpu_doesnt_drive_is_named(machine, driver, words):
    machine.add_pci_device(9, driver)
    problem = only_problem(machine)
    assert "0000:09:00.0" in problem and words in problem
