"""Counts what decode attention does on AMD cards, under hipsim, for Qwen2.5-7B's heads at depth 32,768.

Usage: python3 bench/attention_counts.py [--build FOLDER] [TARGET...]

The figures are for each cached value, with the cache's write and the merge included. They are not speeds.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from simulated_run import run_once, vector_instructions

DEPTH = 32768
CACHED_VALUES = 2 * 4 * 128 * (DEPTH + 1)
TYPES = ["f16", "q8_0", "q4_0", "turbo4", "turbo3", "turbo2"]
# What an RDNA card can issue in the time that it reads one byte.
INSTRUCTIONS_PER_BYTE = 0.5


@dataclass(frozen=True)
class Counts:
    instructions: float
    bytes_read: float

    def time(self) -> float:
        """In the time of one byte, with arithmetic and reading side by side."""
        return max(self.bytes_read, self.instructions / INSTRUCTIONS_PER_BYTE)

    def serial_time(self) -> float:
        """The same if the two never overlap."""
        return self.bytes_read + self.instructions / INSTRUCTIONS_PER_BYTE


def count(build: Path, card: str, cache_type: str) -> Counts:
    run = run_once(build, card, f"K={cache_type} V={cache_type} heads=28/4 depth={DEPTH} rows=1")
    kernels = [run.kernels[name] for name in ("rope_store", "attention_decode", "attention_merge")]
    return Counts(
        instructions=sum(map(vector_instructions, kernels)) / CACHED_VALUES,
        bytes_read=sum(kernel["distinct_bytes_read"] for kernel in kernels) / CACHED_VALUES,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("targets", nargs="*", metavar="TARGET", default=["gfx1031", "gfx1100", "gfx1201"])
    arguments = parser.parse_args()

    print("| Target | Type | Vector instructions | Bytes | Time | Without overlap |\n" + "|---" * 6 + "|")
    for target in arguments.targets:
        for cache_type in TYPES:
            counts = count(arguments.build.resolve(), target, cache_type)
            figures = [counts.instructions, counts.bytes_read, counts.time(), counts.serial_time()]
            print(f"| {target} | {cache_type} | {' | '.join(f'{x:.3f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    main()
