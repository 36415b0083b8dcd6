"""OpenAI's Responses, with the official client."""

import json
import re

import openai
import pydantic
import pytest
from chatting import QUESTION, call, message
from openai.types.responses import Response, ResponseStreamEvent
from random_llama import write_random_llama
from serving import Server, wait_until
from weather_agent import ANSWER, CALLS, CITY, NOTHING, THOUGHT, check_prompt, function, weather_agent

RESPONSES, COUNT = "/v1/responses", "/v1/responses/input_tokens"
TOOLS = [
    {"type": "function", "name": "weather", "parameters": CITY},
    {"type": "function", "name": "clock", "parameters": NOTHING},
]
FUNCTIONS = [function("weather", CITY), function("clock", NOTHING)]
OFF = {"effort": "none"}
PATCH = '*** Begin Patch\n+say "é"\n*** End Patch'
CODEX_CALLS = [
    ("mcp__sky__weather", {"city": "Oslo"}),
    ("apply_patch", {"input": PATCH}),
    ("tool_search", {"query": "sea"}),
]
CODEX_TOOLS = [
    TOOLS[1],
    {"type": "namespace", "name": "mcp__sky", "description": "The sky", "tools": [TOOLS[0], TOOLS[1]]},
    {"type": "web_search", "external_web_access": False},
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
    },
    {"type": "tool_search", "execution": "client", "parameters": NOTHING},
]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def server(session_ruddle):
    with weather_agent(session_ruddle) as server:
        yield server


@pytest.fixture(scope="module")
def codex_server(session_ruddle):
    with weather_agent(session_ruddle, calls=CODEX_CALLS) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


def summary(response):
    def shown(item):
        if item.type == "function_call":
            return item.name, json.loads(item.arguments) if item.status == "completed" else item.arguments
        return item.input if item.type == "custom_tool_call" else "".join(part.text for part in item.content)

    return [*map(shown, response.output)]


def check_events(events):
    """They are numbered, each item's stand together, and its deltas add up to it."""
    assert [event.sequence_number for event in events] == [*range(len(events))]
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    indices = [event.output_index for event in events[2:-1]]
    assert indices == sorted(indices)
    for index, item in enumerate(response.output):
        added, *own, done = [event for event in events[2:-1] if event.output_index == index]
        assert (added.type, added.item.id, done.item) == ("response.output_item.added", item.id, item)
        assert all(event.item_id == item.id for event in own)
        if item.type != "tool_search_call":
            whole = getattr(item, "arguments", None) or getattr(item, "input", None) or item.content[0].text
            assert "".join(event.delta for event in own if event.type.endswith(".delta")) == whole


def create(client, stream=False, input=(QUESTION,), **fields):
    request = {"model": "any", "input": input, "max_output_tokens": 300, **fields}
    answer = client.responses.with_raw_response.create(**request, stream=stream)
    assert "X-Ignored-Fields" not in answer.headers
    if stream:
        events = [EVENT.validate_python(event.to_dict()) for event in answer.parse()]
        check_events(events)
    response = events[-1].response if stream else Response.model_validate(answer.parse().to_dict())
    assert answer.headers.get("X-Response-Id") == (response.id if fields.get("store", True) else None)
    return response


def ask(client, **fields):
    whole, streamed = create(client, **fields), create(client, stream=True, **fields)
    assert (summary(whole), whole.status) == (summary(streamed), streamed.status)
    return whole


def output(call_id, text, type="function_call_output"):
    return {"type": type, "call_id": call_id, "output": text}


def as_dicts(items):
    return [item if isinstance(item, dict) else item.to_dict() for item in items]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("memory", ["items", "references", "previous_response_id"])
def test_a_tool_loop_of_two_rounds_gets_its_reasoning_back_and_reuses_its_prefix(
    server, client, stream, memory
):
    fields = {"tools": TOOLS, "instructions": f"{stream} {memory}", "store": memory != "items"}
    history, chat, before = [], [message("system", fields["instructions"])], 0

    def send(*items):
        history.extend(items)
        response = create(client, stream, history, **fields)
        if memory == "previous_response_id":
            history.clear()
            fields["previous_response_id"] = response.id
        elif memory == "references":
            history.extend({"type": "item_reference", "id": item.id} for item in response.output)
        else:
            history.extend(response.output)
        return response

    for _ in range(2):
        reply = send(QUESTION)
        assert summary(reply) == [THOUGHT, "Looking.", *CALLS] and reply.status == "completed"
        assert reply.usage.input_tokens_details.cached_tokens >= before - 64
        assert 0 < reply.usage.output_tokens_details.reasoning_tokens < reply.usage.output_tokens
        calls = reply.output[2:]
        assert len({each.call_id for each in calls}) == 2
        answer = send(*(output(each.call_id, "Fine") for each in calls))
        assert answer.output_text == ANSWER
        before = answer.usage.input_tokens

        written = [call(each.call_id, each.name, each.arguments) for each in calls]
        chat += [QUESTION, message("assistant", "Looking.", reasoning_content=THOUGHT, tool_calls=written)]
        chat += [
            *(message("tool", "Fine", tool_call_id=c.call_id) for c in calls),
            message("assistant", ANSWER),
        ]
    request = {"input": as_dicts([*history, QUESTION]), **fields}
    check_prompt(server, COUNT, request, messages=[*chat, QUESTION], tools=FUNCTIONS)


