"""Runs the tools of other projects, such as llama.cpp and LLVM, and reads their reports."""

import re
import subprocess


def run_tool(program, *args):
    result = subprocess.run(
        [program, *map(str, args)], capture_output=True, text=True, errors="replace", timeout=600
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout + result.stderr


def reported_divergence(output):
    """From either tool's `perplexity --kl-divergence`."""
    return float(re.search(r"Mean\s+KLD:\s+(\S+)", output)[1])
