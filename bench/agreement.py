#!/usr/bin/env python3
"""Compare one device's logits with another's, in prefill and in decode, at chosen depths.

It shows that the kernels being timed compute the right thing at the shapes being timed. Needs numpy.

    agreement.py model.gguf --device cuda:0 --depths 0,4096
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt
from engines import BUILT_RUDDLE

# Enough for the wide matrix kernels, then enough for a decode step to be recorded and replayed.
PREFILL_TOKENS = 64
DECODE_TOKENS = 16

Logits = npt.NDArray[np.float64]  # [positions][vocabulary]


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def token_ids(args: argparse.Namespace, count: int) -> list[int]:
    if not args.text:
        return [int(token) for token in np.random.default_rng(0).integers(0, args.id_limit, count)]
    ids: list[int] = json.loads(run([args.ruddle, "tokenize", "-m", args.model, "-f", args.text, "--ids"]))
    if len(ids) < count:
        sys.exit(f"{args.text} has {len(ids)} tokens, but these depths need {count}")
    return ids[:count]


def last_logits(args: argparse.Namespace, device: str, ids: list[int]) -> Logits:
    with tempfile.TemporaryDirectory() as folder:
        ids_file, logits_file = Path(folder, "ids"), Path(folder, "logits.npy")
        ids_file.write_text(json.dumps(ids))
        command = [args.ruddle, "perplexity", "-m", args.model, "--ids", str(ids_file)]
        command += ["--device", *shlex.split(device)]
        command += ["--prefill", str(len(ids) - DECODE_TOKENS), "--last", str(PREFILL_TOKENS + DECODE_TOKENS)]
        run([*command, "--save-logits", str(logits_file)])
        logits: Logits = np.load(logits_file).astype(np.float64)
        return logits


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Logits = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def mean_kl_divergence(expected: Logits, actual: Logits) -> float:
    log_p, log_q = log_softmax(expected), log_softmax(actual)
    return float((np.exp(log_p) * (log_p - log_q)).sum(axis=1).mean())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--ruddle", default=str(BUILT_RUDDLE))
    parser.add_argument("--device", default="auto", help="flags may follow, as in 'cuda:0 --cpu-moe'")
    parser.add_argument("--against", default="cpu", help="the device taken as right")
    parser.add_argument("--depths", default="0,4096", help="tokens before those compared, as a comma list")
    parser.add_argument("--text", help="a file to take the tokens from; by default they are random")
    parser.add_argument("--id-limit", type=int, default=32000, help="random ids stay below this")
    parser.add_argument("--kl-limit", type=float, default=0.01, help="a larger mean divergence fails")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    agrees = True
    print("| Depth | Kernels | Relative error | Mean KL | Same top token |\n|---|---|---|---|---|")
    for depth in map(int, args.depths.split(",")):
        ids = token_ids(args, depth + PREFILL_TOKENS + DECODE_TOKENS)
        expected, actual = (last_logits(args, device, ids) for device in (args.against, args.device))
        for name, rows in (("prefill", slice(PREFILL_TOKENS)), ("decode", slice(PREFILL_TOKENS, None))):
            want, got = expected[rows], actual[rows]
            error = np.linalg.norm(got - want) / np.linalg.norm(want)
            divergence = mean_kl_divergence(want, got)
            same = (want.argmax(axis=1) == got.argmax(axis=1)).sum()
            print(f"| {depth} | {name} | {error:.2%} | {divergence:.1e} | {same} of {len(want)} |")
            agrees &= divergence <= args.kl_limit
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
