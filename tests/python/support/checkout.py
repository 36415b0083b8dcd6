"""The checkout under test, and the way to run its binary."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class Ruddle:
    """Runs the binary with a model store of its own."""

    def __init__(self, binary, home):
        self.binary = binary
        self.home = home
        self.env = {**os.environ, "RUDDLE_HOME": str(home)}

    def __call__(self, *args, status=0, stdin="", env=None, timeout=300):
        """Checks the exit status, unless it is None. The output is strict UTF-8, with newlines untouched."""
        result = subprocess.run(
            [self.binary, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env={**self.env, **(env or {})},
            timeout=timeout,
        )
        result.stdout = result.stdout.decode()
        result.stderr = result.stderr.decode(errors="replace")
        assert status is None or result.returncode == status, result.stderr
        return result

    def error(self, *args, status=1, **options):
        """Runs a command that must fail, and returns its error, which must be one line and come last."""
        lines = self(*args, status=status, **options).stderr.splitlines()
        assert [line for line in lines if line.startswith("error: ")] == lines[-1:] != [], lines
        return lines[-1].removeprefix("error: ")
