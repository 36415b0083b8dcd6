"""The declarations of ruddle.h. ctypes releases the GIL in every call."""

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

OK, DONE, WAITING = 0, 1, 2
INVALID, TOO_LONG, NO_ROOM, NO_MEMORY = -2, -3, -4, -7
LOG_INFO, LOG_WARNING = 1, 2
TOKENS_BOS, TOKENS_CONTROL = 1, 2


class RuddleError(RuntimeError):
    """The model failed or was closed. Bad arguments raise ValueError instead."""


class ModelOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("context", c_int32),
        ("threads", c_int32),
        ("flags", POINTER(c_char_p)),
        ("flag_count", c_size_t),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("path", c_char_p),
        ("context", c_int32),
        ("vocabulary_size", c_int32),
        ("bos_token", c_int32),
        ("eos_token", c_int32),
    )


class Event(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("json", c_char_p), ("text", c_char_p), ("text_size", c_size_t))


# Each function's result, then its parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "set_log": (None, c_int, c_void_p, c_void_p),
    "model_open": (c_int, c_char_p, POINTER(ModelOptions), POINTER(c_void_p)),
    "model_close": (None, c_void_p),
    "model_free": (None, c_void_p),
    "model_get_info": (c_int, c_void_p, POINTER(ModelInfo)),
    "tokenize": (c_int, c_void_p, c_char_p, c_size_t, c_uint32, c_void_p, c_size_t, POINTER(c_size_t)),
    "detokenize": (c_int, c_void_p, c_void_p, c_size_t, c_uint32, c_void_p, c_size_t, POINTER(c_size_t)),
    "request_start": (c_int, c_void_p, c_char_p, c_char_p, POINTER(c_void_p)),
    "request_next": (c_int, c_void_p, c_int32, POINTER(Event)),
    "request_cancel": (None, c_void_p),
    "request_free": (None, c_void_p),
    "main": (c_int, c_int, POINTER(c_char_p)),
}


def _load() -> ctypes.CDLL:
    own = Path(__file__).with_name("libruddle.dll" if sys.platform == "win32" else "libruddle.so")
    loaded = ctypes.CDLL(os.path.abspath(os.environ.get("RUDDLE_LIBRARY") or own))
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, f"ruddle_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


library = _load()


def version() -> str:
    return str(library.ruddle_version().decode())


def check(status: int) -> int:
    if status >= 0:
        return status
    kinds = {INVALID: ValueError, TOO_LONG: ValueError, NO_MEMORY: MemoryError}
    raise kinds.get(status, RuddleError)(library.ruddle_last_error().decode(errors="replace"))
