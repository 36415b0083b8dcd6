"""The C API's handles as objects. Each is freed only when it is collected, so no thread can be using it."""

import atexit
import contextlib
import ctypes
import importlib.util
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from ctypes import byref, c_int32, c_size_t, c_void_p, sizeof
from pathlib import Path
from typing import Any

from . import _library as api
from ._library import RuddleError, check, library

# Python handles Ctrl-C only between calls, so none waits for longer.
POLL_SECONDS = 0.05


def _free_with(owner: object, free: Callable[[c_void_p], None], handle: c_void_p) -> None:
    process = os.getpid()

    def release() -> None:
        if os.getpid() == process:  # A forked child lacks the threads that freeing waits for.
            free(handle)
        # In a collected cycle, other objects' finalizers may use the owner after this.
        handle.value = None

    weakref.finalize(owner, release).atexit = False  # At exit, daemon threads may still be in a call.


def _share_torchs_runtime() -> None:
    """A process can have one HIP runtime, so Ruddle takes PyTorch's if that has one. It imports nothing."""
    with contextlib.suppress(ImportError, OSError, ValueError):
        spec = importlib.util.find_spec("torch")
        if (
            spec
            and spec.origin
            and (runtime := Path(spec.origin).with_name("lib") / "libamdhip64.so").exists()
        ):
            ctypes.CDLL(str(runtime))


class Model:
    def __init__(self, name: str, flags: Sequence[str]) -> None:
        _share_torchs_runtime()
        words = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
        options = api.ModelOptions(size=sizeof(api.ModelOptions), flags=words, flag_count=len(flags))
        self._handle, self._process = c_void_p(), os.getpid()
        status = library.ruddle_model_open(os.fsencode(name), options, byref(self._handle))
        try:
            check(status)
        except RuddleError as error:
            raise ValueError(str(error)) from None  # As llama-cpp-python does for a model that won't load.
        _free_with(self, library.ruddle_model_free, self._handle)
        _open_models.add(self)
        self.info = api.ModelInfo(size=sizeof(api.ModelInfo))
        check(library.ruddle_model_get_info(self._handle, self.info))

    @classmethod
    def open(cls, name: str, flags: Sequence[str]) -> "Model":
        """Ctrl-C ends the wait. The loading goes on in its thread, and its result is dropped."""
        opened: futures.Future[Model] = futures.Future()

        def load() -> None:
            try:
                opened.set_result(cls(name, flags))
            except BaseException as error:
                opened.set_exception(error)

        threading.Thread(target=load, daemon=True).start()
        while not futures.wait([opened], POLL_SECONDS).done:
            pass
        return opened.result()

    @property
    def handle(self) -> c_void_p:
        if os.getpid() != self._process:
            raise RuddleError("a model doesn't survive a fork; load it in each worker, after the fork")
        return self._handle

    def close(self) -> None:
        if os.getpid() == self._process:
            library.ruddle_model_close(self._handle)

    def tokenize(self, text: bytes, flags: int) -> list[int]:
        return list(self._filled(library.ruddle_tokenize, text, len(text), flags, c_int32))

    def detokenize(self, tokens: Sequence[int], flags: int) -> bytes:
        items = (c_int32 * len(tokens))(*tokens)
        if list(items) != list(tokens):
            raise ValueError("a token is out of range")
        return bytes(self._filled(library.ruddle_detokenize, items, 8 * len(tokens), flags, ctypes.c_char))

    def _filled(self, function: Callable[..., int], source: Any, guess: int, flags: int, item: Any) -> Any:
        count = c_size_t(guess + 2)
        while True:
            buffer = (item * count.value)()
            status = function(self.handle, source, len(source), flags, buffer, len(buffer), byref(count))
            if status != api.NO_ROOM:
                check(status)
                return buffer[: count.value]


_open_models: "weakref.WeakSet[Model]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Before the GPU's runtime is torn down under the engine's threads."""
    for model in list(_open_models):
        model.close()


class Request:
    """It runs from the moment that it is made, until it ends or is cancelled or collected."""

    def __init__(self, model: Model, route: str, body: dict[str, Any], timeout: float | None) -> None:
        self._model, self._timeout, self._start = model, timeout, time.monotonic()
        self._handle = c_void_p()
        text = json.dumps(body, allow_nan=False).encode()
        check(library.ruddle_request_start(model.handle, route.encode(), text, byref(self._handle)))
        _free_with(self, library.ruddle_request_free, self._handle)

    def cancel(self) -> None:
        library.ruddle_request_cancel(self._handle)

    def events(self) -> Iterator[Any]:
        event = api.Event(size=sizeof(api.Event))
        try:
            while True:
                wait = POLL_SECONDS
                if self._timeout is not None:
                    wait = min(wait, self._start + self._timeout - time.monotonic())
                    if wait <= 0:
                        raise TimeoutError(f"the answer wasn't finished after {self._timeout} s")
                status = check(library.ruddle_request_next(self._handle, round(1000 * wait), event))
                if status == api.DONE:
                    return
                if status == api.OK:
                    yield json.loads(event.json)
        finally:
            self.cancel()
