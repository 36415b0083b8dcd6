"""Runs Ruddle's and llama.cpp's benchmarks, and reads their figures."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

BUILT_RUDDLE = Path(__file__).resolve().parents[1] / "build" / "ruddle"
SETTINGS = ("flash_attn", "n_threads", "n_ubatch", "n_cpu_moe")


@dataclass(frozen=True)
class Speeds:
    """One engine's runs of one test with one setting. Higher is better."""

    setting: str
    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def as_seconds(self) -> str:
        return f"{Speeds(self.setting, [1 / sample for sample in self.samples])} s"

    def __str__(self) -> str:
        digits = 2 if self.median < 10 else 1 if self.median < 1000 else 0
        spread = statistics.stdev(self.samples) if len(self.samples) > 1 else 0
        return f"{self.median:,.{digits}f} ± {spread:,.{digits}f}"


@dataclass
class Engine:
    """Gathers an engine's runs, by test and then by setting."""

    variables: dict[str, str] = field(default_factory=dict)
    runs: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    device_name: str = ""

    def best(self, test: str) -> Speeds:
        return max((Speeds(*entry) for entry in self.runs[test].items()), key=lambda speeds: speeds.median)

    def bench(self, command: list[str]) -> None:
        """`ruddle bench` or llama-bench."""
        for row in json.loads(self._output([*command, "-o", "json"])):
            test = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
            if row.get("n_streams", 1) > 1:
                test = f"{row['n_streams']} streams"
            elif row["n_depth"]:
                test += f" at depth {row['n_depth']}"
            self._add(
                test, " ".join(f"{key}={row[key]}" for key in SETTINGS if key in row), row["samples_ts"]
            )
            self.device_name = row.get("device_name", "")
            if row.get("expert_hit_rate") is not None:
                share, hits = row["expert_cache_share"], row["expert_hit_rate"]
                print(f"{test}: {share:.1%} of the experts cached, {hits:.1%} hits", file=sys.stderr)

    def batched_bench(self, command: list[str], setting: list[str]) -> None:
        for line in self._output([*command, *setting, "--output-format", "jsonl"]).splitlines():
            if line.startswith("{"):
                row = json.loads(line)
                self._add(f"{row['pl']} streams", " ".join(setting), [row["speed_tg"]])

    def start(self, command: list[str], setting: list[str]) -> None:
        """Counts starts a second, each from the process's launch to its first byte of output."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            launched = time.perf_counter()
            with subprocess.Popen(
                [*command, *setting],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.variables,
            ) as process:
                assert process.stdout is not None
                first_byte = process.stdout.read(1)
                seconds = time.perf_counter() - launched
                process.stdout.read()
            if process.returncode != 0 or not first_byte:
                log.seek(0)
                sys.exit(f"{' '.join(command)} gave no token:\n{log.read()}")
        self._add("first token", " ".join(setting), [1 / seconds])

    def _add(self, test: str, setting: str, samples: list[float]) -> None:
        self.runs.setdefault(test, {}).setdefault(setting, []).extend(samples)

    def _output(self, command: list[str]) -> str:
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", env=os.environ | self.variables
            )
        except OSError as error:
            sys.exit(f"can't run {command[0]}: {error.strerror}")
        if result.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
        return result.stdout


def peer_engine(device: str) -> Engine:
    """With a GPU in sight, llama.cpp reads prompts there even at -ngl 0."""
    return Engine({"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"} if device == "cpu" else {})


def peer_layers(device: str) -> list[str]:
    return ["-ngl", "0" if device == "cpu" else "999"]
