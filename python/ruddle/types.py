"""The dictionaries that calls return, which are llama-cpp-python's."""

from typing import Any, TypedDict


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Head(TypedDict):
    id: str
    object: str
    created: int
    model: str


class _Choice(TypedDict):
    index: int
    logprobs: dict[str, Any] | None
    finish_reason: str | None


class CompletionChoice(_Choice):
    text: str


class CompletionChunk(_Head):
    choices: list[CompletionChoice]


class Completion(CompletionChunk):
    usage: Usage


class Message(TypedDict, total=False):
    role: str
    content: str | None
    tool_calls: list[dict[str, Any]]
    function_call: dict[str, str]


class ChatChoice(_Choice):
    message: Message


class ChatCompletion(_Head):
    choices: list[ChatChoice]
    usage: Usage


class ChatChunkChoice(_Choice):
    delta: Message


class ChatCompletionChunk(_Head):
    choices: list[ChatChunkChoice]
