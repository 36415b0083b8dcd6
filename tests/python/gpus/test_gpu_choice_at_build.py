"""Which targets RUDDLE_GPU builds, on machines that are folders."""

import os
import shutil
import subprocess

import pytest
from checkout import ROOT
from gpu_targets import OBJECT_OF

ALL_AMD = list(OBJECT_OF)


class Machine:
    def __init__(self, folder):
        self.root = folder / "the root"
        self.script = folder / "script.cmake"
        self.env = {"PATH": os.environ["PATH"]}
        self.nodes = 0
        self.add_kfd_node(0)

    def write(self, path, text=""):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add_kfd_node(self, version):
        text = f"simd_count 80\ngfx_target_version {version}\nvendor_id 4098\n"
        self.nodes += 1
        return self.write(f"sys/class/kfd/kfd/topology/nodes/{self.nodes - 1}/properties", text)

    def add_nvidia_smi(self, script):
        self.write("usr/bin/nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def run_cmake(self, module, commands, *definitions):
        self.script.write_text(
            f'cmake_minimum_required(VERSION 3.25)\ninclude("{ROOT}/cmake/{module}.cmake")\n{commands}\n'
        )
        command = ["cmake", f"-DRUDDLE_SYSTEM_ROOT={self.root}", *definitions, "-P", self.script]
        result = subprocess.run(command, env=self.env, capture_output=True, text=True)
        self.said = " ".join(result.stderr.split())
        return result.stdout.rpartition("-- is:")[2].split() if result.returncode == 0 else None

    def targets(self, setting="auto"):
        commands = 'ruddle_choose_gpu_targets(t)\nlist(JOIN t " " t)\nmessage(STATUS "is: ${t}")'
        return self.run_cmake("GpuTargets", commands, f"-DRUDDLE_GPU={setting}")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("versions", "targets"),
    [
        ([100301], ["gfx1031"]),
        ([100306, 120001, 120001], ["gfx1036", "gfx1201"]),
        ([90010, 90012, 110502], ["gfx90a", "gfx90c", "gfx1152"]),
    ],
)
def test_auto_builds_for_the_amd_cards_present(machine, versions, targets):
    for version in versions:
        machine.add_kfd_node(version)
    assert machine.targets() == targets
    assert ", ".join(targets) in machine.said


def test_a_node_that_cannot_be_read_is_passed_over(machine):
    hidden = machine.add_kfd_node(110000)
    hidden.unlink()
    hidden.mkdir()
    machine.add_kfd_node(120001)
    assert machine.targets() == ["gfx1201"]


def test_the_target_of_an_override_is_built_too(machine):
    machine.add_kfd_node(100302)
    machine.env["HSA_OVERRIDE_GFX_VERSION"] = "10.3.0"
    assert machine.targets() == ["gfx1032", "gfx1030"]


@pytest.mark.parametrize(("version", "target"), [(100103, "gfx1013"), (90306, "gfx936")])
def test_a_card_that_the_build_cannot_serve_is_sent_to_build_kernels(machine, version, target):
    machine.add_kfd_node(version)
    assert machine.targets() == []
    assert f"ruddle build-kernels --target {target}" in machine.said


def test_auto_builds_for_nvidia_cards_beside_amd_ones(machine):
    machine.add_kfd_node(100306)
    machine.add_nvidia_smi("echo 12.0; echo 7.5; echo 8.9")
    assert machine.targets() == ["gfx1036", "sm_80", "sm_61"]


def test_an_nvidia_card_that_gives_no_generation_gets_every_nvidia_row(machine):
    machine.write("proc/driver/nvidia/gpus/0000:01:00.0/information")
    assert machine.targets() == ["sm_61", "sm_80"]


@pytest.mark.parametrize(
    "sign", ["opt/rocm-6.4.1/bin/hipcc", "opt/dtk/env.sh", "dev/kfd", "ROCM_PATH", "PCI"]
)
def test_rocm_without_a_visible_card_never_becomes_a_cuda_build(machine, sign):
    machine.write("usr/local/cuda/bin/nvcc")
    machine.add_nvidia_smi("echo 'Failed to initialize NVML, library version 550.5'; exit 9")
    if sign == "ROCM_PATH":
        machine.env[sign] = str(machine.root)
    elif sign == "PCI":
        machine.write("sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n")
        machine.write("sys/bus/pci/devices/0000:03:00.0/class", "0x030000\n")
    else:
        machine.write(sign)
    assert machine.targets() == ALL_AMD
    assert "No GPU is visible" in machine.said


def test_a_machine_without_a_gpu_builds_no_kernels_and_says_so(machine):
    machine.write("usr/local/cuda/bin/nvcc")
    assert machine.targets() == []
    assert "No GPU found" in machine.said


@pytest.mark.parametrize("setting", ["off", "OFF"])
def test_off_is_obeyed_whatever_is_installed(machine, setting):
    machine.add_kfd_node(120001)
    machine.write("opt/rocm/bin/hipcc")
    machine.add_nvidia_smi("echo 9.0")
    assert machine.targets(setting) == []


def test_all_and_lists_ignore_the_machine(machine):
    machine.add_kfd_node(120001)
    assert machine.targets("all") == [*ALL_AMD, "sm_61", "sm_80"]
    assert machine.targets("gfx1100;sm_90;sm_86;sm_75") == ["gfx1100", "sm_80", "sm_61"]
    assert machine.targets("gfx90a:sramecc+:xnack-, GFX1031") == ["gfx90a", "gfx1031"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [("gfx936", "build-kernels"), ("sm_52", "sm_61 or later"), ("rocm", "all, auto, off")],
)
def test_a_name_without_a_row_stops_the_build(machine, setting, words):
    assert machine.targets(setting) is None
    assert f"RUDDLE_GPU names '{setting}'" in machine.said and words in machine.said


@pytest.mark.skipif(not shutil.which("ccache"), reason="ccache is not installed")
def test_ccache_is_left_out_under_a_home_that_cannot_be_written(machine):
    def launcher(home):
        machine.env["HOME"] = str(home)
        return machine.run_cmake("CompilerCache", 'message(STATUS "is: ${CMAKE_CXX_COMPILER_LAUNCHER}")')

    assert launcher(machine.root)[-1] == shutil.which("ccache")
    # Permissions don't stop root, but nobody can make a folder inside a file.
    assert launcher(machine.write("a file")) == []
