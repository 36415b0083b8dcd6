"""The built programs on older processors, which qemu stands in for. It stops on instructions they lack."""

import os
import platform
import re
import shutil
import subprocess

import pytest

QEMU = shutil.which("qemu-x86_64")
pytestmark = pytest.mark.skipif(
    QEMU is None or platform.machine() != "x86_64", reason="needs qemu-x86_64 and an x86-64 build"
)


def run_on(cpu, program, *args, instruction_set=""):
    return subprocess.run(
        [str(QEMU), "-cpu", cpu, program, *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, "RUDDLE_CPU_ISA": instruction_set},
        timeout=300,
    )


@pytest.fixture
def ops(ruddle_binary):
    return ruddle_binary.parent / "ruddle-ops"


# Sandy Bridge has AVX but not AVX2. Without XSAVE, AVX2 is listed but its registers aren't saved.
@pytest.mark.parametrize(
    ("cpu", "kernels", "checks"),
    [
        ("Haswell", "avx2", ""),
        ("Nehalem", "portable", ""),
        ("SandyBridge", "portable", "gated"),
        ("Haswell,-xsave", "portable", "gated"),
    ],
)
def test_picks_kernels_that_run_and_match_the_reference(ops, cpu, kernels, checks):
    result = run_on(cpu, ops, "--device", "cpu", "--level", "quick", "--filter", checks, "-t", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    assert lines[0].endswith(f"({kernels})")
    assert re.fullmatch(r"([1-9]\d*) of \1 checks passed", lines[-1])


def test_refuses_kernels_that_the_processor_lacks(ops):
    result = run_on("Haswell", ops, "--device", "cpu", instruction_set="amx")
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*'amx'.* one of avx2, portable", result.stderr.splitlines()[-1])