def test_the_clients_helpers_rebuild_a_stream_and_parse_structured_output(client):
    class Forecast(pydantic.BaseModel):
        sunny: bool

    with client.responses.stream(model="any", input="Hi", tools=TOOLS) as stream:
        response = stream.get_final_response()
    assert summary(response) == [THOUGHT, "Looking.", *CALLS]
    results = [output(each.call_id, "Fine") for each in response.output[2:]]
    assert create(client, input=[QUESTION, *response.output, *results], tools=TOOLS).output_text == ANSWER
    count = client.responses.input_tokens.count(model="any", input="Hi", tools=TOOLS)
    assert count.input_tokens == response.usage.input_tokens

    parsed = client.responses.parse(model="any", input="Hi", text_format=Forecast, max_output_tokens=200)
    assert isinstance(parsed.output_parsed, Forecast) and parsed.output[0].type == "reasoning"


@pytest.mark.parametrize("stream", [False, True])
def test_codexs_nested_tools_are_offered_and_routed_back_and_hosted_ones_skipped(codex_server, stream):
    with codex_server.client() as client:
        response = create(client, stream, tools=CODEX_TOOLS, reasoning=OFF, store=False)
        _, nested, custom, search = response.output
        assert (nested.namespace, nested.name, json.loads(nested.arguments)) == (
            "mcp__sky",
            "weather",
            {"city": "Oslo"},
        )
        assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", PATCH)
        assert (search.type, search.execution, search.arguments) == (
            "tool_search_call",
            "client",
            {"query": "sea"},
        )
        assert [tool.type for tool in response.tools] == ["function", "namespace", "custom", "tool_search"]
    wait_until(lambda: "tools[2]: skipping web_search" in codex_server.log, "the line about the skipped tool")

    found = {
        "type": "namespace",
        "name": "sea",
        "description": "",
        "tools": [{**TOOLS[0], "defer_loading": True}],
    }
    request = {
        "instructions": "Be Codex",
        "input": [
            {
                "type": "message",
                "id": "msg_1",
                **message("developer", [{"type": "input_text", "text": "Rules"}]),
            },
            QUESTION,
            *as_dicts(response.output),
            output(nested.call_id, [{"type": "input_image", "image_url": "data:,"}]),
            output(custom.call_id, "Done", "custom_tool_call_output"),
            {
                "type": "tool_search_output",
                "call_id": search.call_id,
                "execution": "client",
                "tools": [found],
            },
            message("developer", "Late"),
        ],
        "tools": CODEX_TOOLS,
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "prompt_cache_key": "a session",
        "client_metadata": {"turn_id": "1"},
    }
    arguments = [
        nested.arguments,
        *(json.dumps(a, ensure_ascii=False) for _, a in CODEX_CALLS[1:]),
    ]
    calls = [call("", name, text) for (name, _), text in zip(CODEX_CALLS, arguments, strict=True)]
    unseen = "Error: the tool's input_image can't be shown, because you can read only text."
    chat = [
        *(message("system", text) for text in ["Be Codex", "Rules", "Keep your answers brief."]),
        QUESTION,
        message("assistant", "Looking.", tool_calls=calls),
        *(message("tool", text) for text in [unseen, "Done", "Added to your tools: sea"]),
        message("system", "Late"),
    ]
    text_input = {"input": {"type": "string", "description": "The tool's whole input, as plain text"}}
    functions = [
        FUNCTIONS[1],
        function("mcp__sky__weather", CITY, "About all tools of mcp__sky: The sky"),
        function("mcp__sky__clock", NOTHING),
        function(
            "apply_patch",
            {"type": "object", "properties": text_input, "required": ["input"]},
            "The input must follow this Lark grammar:\nstart: /.+/",
        ),
        function("tool_search", NOTHING),
        function("sea__weather", CITY),
    ]
    check_prompt(codex_server, COUNT, request, messages=chat, tools=functions)


def test_tool_choice(client):
    def choose(choice, tools=TOOLS, **fields):
        return summary(
            ask(client, tools=tools, tool_choice=choice, reasoning=OFF, max_output_tokens=100, **fields)
        )

    clock = {"type": "function", "name": "clock"}
    assert choose("auto", parallel_tool_calls=False) == ["Looking.", CALLS[0]]
    assert choose(clock) == [CALLS[1]]
    assert {name for name, _ in choose("required")} <= {"weather", "clock"}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [clock]}
    assert choose(allowed, parallel_tool_calls=False) == ["Looking.", CALLS[1]]
    (words,) = choose("none")
    assert words.startswith("Looking.") and "<tool_call>" not in words

    pattern = {"type": "grammar", "syntax": "regex", "definition": r"[A-Z]{2}\d|no"}
    (code,) = choose(
        {"type": "custom", "name": "code"}, [{"type": "custom", "name": "code", "format": pattern}]
    )
    assert re.fullmatch(pattern["definition"], code)


