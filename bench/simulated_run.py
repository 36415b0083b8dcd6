"""Runs one of `ruddle-ops --once`'s cases under hipsim, and reads the simulator's report."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KernelReport = dict[str, Any]  # docs/hipsim.md has the fields.


@dataclass(frozen=True)
class Run:
    needed_bytes: int  # Of weights or cache.
    kernels: dict[str, KernelReport]


def run_once(build: Path, card: str, case: str, flags: Sequence[str] = ()) -> Run:
    """`card` is a target, and any of hipsim's settings for it."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        # Alone, so that no variable meant for a real card hides or renames the simulated one.
        variables = {
            "RUDDLE_HOME": folder,
            "RUDDLE_HIP_LIBRARY": str(build / "libhipsim.so"),
            "HIPSIM_DEVICES": card,
            "HIPSIM_REPORT": str(report),
        }
        command = [str(build / "ruddle-ops"), "--device", "hip:0", "--once", "--filter", case, *flags]
        output = subprocess.check_output(command, env=variables, text=True)
        kernels = json.loads(report.read_text())["kernels"]
    return Run(int(output.split()[-1]), {kernel["name"]: kernel for kernel in kernels})


def vector_instructions(kernel: KernelReport) -> int:
    """Arithmetic, global memory and LDS. A dual-issue pair counts once."""
    return sum(kernel["by_class"].get(name, 0) for name in ("vector_alu", "matrix", "vector_memory", "lds"))
