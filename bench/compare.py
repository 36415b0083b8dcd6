#!/usr/bin/env python3
"""Time Ruddle and llama.cpp on one file, turn and turn about, and print the ratios.

compare.py model.gguf --llama-bench path/to/llama-bench --device cuda:0
compare.py model.gguf --llama-bench path/to/llama-bench --device cpu --threads 2
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

Samples = dict[str, list[float]]  # Tokens a second, by test name.


def measure(command: list[str], samples: Samples) -> None:
    result = subprocess.run([*command, "-o", "json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    for row in json.loads(result.stdout):
        name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
        samples[name + (f" at depth {row['n_depth']}" if row["n_depth"] else "")] += row["samples_ts"]


def summary(speeds: list[float]) -> str:
    spread = statistics.stdev(speeds) if len(speeds) > 1 else 0
    return f"{statistics.median(speeds):,.1f} ± {spread:,.1f}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--llama-bench", required=True, help="llama.cpp's benchmark, built for this machine")
    parser.add_argument("--ruddle", default=str(Path(__file__).parent.parent / "build" / "ruddle"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", help="for both engines")
    parser.add_argument("--prompt", default="512", help="prompt lengths, as a comma list")
    parser.add_argument("--generate", default="128", help="tokens to generate")
    parser.add_argument("--depth", default="0", help="tokens in the cache beforehand, as a comma list")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each engine gets")
    parser.add_argument("--repeats", default="5", help="timed runs in each turn")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    shared = ["-m", args.model, "-p", args.prompt, "-n", args.generate, "-d", args.depth, "-r", args.repeats]
    shared += ["-t", args.threads] if args.threads else []
    peer = [args.llama_bench, *shared, "-ngl", "0" if args.device == "cpu" else "999"]

    ours: Samples = defaultdict(list)
    # The peer is timed with flash attention on and off, and its better setting counts in each test.
    theirs: dict[str, Samples] = {"1": defaultdict(list), "0": defaultdict(list)}
    for _ in range(args.rounds):
        measure([args.ruddle, "bench", *shared, "--device", args.device], ours)
        for flash_attention, samples in theirs.items():
            measure([*peer, "-fa", flash_attention], samples)

    print("| Test | Ruddle | llama.cpp | Ratio |\n|---|---|---|---|")
    for test, speeds in ours.items():
        best = max((samples[test] for samples in theirs.values()), key=statistics.median)
        ratio = statistics.median(speeds) / statistics.median(best)
        print(f"| {test} | {summary(speeds)} | {summary(best)} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
