"""Anthropic's Messages, with the official client."""

import json
import random

import anthropic
import pydantic
import pytest
from chatting import QUESTION, call, message
from random_llama import write_random_llama
from replaying_model import PIECE_BYTES
from serving import PATIENCE, Server
from weather_agent import ANSWER, CALLS, CITY, NOTHING, THOUGHT, check_prompt, function, weather_agent

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens?beta=true"
TOOLS = [{"name": "weather", "input_schema": CITY}, {"name": "clock", "input_schema": NOTHING}]
FUNCTIONS = [function("weather", CITY), function("clock", NOTHING)]
ADAPTIVE = {"type": "adaptive"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)


@pytest.fixture(scope="module")
def server(session_ruddle):
    with weather_agent(session_ruddle) as server:
        yield server


def client_of(server, api_key="none"):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=server.url, api_key=api_key, max_retries=0, timeout=PATIENCE, http_client=http
    )


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(id, name, input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def result(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def summary(reply):
    shown = {
        "thinking": lambda b: b.thinking,
        "text": lambda b: b.text,
        "tool_use": lambda b: (b.name, b.input),
    }
    return [shown[block.type](block) for block in reply.content]


def create(client, stream=False, messages=(QUESTION,), max_tokens=300, **fields):
    request = {"model": "any", "messages": messages, "max_tokens": max_tokens, **fields}
    if not stream:
        answer = client.messages.with_raw_response.create(**request)
        assert "X-Ignored-Fields" not in answer.headers
        return anthropic.types.Message.model_validate(answer.json())
    with client.messages.stream(**request) as events:
        assert "X-Ignored-Fields" not in events.response.headers
        return events.get_final_message()


def ask(client, **fields):
    """It checks that the client rebuilds the same from a stream."""
    whole, streamed = create(client, **fields), create(client, stream=True, **fields)
    facts = [(summary(m), m.stop_reason, m.stop_sequence, m.usage.output_tokens) for m in (whole, streamed)]
    assert facts[0] == facts[1]
    return whole


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_tool_loop_of_two_rounds_gets_its_thinking_back_and_reuses_its_prefix(
    server, client, stream, display
):
    fields = {"tools": TOOLS, "thinking": {**ADAPTIVE, "display": display}, "system": f"{stream} {display}"}
    history, chat, before = [], [message("system", fields["system"])], 0
    for _ in range(2):
        history.append(QUESTION)
        reply = create(client, stream, history, **fields)
        assert summary(reply) == ["" if display == "omitted" else THOUGHT, "Looking.", *CALLS]
        assert reply.stop_reason == "tool_use" and reply.usage.cache_read_input_tokens >= before - 64
        ids = [block.id for block in reply.content[2:]]
        assert len(set(ids)) == 2
        history += [message("assistant", reply.content), message("user", [result(id, "Fine") for id in ids])]
        answer = create(client, stream, history, **fields)
        assert (summary(answer), answer.stop_reason) == ([ANSWER], "end_turn")
        history.append(message("assistant", answer.content))
        before = prompt_tokens(answer.usage)

        calls = [
            call(id, name, json.dumps(input, ensure_ascii=False))
            for id, (name, input) in zip(ids, CALLS, strict=True)
        ]
        chat += [QUESTION, message("assistant", "Looking.", reasoning_content=THOUGHT, tool_calls=calls)]
        chat += [*(message("tool", "Fine", tool_call_id=id) for id in ids), message("assistant", ANSWER)]
    sent = json.loads(json.dumps(history[:-1], default=lambda block: block.to_dict()))
    check_prompt(server, COUNT, {"messages": sent, **fields}, messages=chat[:-1], tools=FUNCTIONS)


def test_the_clients_own_tool_runner_reaches_the_answer(client):
    asked = []

    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Tells the weather."""
        asked.append(city)
        return "Sunny"

    @anthropic.beta_tool
    def clock() -> str:
        """Tells the time."""
        raise RuntimeError("It has stopped")

    runner = client.beta.messages.tool_runner(
        model="any", max_tokens=300, messages=[QUESTION], tools=[weather, clock]
    )
    assert summary(runner.until_done()) == [ANSWER] and asked == ["Zürich 😸"]


def test_events_are_named_typed_and_in_order(server):
    answer = server.post(
        MESSAGES, {"messages": [QUESTION], "tools": TOOLS, "thinking": ADAPTIVE, "stream": True}
    )
    names = [line.removeprefix("event: ") for line in answer.text.split("\n") if line.startswith("event: ")]
    assert names == [event["type"] for event in answer.events] and "[DONE]" not in answer.text
    events = [EVENT.validate_python(event) for event in answer.events if event["type"] != "ping"]
    steps = [(event.type, getattr(event, "index", None)) for event in events]
    blocks = [(f"content_block_{step}", index) for index in range(4) for step in ["start", "delta", "stop"]]
    assert [*dict.fromkeys(steps)] == [
        ("message_start", None),
        *blocks,
        ("message_delta", None),
        ("message_stop", None),
    ]
    assert steps.count(("content_block_delta", 2)) > 3
    assert prompt_tokens(events[0].message.usage) == prompt_tokens(events[-2].usage)


def test_tool_choice(client):
    def choose(**choice):
        return summary(ask(client, tools=TOOLS, tool_choice=choice, max_tokens=100))

    assert choose(type="auto", disable_parallel_tool_use=True) == ["Looking.", CALLS[0]]
    assert choose(type="tool", name="clock") == [CALLS[1]]
    assert {name for name, _ in choose(type="any")} <= {"weather", "clock"}
    (words,) = choose(type="none")
    assert words.startswith("Looking.") and "<tool_call>" not in words


def test_thinking_is_off_unless_asked_for_and_keeps_to_its_budget(client):
    for fields in [{}, {"thinking": {"type": "disabled"}}, {"output_config": {"effort": "high"}}]:
        assert summary(ask(client, tools=TOOLS, **fields)) == ["Looking.", *CALLS]
    reply = ask(client, tools=TOOLS, thinking={"type": "enabled", "budget_tokens": 4})
    thought, *rest = summary(reply)
    assert (
        THOUGHT.startswith(thought) and 0 < len(thought) <= 5 * PIECE_BYTES and rest == ["Looking.", *CALLS]
    )
    assert 4 <= reply.usage.output_tokens_details.thinking_tokens < 10


def test_each_way_to_stop_has_its_reason(client):
    reply = ask(client, stop_sequences=["never", "king"])
    assert (summary(reply), reply.stop_reason, reply.stop_sequence) == (["Loo"], "stop_sequence", "king")
    for limit in [0, 2]:
        reply = ask(client, max_tokens=limit)
        assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", limit)
    cut = create(client, tools=TOOLS, max_tokens=14)
    assert cut.stop_reason == "max_tokens" and cut.content[-1].input["INVALID_JSON"].startswith('{"c')


def test_a_full_context_is_told_in_the_words_that_claude_code_looks_for(ruddle):
    with weather_agent(ruddle, "-c", 256) as small, client_of(small) as client:
        spent = client.messages.count_tokens(model="any", messages=[message("user", "")]).input_tokens
        nearly = [message("user", "a" * (255 - spent))]
        assert ask(client, messages=nearly).stop_reason == "model_context_window_exceeded"
        too_long = [message("user", "a" * (256 - spent))]
        assert client.messages.count_tokens(model="any", messages=too_long).input_tokens == 256
        for stream in [False, True]:
            with pytest.raises(
                anthropic.BadRequestError, match="prompt is too long: 256 tokens > 255 maximum"
            ):
                create(client, stream, too_long)


def test_a_prefill_is_continued_and_not_repeated(random_server):
    chat = [QUESTION, message("assistant", "It is")]
    request = {"messages": chat, "max_tokens": 12, "temperature": 0}
    expected = random_server.post("/v1/chat/completions", request).json
    reply = random_server.post(
        MESSAGES, {**request, "messages": [QUESTION, message("assistant", [text("It is")])]}
    ).json
    assert reply["content"] == [text(expected["choices"][0]["message"]["content"])]
    assert random_server.post(COUNT, request).json == {"input_tokens": expected["usage"]["prompt_tokens"]}


def test_structured_output_parses_into_the_clients_type(client):
    class Forecast(pydantic.BaseModel):
        sunny: bool

    reply = client.messages.parse(model="any", max_tokens=200, messages=[QUESTION], output_format=Forecast)
    assert isinstance(reply.parsed_output, Forecast)


def test_claude_codes_billing_line_does_not_spoil_the_prefix(client):
    instructions = "".join(random.Random(12).choices("abcdefgh ", k=2000))

    def usage(value):
        billing = f"x-anthropic-billing-header: cc_version=2.1.37.fbe; cc_entrypoint=cli; cch={value};"
        system = [text(billing), text(instructions, cache_control={"type": "ephemeral"})]
        return create(client, stream=True, system=system, max_tokens=1).usage

    first, second = usage("a112b"), usage("5f0c9")
    assert first.input_tokens > 2000 and prompt_tokens(second) == prompt_tokens(first)
    assert second.input_tokens <= 32 and second.cache_read_input_tokens > 2000


def test_a_request_as_claude_code_sends_it(server):
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    deferred = [
        {"name": name, "input_schema": NOTHING, "defer_loading": True}
        for name in ["hidden", "found", "added"]
    ]
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "added"}},
        {
            "type": "tool_addition",
            "tool": {"type": "tool_definition", "definition": {"name": "new", "input_schema": CITY}},
        },
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "clock"}},
    ]
    results = [
        result("a", [{"type": "tool_reference", "tool_name": "found"}]),
        text("Go on"),
        result("b", "No such city", is_error=True),
        result("c", [text("A map:"), IMAGE], **cached),
    ]
    request = {
        "system": [text("x-anthropic-billing-header: cc_version=2.1;"), text("One"), text("Two", **cached)],
        "messages": [
            message("user", [text("Note"), text("Hi")]),
            message("user", [{"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}]),
            message("system", "Gone", clear_at="next_user_message"),
            message(
                "assistant",
                [{"type": "redacted_thinking", "data": "AAAA"}, *(use(id, "weather", {}) for id in "abc")],
            ),
            message("user", results),
            message("system", [text("Late", **cached), *changes]),
        ],
        "tools": TOOLS + deferred,
        "metadata": {"user_id": "someone"},
        "max_tokens": 32000,
        "thinking": {**ADAPTIVE, "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    unseen = "A map:\n\nError: the tool's image can't be shown, because you can read only text."
    outputs = {"a": "You can now call found.", "b": "Error: No such city", "c": unseen}
    chat = [
        message("system", "One\n\nTwo"),
        message("user", "Note\n\nHi\n\nT\n\nD"),
        message("assistant", None, tool_calls=[call(id, "weather", "{}") for id in "abc"]),
        *(message("tool", output, tool_call_id=id) for id, output in outputs.items()),
        message("user", "Go on"),
        message("system", "Late"),
    ]
    functions = [FUNCTIONS[0], function("found", NOTHING), function("added", NOTHING), function("new", CITY)]
    check_prompt(server, COUNT, request, messages=chat, tools=functions)


def test_thinking_is_cleared_from_all_but_the_last_turns(server):
    history, chat = [], []
    for turn in "123":
        thinking = {"type": "thinking", "thinking": f"Thought {turn}", "signature": "another service's"}
        history += [QUESTION, message("assistant", [thinking, text(turn)])]
        chat += [
            QUESTION,
            message("assistant", turn, reasoning_content=None if turn == "1" else f"Thought {turn}"),
        ]
    edit = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 2}}
    request = {
        "messages": [*history, QUESTION],
        "thinking": ADAPTIVE,
        "context_management": {"edits": [edit]},
    }
    check_prompt(server, COUNT, request, messages=[*chat, QUESTION])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": []}, "messages: must be an array"),
        ({"messages": [message("tool", "x")]}, "messages[0].role"),
        ({"messages": [message("user", [IMAGE])]}, "messages[0].content[0].type: only text"),
        ({"messages": [message("user", [{"type": "document", "source": {"type": "url"}}])]}, "only text"),
        ({"messages": [message("assistant", [use("a", "f", "{}")])]}, "content[0].input"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": TOOLS * 2}, "tools[2].name"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice.name"),
        ({"tool_choice": {"type": "any"}}, "no tool to call"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "edits[0].type"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
        ({"n": 2}, "one choice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, words):
    body = server.post(MESSAGES, {"messages": [QUESTION], "max_tokens": 1, **fields}, 400).json
    error = anthropic.types.ErrorResponse.model_validate(body).error
    assert error.type == "invalid_request_error" and words in error.message


def test_a_wrong_key_and_a_failing_model_raise_the_clients_errors(ruddle, tmp_path):
    broken = write_random_llama(tmp_path / "nan.gguf", broken=True)
    with Server(ruddle, broken, "--device", "cpu", "-t", 1, "--api-key", "secret") as server:
        with client_of(server, "guess") as client, pytest.raises(anthropic.AuthenticationError) as refusal:
            create(client)
        assert refusal.value.body["error"]["type"] == "authentication_error"
        for stream in [False, True]:
            with (
                client_of(server, "secret") as client,
                pytest.raises(anthropic.APIStatusError, match="NaN") as failure,
            ):
                create(client, stream)
            assert failure.value.body["error"]["type"] == "api_error"
