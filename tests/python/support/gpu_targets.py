"""The capability table, and runs of the op harness under hipsim."""

import re
import subprocess

from checkout import ROOT

KERNELS = ROOT / "src/backends/gpu/kernels"
# Each AMD target that stock clang builds, and the target whose object it uses.
OBJECT_OF = dict(re.findall(r'\{"(gfx\w+)", +&\w+, +"(\w+)"', (KERNELS / "targets.h").read_text()))
OBJECTS = sorted(set(OBJECT_OF.values()))


def simulating(ruddle, card):
    """The variables that put one simulated card in the machine."""
    library = str(ruddle.binary.parent / "libhipsim.so")
    visible = {"ROCR_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "0"}
    return {"RUDDLE_HIP_LIBRARY": library, "HIPSIM_DEVICES": card} | visible


def run_harness(ruddle, *flags, device="hip:0", env=None):
    command = [ruddle.binary.parent / "ruddle-ops", "--device", device, *flags]
    return subprocess.run(command, env=ruddle.env | (env or {}), capture_output=True, text=True, timeout=1800)


def assert_harness_passes(ruddle, *flags, **options):
    result = run_harness(ruddle, *flags, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^([1-9]\d*) of \1 checks passed$", result.stdout, re.MULTILINE)


def dump_kernels(ruddle, folder):
    """Each built-in target's modules, as files that hold what its driver would get."""
    subprocess.run([ruddle.binary.parent / "tests/dump-kernels", folder], env=ruddle.env, check=True)
    return {target.name: sorted(target.iterdir()) for target in folder.iterdir()}
