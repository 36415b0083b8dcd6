"""The `ruddle` command, run from the package's library."""

import ctypes
import os
import signal
import sys

from ._library import library


def main() -> int:
    # Python's own handlers would wait until the command has ended, and hide a closed pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = [b"ruddle", *map(os.fsencode, sys.argv[1:])]
    status: int = library.ruddle_main(len(words), (ctypes.c_char_p * len(words))(*words))
    return status


if __name__ == "__main__":
    sys.exit(main())
