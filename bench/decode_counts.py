"""Counts what the decode kernel does on AMD cards, under hipsim, at Qwen2.5-7B's shapes.

Usage: python3 bench/decode_counts.py [--build FOLDER] [TARGET...]

The figures are counts over each whole launch. They are not speeds.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from simulated_run import run_once, vector_instructions


@dataclass(frozen=True)
class RegisterFile:
    """A SIMD's vector registers at wave 32, and the step in which waves are given them."""

    size: int
    granule: int


REGISTER_FILES = {
    "gfx1031": RegisterFile(1024, 16),
    "gfx1100": RegisterFile(1536, 24),
    "gfx1201": RegisterFile(1536, 24),
}
MOST_WAVES_PER_SIMD = 16
# As `ruddle-ops --time --list` names them. "format" is a square matrix, like attn_out.
PROJECTIONS = ["qkv Q4_K", "attn_out Q4_K", "gate_up Q4_K", "down Q4_K", "down Q6_K", "format Q6_K"]


@dataclass(frozen=True)
class Counts:
    weight_bytes: int
    vector_instructions: int
    distinct_bytes: int  # Each byte that the launch read, counted once.
    loaded_bytes: int  # Each time that it was read. Every block reads the whole input vector.
    bytes_by_16: int  # Of those, by loads of 16 bytes a lane.
    loads_in_flight: int
    registers: int
    waves_per_simd: int


def count(build: Path, card: str, projection: str) -> Counts:
    run = run_once(build, card, f"{projection} rows=1")
    kernel = run.kernels["matvec"]
    if kernel["launches"] != 1:
        raise RuntimeError(f"{projection} took {kernel['launches']} launches, so its counts are mixed")
    file = REGISTER_FILES[kernel["target"]]
    granted = -(-kernel["vgprs"] // file.granule) * file.granule
    return Counts(
        weight_bytes=run.needed_bytes,
        vector_instructions=vector_instructions(kernel),
        distinct_bytes=kernel["distinct_bytes_read"],
        loaded_bytes=sum(kernel["bytes_loaded"].values()),
        bytes_by_16=kernel["bytes_loaded"].get("16", 0),
        loads_in_flight=kernel["most_loads_in_flight"],
        registers=kernel["vgprs"],
        waves_per_simd=min(file.size // granted, MOST_WAVES_PER_SIMD),
    )


def table_row(build: Path, target: str, projection: str) -> list[str]:
    counts = count(build, target, projection)
    return [
        target,
        projection,
        f"{counts.weight_bytes / 1e6:.1f}",
        f"{counts.vector_instructions / counts.weight_bytes:.3f}",
        f"{counts.distinct_bytes / counts.weight_bytes:.3f}",
        f"{counts.loaded_bytes / counts.weight_bytes:.3f}",
        f"{counts.bytes_by_16 / counts.loaded_bytes:.1%}",
        str(counts.loads_in_flight),
        str(counts.registers),
        str(counts.waves_per_simd),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("targets", nargs="*", metavar="TARGET", default=list(REGISTER_FILES))
    arguments = parser.parse_args()
    if not set(arguments.targets) <= set(REGISTER_FILES):
        parser.error(f"the targets are {', '.join(REGISTER_FILES)}")

    headings = [
        "Target",
        "Projection",
        "Weights, MB",
        "Vector instructions a byte",
        "Distinct bytes / weights",
    ]
    headings += ["Loaded bytes / weights", "By 16-byte loads", "Loads in flight", "Registers", "Waves a SIMD"]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    cases = [(target, projection) for target in arguments.targets for projection in PROJECTIONS]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row in pool.map(lambda case: table_row(arguments.build.resolve(), *case), cases):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
