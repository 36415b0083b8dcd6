"""llama-cpp-python's calls as requests to the server's routes, and the answers in its shapes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._handles import Model, Request

SHARED_DEFAULTS = {"top_p": 0.95, "min_p": 0.05, "top_k": 40, "repeat_penalty": 1.0}
SHARED_FIELDS = {*SHARED_DEFAULTS, "max_tokens", "temperature", "stream", "stop", "seed", "logprobs"}
SHARED_FIELDS |= {"frequency_penalty", "presence_penalty", "logit_bias", "typical_p", "tfs_z", "mirostat"}
SHARED_FIELDS |= {"mirostat_tau", "mirostat_eta"}
CHAT_FIELDS = {"functions", "function_call", "tools", "tool_choice", "response_format", "top_logprobs"}
CHAT_FIELDS |= {"chat_template_kwargs"}


class Call:
    """Starts at once. `options` are the caller's keyword arguments."""

    def __init__(
        self, model: Model, route: str, body: dict[str, Any], known: set[str], options: dict[str, Any]
    ) -> None:
        timeout, self._model_name = options.pop("timeout", None), options.pop("model", None)
        for name in ("logits_processor", "stopping_criteria"):
            if options.pop(name, None):
                raise NotImplementedError(
                    f"{name} can't run, as tokens are drawn on the device; use logit_bias, grammar or stop"
                )
        if grammar := options.pop("grammar", None):
            body[grammar.field] = grammar.value
        if "mirostat_mode" in options:
            options["mirostat"] = options.pop("mirostat_mode")
        if unknown := options.keys() - known - SHARED_FIELDS:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        body = SHARED_DEFAULTS | body | options
        if (body.get("max_tokens") or 0) <= 0:
            body["max_tokens"] = -1
        if body.get("logit_bias"):
            body["logit_bias"] = {
                str(token): max(float(bias), -1e9) for token, bias in body["logit_bias"].items()
            }
        self.streams, self._has_stop_strings = bool(body.get("stream")), bool(body.get("stop"))
        self.request = Request(
            model, route, {name: value for name, value in body.items() if value is not None}, timeout
        )

    def results(self) -> Iterator[Any]:
        """The whole answer, or its chunks."""
        for event in self.request.events():
            head = {key: event[key] for key in ("id", "object", "created", "model")}
            head["model"] = self._model_name or head["model"]
            if self.streams:
                for choice in event["choices"]:
                    yield from (head | {"choices": [part]} for part in _chunks_of(choice))
            else:
                choice = event["choices"][0]
                choice.get("message", {}).pop("refusal", None)
                yield head | {
                    "choices": [choice],
                    "usage": self._usage(event["usage"], choice["finish_reason"]),
                }

    def _usage(self, usage: dict[str, int], finish_reason: str) -> dict[str, int]:
        # The server counts the token that ends the answer, and llama-cpp-python doesn't.
        has_end_token = finish_reason != "length" and not self._has_stop_strings
        prompt, completion = usage["prompt_tokens"], usage["completion_tokens"] - has_end_token
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _chunks_of(choice: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The role has a chunk to itself, and so has the reason for finishing."""
    if "delta" in choice:
        delta = choice["delta"]
        yield choice | {"delta": {key: value for key, value in delta.items() if value or "role" not in delta}}
    elif choice["text"] and choice["finish_reason"]:
        yield choice | {"finish_reason": None}
        yield choice | {"text": "", "logprobs": None}
    else:
        yield choice


def completion(model: Model, prompt: str | Sequence[int], options: dict[str, Any]) -> Call:
    body = {"prompt": prompt if isinstance(prompt, str) else [int(token) for token in prompt]}
    return Call(
        model, "/v1/completions", {**body, "max_tokens": 16, "temperature": 0.8}, {"suffix", "echo"}, options
    )


def chat(model: Model, messages: Sequence[Mapping[str, Any]], options: dict[str, Any]) -> Call:
    body = {"messages": [dict(message) for message in messages], "temperature": 0.2}
    return Call(model, "/v1/chat/completions", body, CHAT_FIELDS, options)
