import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ._library import RuddleError

Location = str | os.PathLike[str]
# Not `-m ruddle`, which a folder of that name in the current one would take over.
_COMMAND = "import sys; sys.path[0] = sys.argv.pop(1); from ruddle.__main__ import main; sys.exit(main())"


def export_gguf(
    source: Location,
    output: Location,
    quantization: str = "q4_k_m",
    lora: Location | None = None,
    *,
    flags: Sequence[str] = (),
) -> Path:
    """Turns a saved model or PEFT adapter into a GGUF file, as `ruddle convert` does with `flags`.

    It runs in a process of its own, so Ctrl-C stops it and the trainer's memory is untouched.
    """
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-c", _COMMAND, str(Path(__file__).parent.parent), "convert", *flags]
    command += [f"--output={os.fspath(output)}", f"--type={quantization}"]
    command += [f"--lora={os.fspath(lora)}"] if lora is not None else []
    command += ["--", os.fspath(source)]
    reason = None
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace") as process:
        try:
            for line in process.stderr or ():
                if line.startswith("error: "):
                    reason = line.removeprefix("error: ").strip()
                else:
                    print(line, end="", file=sys.stderr)  # A notebook shows only Python's own stream.
        except BaseException:
            process.kill()
            raise
    if process.returncode != 0:
        kind = ValueError if process.returncode == 2 else RuddleError
        raise kind(reason or f"the conversion ended with status {process.returncode}")
    return Path(output)