def test_reasoning_comes_back_from_whichever_field_the_client_kept(server, client):
    item = create(client, include=["reasoning.encrypted_content"], store=False).output[0]
    summarized = {"summary": [{"type": "summary_text", "text": THOUGHT}], "encrypted_content": "gAAAA"}
    chat = [QUESTION, message("assistant", "Yes", reasoning_content=THOUGHT), QUESTION]
    for kept in [{"encrypted_content": item.encrypted_content, "summary": []}, summarized]:
        items = [QUESTION, {"type": "reasoning", **kept}, message("assistant", "Yes"), QUESTION]
        check_prompt(server, COUNT, {"input": items}, messages=chat)


def test_the_token_limit_leaves_the_response_and_its_last_item_incomplete(client):
    response = ask(client, tools=TOOLS, reasoning=OFF, max_output_tokens=14)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in response.output] == ["completed", "incomplete"]
    assert response.usage.total_tokens - response.usage.input_tokens == response.usage.output_tokens == 14


def test_only_an_unfinished_message_is_continued(random_server):
    def chat(*messages, **fields):
        body = {"messages": messages, "max_tokens": 8, "temperature": 0, **fields}
        reply = random_server.post("/v1/chat/completions", body).json
        return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]

    with random_server.client() as client:

        def respond(*items, **fields):
            response = create(client, input=items, max_output_tokens=8, temperature=0, **fields)
            return response.id, (response.output_text, response.usage.input_tokens)

        start = message("assistant", "It is")
        item = {"type": "message", **message("assistant", [{"type": "output_text", "text": "It is"}])}
        id, continued = respond(QUESTION, start)
        assert continued == respond(QUESTION, {**item, "status": "incomplete"})[1] == chat(QUESTION, start)
        assert respond(QUESTION, item)[1] == chat(QUESTION, start, continue_final_message=False)
        whole = message("assistant", "It is" + continued[0])
        assert respond(QUESTION, previous_response_id=id)[1] == chat(QUESTION, whole, QUESTION)


def test_a_stored_response_is_retrieved_and_deleted_and_its_instructions_are_not_inherited(server, client):
    response = create(
        client, stream=True, instructions="Once", metadata={"a": "b"}, reasoning=OFF, max_output_tokens=2
    )
    assert client.responses.retrieve(response.id).to_dict() == response.to_dict()
    chat = [QUESTION, message("assistant", response.output_text), QUESTION]
    check_prompt(server, COUNT, {"previous_response_id": response.id, "input": [QUESTION]}, messages=chat)
    client.responses.delete(response.id)
    for id in [response.id, create(client, store=False).id]:
        with pytest.raises(openai.NotFoundError, match=id):
            client.responses.retrieve(id)
        with pytest.raises(openai.BadRequestError, match="send the whole conversation") as refusal:
            create(client, previous_response_id=id)
        assert refusal.value.code == "previous_response_not_found"


@pytest.mark.slow
def test_a_full_store_drops_the_response_used_longest_ago(server):
    def add(megabytes):
        body = {"input": "Hi", "max_output_tokens": 0, "metadata": {"filler": "a" * (megabytes << 20)}}
        return f"{RESPONSES}/{server.post(RESPONSES, body).json['id']}"

    used, unused, large = add(0), add(0), add(22)
    assert server.get(used).status == 200
    newer = [add(22), add(22)]
    assert [server.request("DELETE", path).status for path in [unused, large, used, *newer]] == [
        404,
        404,
        200,
        200,
        200,
    ]


def test_a_prompt_that_is_too_long_fails_where_codex_looks_for_it(server, client):
    request = {"input": "a" * 9000, "truncation": "auto"}
    error = server.refusal(RESPONSES, request)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
    last = server.post(RESPONSES, {**request, "stream": True}).events[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")
    with pytest.raises(openai.APIError, match="exceeds the available context size"):
        create(client, stream=True, **request)


def test_a_failing_model_ends_the_stream_with_a_failed_response(ruddle, tmp_path):
    with Server(
        ruddle, write_random_llama(tmp_path / "nan.gguf", broken=True), "--device", "cpu", "-t", 1
    ) as server:
        assert "NaN" in server.refusal(RESPONSES, {"input": "Hi"}, 500)["message"]
        *_, error, failed = map(
            EVENT.validate_python, server.post(RESPONSES, {"input": "Hi", "stream": True}).events
        )
        assert (error.type, failed.type, failed.response.error.code) == (
            "error",
            "response.failed",
            "server_error",
        )


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": [message("tool", "x")]}, "input[0].role"),
        (
            {"input": [message("user", [{"type": "input_image", "image_url": "data:,"}])]},
            "input[0].content[0].type",
        ),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}, "input[0].type"),
        ({"tools": [FUNCTIONS[0]]}, "tools[0].name"),
        ({"tools": [{**TOOLS[0], "name": "mcp__sky__weather"}, CODEX_TOOLS[1]]}, "tools[1].tools[0].name"),
        ({"tools": CODEX_TOOLS, "tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(server, fields, param):
    assert server.refusal(RESPONSES, {"input": "Hi", **fields})["param"] == param
