import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator
from typing import Any, Literal, overload

from . import _calls
from ._base import LoadedModel
from .llama import Messages, Prompt
from .types import ChatCompletion, ChatCompletionChunk, Completion, CompletionChunk


async def _results(call: _calls.Call) -> AsyncGenerator[Any, None]:
    """A thread of its own waits for the call, as the loop's executor has only a few."""
    loop = asyncio.get_running_loop()
    queue: asyncio.Queue[Any] = asyncio.Queue()

    def forward() -> None:
        ending = None
        try:
            for result in call.results():
                loop.call_soon_threadsafe(queue.put_nowait, result)
        except Exception as error:
            ending = error
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(queue.put_nowait, ending)

    threading.Thread(target=forward, daemon=True).start()
    try:
        while (item := await queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        call.request.cancel()


async def _answer(call: _calls.Call) -> Any:
    if call.streams:
        return _results(call)
    async with contextlib.aclosing(_results(call)) as results:
        return await anext(results)


class AsyncLlama(LoadedModel):
    """Llama for asyncio. Cancelling a task cancels its request. The constructor blocks while it loads."""

    @overload
    async def create_completion(
        self, prompt: Prompt, *, stream: Literal[True], **options: Any
    ) -> AsyncGenerator[CompletionChunk, None]: ...
    @overload
    async def create_completion(
        self, prompt: Prompt, *, stream: Literal[False] = False, **options: Any
    ) -> Completion: ...
    async def create_completion(self, prompt: Prompt, **options: Any) -> Any:
        return await _answer(_calls.completion(self._model, prompt, options))

    __call__ = create_completion

    @overload
    async def create_chat_completion(
        self, messages: Messages, *, stream: Literal[True], **options: Any
    ) -> AsyncGenerator[ChatCompletionChunk, None]: ...
    @overload
    async def create_chat_completion(
        self, messages: Messages, *, stream: Literal[False] = False, **options: Any
    ) -> ChatCompletion: ...
    async def create_chat_completion(self, messages: Messages, **options: Any) -> Any:
        return await _answer(_calls.chat(self._model, messages, options))
