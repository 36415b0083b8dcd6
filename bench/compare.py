#!/usr/bin/env python3
"""Time Ruddle and llama.cpp on one file, turn and turn about, and print the ratios.

compare.py model.gguf --llama-bench path/to/llama-bench --device cuda:0
compare.py model.gguf --llama-bench path/to/llama-bench --device cpu --threads 2
compare.py model.gguf --llama-bench PATH --ruddle-flags=--cpu-moe --llama-flags="-ncmoe 99 -t 8,15,16"
"""

import argparse
import shlex

from engines import BUILT_RUDDLE, Engine, peer_engine, peer_layers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--llama-bench", required=True, help="llama.cpp's benchmark, built for this machine")
    parser.add_argument("--ruddle", default=str(BUILT_RUDDLE))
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
    peer = [args.llama_bench, *shared, *peer_layers(args.device), *shlex.split(args.llama_flags)]
    ruddle = [args.ruddle, "bench", *shared, "--device", args.device, *shlex.split(args.ruddle_flags)]

    ours, theirs = Engine(), peer_engine(args.device)
    for _ in range(args.rounds):
        ours.bench(ruddle)
        theirs.bench(peer)

    print("| Test | Ruddle | llama.cpp | Ratio | llama.cpp's best setting |\n|---|---|---|---|---|")
    for test in ours.runs:
        own, other = ours.best(test), theirs.best(test)
        print(f"| {test} | {own} | {other} | {own.median / other.median:.2f}x | {other.setting} |")


if __name__ == "__main__":
    main()
