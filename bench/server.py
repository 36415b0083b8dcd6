#!/usr/bin/env python3
"""Time `ruddle serve` over loopback: against `ruddle bench`, with many streams, and with a repeated prefix.

server.py model.gguf --device cuda:0
server.py model.gguf --device cpu --generate 32 --prefix 1000 -- -t 2 -ctk q8_0
"""

import argparse
import contextlib
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from engines import BUILT_RUDDLE

# It asks for more records than any run has tokens, so that even random weights go on generating.
SCHEMA = {
    "type": "array",
    "minItems": 200,
    "items": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 40},
            "age": {"type": "integer", "minimum": 0, "maximum": 120},
            "role": {"enum": ["admin", "editor", "reader"]},
            "tags": {"type": "array", "items": {"type": "string", "maxLength": 16}, "maxItems": 3},
        },
        "required": ["name", "age", "role", "tags"],
        "additionalProperties": False,
    },
}


def rows_of(command: list[str]) -> Any:
    result = subprocess.run([*command, "-o", "json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return json.loads(result.stdout)


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        with log.open("w") as output, subprocess.Popen([*command, "--port", "0"], stderr=output) as server:
            try:
                while not (ready := re.search(r"ready at (\S+)\n", log.read_text())):
                    if server.poll() is not None:
                        sys.exit(f"the server didn't start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield ready[1]
            finally:
                server.terminate()


def time_first_token(url: str, prompt: list[int]) -> tuple[float, int]:
    """Milliseconds for a whole request of one token, and how many of the prompt's were cached."""
    body = json.dumps({"prompt": prompt, "max_tokens": 1}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()
    with opener.open(f"{url}/v1/completions", body) as response:
        cached = json.load(response)["timings"]["cache_n"]
    return 1000 * (time.perf_counter() - start), cached


def report_prefix(url: str, length: int) -> None:
    choose = random.Random(0)

    def tokens(count: int) -> list[int]:
        return choose.choices(range(10, 250), k=count)

    prefix = tokens(length)
    cold, _ = time_first_token(url, prefix + tokens(20))
    repeats = [time_first_token(url, prefix + tokens(20)) for _ in range(3)]
    warm = statistics.median(milliseconds for milliseconds, _ in repeats)
    print(
        f"\nFirst token after a prefix of {length} and 20 new tokens: {cold:.1f} ms cold, "
        f"{warm:.1f} ms with {repeats[0][1]} cached, {cold / warm:.1f}x"
    )


def report_streams(args: argparse.Namespace, url: str, direct: dict[int, float]) -> None:
    def report(name: str, streams: int, repeats: int, fields: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            prompts = Path(folder) / "prompts.txt"
            prompts.write_text("".join(f"{number}. List some users.\n" for number in range(streams)))
            flags = ["--server", url, "--raw", "-f", prompts, "-n", args.generate, "--no-warmup"]
            flags += ["--streams", streams, "-r", repeats, "--fields", json.dumps(fields)]
            (row,) = rows_of([args.ruddle, "bench", *map(str, flags)])
        if row["n_gen"] != row["n_requests"] * args.generate:
            sys.exit(f"{name}: some answers ended early, so the speeds would not be comparable")
        if name:
            summed, alone = row["avg_ts"] * streams, direct[streams]
            print(
                f"| {name} | {streams} | {summed:,.1f} | {alone:,.1f} | {summed / alone:.1%} "
                f"| {row['total_ts']:,.1f} | {row['avg_ttft_ms']:.1f} |",
                flush=True,
            )

    print("| Sampling | Streams | Decode, t/s | `bench`, t/s | Share | With prompts, t/s | First token, ms |")
    print("|---|---|---|---|---|---|---|")
    for streams in direct:
        report("", streams, 1, {"ignore_eos": True})  # A warm-up, as `bench` has.
        report("Default", streams, args.repeats, {"ignore_eos": True})
    report("JSON schema, first use", 1, 1, {"json_schema": SCHEMA})
    report("JSON schema", 1, args.repeats, {"json_schema": SCHEMA})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*", help="after --, more flags for both `bench` and `serve`")
    parser.add_argument("--ruddle", default=str(BUILT_RUDDLE))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--streams", default="8,32", help="tested beside one stream, as a comma list")
    parser.add_argument("--generate", type=int, default=128, help="tokens in each answer")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--prefix", type=int, default=8000, help="tokens in the repeated prefix")
    return parser.parse_intermixed_args()


def main() -> None:
    args = parse_arguments()
    model = ["-m", args.model, "--device", args.device, *args.flags]
    tests = ["-p", "0", "-n", str(args.generate), "-r", str(args.repeats), "--streams", f"1,{args.streams}"]
    direct = {row["n_streams"]: row["avg_ts"] for row in rows_of([args.ruddle, "bench", *model, *tests])}
    most = max(direct)
    context = max(args.prefix + 256, most * (args.generate + 64))
    with serving([args.ruddle, "serve", *model, "-c", str(context), "-np", str(most)]) as url:
        report_streams(args, url, direct)
        report_prefix(url, args.prefix)


if __name__ == "__main__":
    main()
