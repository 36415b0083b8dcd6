from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, overload

from . import _calls
from ._base import LoadedModel
from .types import ChatCompletion, ChatCompletionChunk, Completion, CompletionChunk

Prompt = str | Sequence[int]
Messages = Sequence[Mapping[str, Any]]


def _answer(call: _calls.Call) -> Any:
    results = call.results()
    return results if call.streams else next(results)


class Llama(LoadedModel):
    """A drop-in for llama-cpp-python's class. Any number of threads may call it at once, and are batched.

    Calls take that class's keyword arguments, and `timeout` in seconds.
    """

    @overload
    def create_completion(
        self, prompt: Prompt, *, stream: Literal[True], **options: Any
    ) -> Iterator[CompletionChunk]: ...
    @overload
    def create_completion(
        self, prompt: Prompt, *, stream: Literal[False] = False, **options: Any
    ) -> Completion: ...
    def create_completion(self, prompt: Prompt, **options: Any) -> Any:
        return _answer(_calls.completion(self._model, prompt, options))

    __call__ = create_completion

    @overload
    def create_chat_completion(
        self, messages: Messages, *, stream: Literal[True], **options: Any
    ) -> Iterator[ChatCompletionChunk]: ...
    @overload
    def create_chat_completion(
        self, messages: Messages, *, stream: Literal[False] = False, **options: Any
    ) -> ChatCompletion: ...
    def create_chat_completion(self, messages: Messages, **options: Any) -> Any:
        return _answer(_calls.chat(self._model, messages, options))
