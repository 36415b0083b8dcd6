#!/usr/bin/env python3
"""Time Ruddle and llama.cpp on one file, turn and turn about, and print the ratios.

compare.py model.gguf --llama-bench path/to/llama-bench --device cuda:0
compare.py model.gguf --llama-bench path/to/llama-bench --device cpu --threads 2
compare.py model.gguf --llama-bench PATH --ruddle-flags=--cpu-moe --llama-flags="-ncmoe 99 -t 8,15,16"
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

SETTINGS = ("flash_attn", "n_threads", "n_ubatch", "n_cpu_moe")
# Tokens a second, by test name and then by the engine's setting.
Samples = dict[str, dict[str, list[float]]]


def measure(command: list[str], samples: Samples) -> None:
    result = subprocess.run([*command, "-o", "json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    for row in json.loads(result.stdout):
        name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
        name += f" at depth {row['n_depth']}" if row["n_depth"] else ""
        setting = " ".join(f"{key}={row[key]}" for key in SETTINGS if key in row)
        samples[name].setdefault(setting, []).extend(row["samples_ts"])
        if row.get("expert_hit_rate") is not None:
            share, hits = row["expert_cache_share"], row["expert_hit_rate"]
            print(f"{name}: {share:.1%} of the experts cached, {hits:.1%} hits", file=sys.stderr)


def best(settings: dict[str, list[float]]) -> tuple[str, list[float]]:
    return max(settings.items(), key=lambda item: statistics.median(item[1]))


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
    parser.add_argument("--ruddle-flags", default="", help="more flags for `ruddle bench`")
    parser.add_argument(
        "--llama-flags", default="-fa 1,0", help="more for llama-bench; its best setting counts in each test"
    )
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
    peer += shlex.split(args.llama_flags)
    ruddle = [args.ruddle, "bench", *shared, "--device", args.device, *shlex.split(args.ruddle_flags)]

    ours: Samples = defaultdict(dict)
    theirs: Samples = defaultdict(dict)
    for _ in range(args.rounds):
        measure(ruddle, ours)
        measure(peer, theirs)

    print("| Test | Ruddle | llama.cpp | Ratio | llama.cpp's best setting |\n|---|---|---|---|---|")
    for test, settings in ours.items():
        speeds, (setting, peer_speeds) = best(settings)[1], best(theirs[test])
        ratio = statistics.median(speeds) / statistics.median(peer_speeds)
        print(f"| {test} | {summary(speeds)} | {summary(peer_speeds)} | {ratio:.2f}x | {setting} |")


if __name__ == "__main__":
    main()
