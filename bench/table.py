#!/usr/bin/env python3
"""Times Ruddle beside llama.cpp on models of real shapes, prints the table, and draws the README's chart.

table.py --llama-cpp path/to/bin --device cuda:0 --chart docs/speed.svg
RUDDLE_CPU_ISA=avx2 table.py --llama-cpp path/to/avx2/bin --parts cpu --cpu-model tinyllama-1.1b

The folder has llama-bench, llama-batched-bench and llama-completion, built for this machine. Ruddle runs at
its defaults, and llama.cpp at the best of several settings. For pp4096 each gets its best micro-batch.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from chart import Chart, draw
from engines import BUILT_RUDDLE, Engine, peer_engine, peer_layers
from random_model import MODELS, write_random_model

MAIN_MODEL = "qwen2.5-7b"
CACHE_TYPES = ["f16", "q8_0", "q4_0", "turbo4", "turbo3", "turbo2"]
STREAM_PROMPT = 128


@dataclass(frozen=True)
class Match:
    """Both engines on one model and device."""

    model: str
    device: str
    path: Path
    args: argparse.Namespace
    ours: Engine
    theirs: Engine

    def ruddle(self, command: str, flags: str) -> list[str]:
        return [self.args.ruddle, command, "-m", str(self.path), "--device", self.device, *flags.split()]

    def peer(self, program: str, flags: str) -> list[str]:
        return [
            str(self.args.llama_cpp / program),
            "-m",
            str(self.path),
            *peer_layers(self.device),
            *flags.split(),
        ]

    def bench(self, tests: str, peer_settings: str) -> None:
        tests += f" -r {self.args.repeats}"
        self.ours.bench(self.ruddle("bench", tests))
        self.theirs.bench(self.peer("llama-bench", f"{tests} {peer_settings}"))


def time_dense(match: Match) -> None:
    match.bench("-p 512 -n 128", "-fa 1,0")


def time_long_prompt(match: Match) -> None:
    match.bench("-p 4096 -n 0 -b 4096 -ub 512,2048,4096", "-fa 1")


def time_streams(match: Match) -> None:
    repeats = match.args.repeats
    match.ours.bench(match.ruddle("bench", f"-p 0 -n 128 -d {STREAM_PROMPT} --streams 8,32 -r {repeats}"))
    counts = ",".join(["8"] * repeats + ["32"] * repeats)
    command = match.peer("llama-batched-bench", f"-c 8192 -fa on -npp {STREAM_PROMPT} -ntg 128 -npl {counts}")
    for setting in ([], ["-kvu"]):
        match.theirs.batched_bench(command, setting)


def time_start(match: Match) -> None:
    shared = "-c 4096 -p Hello -n 1 --temp 0"
    peer = match.peer("llama-completion", f"{shared} -no-cnv --no-display-prompt --no-warmup -fit off")
    Engine().start(match.ruddle("run", shared), ["--raw"])  # This one may include the self-test.
    for _ in range(match.args.repeats):
        match.ours.start(match.ruddle("run", shared), ["--raw"])
        for setting in ("--mmap", "--no-mmap"):
            match.theirs.start(peer, [setting])


def time_cpu(match: Match) -> None:
    # llama.cpp's threads spin, so on many cores it often does better with one to spare.
    cores = len(os.sched_getaffinity(0))
    match.bench("-p 512 -n 0", f"-fa 1,0 -t {cores}")
    match.bench("-p 0 -n 32", f"-fa 1,0 -t {cores - 1},{cores}" if cores > 4 else f"-fa 1,0 -t {cores}")


# A part's name, model and tests. `None` is --cpu-model, on the CPU.
PARTS: dict[str, tuple[str | None, Callable[[Match], None]]] = {
    "7b": (MAIN_MODEL, time_dense),
    "long-prompt": (MAIN_MODEL, time_long_prompt),
    "streams": (MAIN_MODEL, time_streams),
    "start": (MAIN_MODEL, time_start),
    "24b": ("mistral-small-24b", time_dense),
    "mixture": ("qwen3-30b-a3b", time_dense),
    "cpu": (None, time_cpu),
}


def new_match(args: argparse.Namespace, model: str, device: str) -> Match:
    path = args.models / f"{model}.gguf"
    if not path.exists():
        write_random_model(model, path.with_suffix(".partial")).rename(path)
    return Match(model, device, path, args, Engine(), peer_engine(device))


def ratios(args: argparse.Namespace, chart: Chart) -> Iterator[str]:
    yield (
        "| Device | Model | Test | Ruddle | llama.cpp | Ratio | llama.cpp's best setting |\n"
        + "|---" * 7
        + "|"
    )
    for model, measure in (PARTS[part] for part in args.parts if part in PARTS):
        match = new_match(args, model or args.cpu_model, args.device if model else "cpu")
        for _ in range(args.rounds):
            measure(match)
        if model:
            chart.card = match.ours.device_name or chart.card
        for test in match.ours.runs:
            own, other = match.ours.best(test), match.theirs.best(test)
            ratio = own.median / other.median
            chart.ratios[f"{match.model} {test}" + ("" if model else ", on the CPU")] = ratio
            speeds = [each.as_seconds() if measure == time_start else str(each) for each in (own, other)]
            cells = [match.ours.device_name or chart.card, match.model, test, *speeds, f"{ratio:.2f}x"]
            yield f"| {' | '.join(cells)} | {other.setting} |"


def depths(args: argparse.Namespace, chart: Chart) -> Iterator[str]:
    match = new_match(args, MAIN_MODEL, args.device)
    tests = f"-p 0 -n 64 -r {args.repeats} -d {','.join(map(str, args.depths))}"
    chart.depths = args.depths
    yield f"\n| tg64 at depth | {' | '.join(f'{depth:,}' for depth in args.depths)} |"
    yield "|---" * (len(args.depths) + 1) + "|"
    commands = {name: match.ruddle("bench", f"{tests} -ct {name}") for name in CACHE_TYPES}
    commands["llama.cpp, f16"] = match.peer("llama-bench", f"{tests} -fa 1 -ub 2048")
    for name, command in commands.items():
        engine = Engine()
        engine.bench(command)
        speeds = [engine.best(test) for test in engine.runs]
        chart.curves[name] = [each.median for each in speeds]
        yield f"| {name} | {' | '.join(map(str, speeds))} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = [*PARTS, "depths"]
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama.cpp's programs")
    parser.add_argument("--ruddle", default=str(BUILT_RUDDLE))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--cpu-model", choices=MODELS, default=MAIN_MODEL)
    parser.add_argument("--depths", nargs="+", type=int, default=[0, 8192, 32768, 65536, 131000])
    parser.add_argument(
        "--models",
        type=Path,
        help="keeps NAME.gguf, written with random weights if it is missing (38 GB in all)",
    )
    parser.add_argument("--rounds", type=int, default=2, help="turns that each engine gets")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs in each turn")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    if min(args.rounds, args.repeats) < 1 or min(args.depths) < 0:
        parser.error("--rounds and --repeats start at 1, and --depths at 0")
    if not (args.llama_cpp / "llama-bench").exists():
        parser.error(f"{args.llama_cpp} has no llama-bench")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    args.depths = sorted(set(args.depths))
    return args


def main() -> None:
    args = parse_arguments()
    chart = Chart(model=MAIN_MODEL)
    with tempfile.TemporaryDirectory() as folder:
        args.models = args.models or Path(folder)
        args.models.mkdir(parents=True, exist_ok=True)
        for table in [ratios, depths] if "depths" in args.parts else [ratios]:
            for line in table(args, chart):
                print(line, flush=True)
    if args.chart:
        args.chart.write_text(draw(chart), encoding="utf-8")


if __name__ == "__main__":
    main()
