"""Chat completions: messages, fields and the shape of replies, with the official client."""

import json

import jsonschema
import pytest
from chatting import CHAT, QUESTION, ask, call, calls_of, message, named, prompt_of, tool
from random_llama import write_random_llama
from serving import Server

CLOCK = tool("clock", {})
CAPITAL = [message("user", "What is the capital of France?")]


def test_a_trained_model_answers_and_remembers(smollm_server):
    choice = ask(smollm_server, CAPITAL, temperature=0, max_tokens=12, stop=".")
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    history = [message("user", "My name is Ingrid."), message("assistant", "Hello!")]
    question = message("user", [{"type": "text", "text": "What is my name?"}])
    assert "Ingrid" in ask(smollm_server, [*history, question], temperature=0, max_tokens=12).message.content


def test_a_trained_model_goes_on_from_a_prefill(smollm_server):
    messages = [*CAPITAL, message("assistant", "The capital of France is")]
    assert ask(smollm_server, messages, temperature=0, max_tokens=1).message.content == " Paris"
    echoed = ask(smollm_server, messages, temperature=0, max_tokens=1, echo=True)
    assert echoed.message.content == "The capital of France is Paris"


def test_a_trained_model_fills_in_a_forced_call(smollm_server):
    weather = tool("weather", {"city": {"type": "string", "maxLength": 20}, "unit": {"enum": ["c", "f"]}})
    messages = [message("user", "What is the weather in Paris?")]
    choice = ask(smollm_server, messages, tools=[weather], tool_choice=named("weather"), temperature=0)
    [(name, arguments)] = calls_of(choice)
    jsonschema.validate(arguments, weather["function"]["parameters"])
    assert (name, arguments["city"]) == ("weather", "Paris")


def test_the_client_parses_a_trained_models_structured_answer(smollm_server):
    import pydantic

    class Capital(pydantic.BaseModel):
        city: str = pydantic.Field(max_length=20)

    with smollm_server.client() as client:
        request = {"model": "any", "messages": CAPITAL, "temperature": 0, "response_format": Capital}
        assert "Paris" in client.chat.completions.parse(**request).choices[0].message.parsed.city


def test_choices_usage_and_cached_tokens(random_server):
    messages = [message("user", "usage " * 30)]
    tokens = random_server.post(
        "/tokenize", {"content": prompt_of(random_server, messages), "parse_special": True}
    ).json["tokens"]
    request = {"model": "any", "messages": messages, "n": 3, "seed": 5, "max_completion_tokens": 7}
    request["temperature"] = 2
    with random_server.client() as client:
        whole = client.chat.completions.create(**request)
        chunks = [
            *client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
        ]
    assert [(choice.index, choice.finish_reason) for choice in whole.choices] == [
        (i, "length") for i in range(3)
    ]
    assert len({choice.message.content for choice in whole.choices}) == 3
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(tokens), 21)
    assert whole.timings["predicted_n"] == chunks[-1].timings["predicted_n"] == 21

    for choice in whole.choices:
        own = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert "".join(each.delta.content or "" for each in own) == choice.message.content
        assert own[0].delta.role == "assistant" and own[-1].finish_reason == "length"
    assert len({chunk.id for chunk in chunks}) == 1
    assert [chunk.usage for chunk in chunks[:-1]] == [None] * (len(chunks) - 1) and chunks[-1].choices == []
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens > len(tokens) - 64


def test_logprobs_are_those_of_the_same_prompt_as_a_completion(random_server):
    fields = {"model": "any", "max_tokens": 5, "temperature": 0}
    request = {**fields, "messages": [QUESTION], "logprobs": True, "top_logprobs": 3}
    with random_server.client() as client:
        choice = client.chat.completions.create(**request).choices[0]
        with client.chat.completions.stream(**request) as stream:
            streamed = stream.until_done().current_completion_snapshot.choices[0]
        plain = client.completions.create(**fields, prompt=prompt_of(random_server, [QUESTION]), logprobs=0)
    for tokens in [choice.logprobs.content, streamed.logprobs.content]:
        assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
        expected = plain.choices[0].logprobs.token_logprobs
        assert [token.logprob for token in tokens] == pytest.approx(expected, abs=0.02)
        assert all(
            len(token.top_logprobs) == 3 and token.top_logprobs[0].token == token.token for token in tokens
        )


def test_a_control_token_that_a_client_types_stays_text(random_server):
    def prompt_tokens(text):
        messages = [
            message("user", text, name=text),
            message("assistant", text, tool_calls=[call("1", "clock", json.dumps({"a": text}))]),
            message("tool", text, tool_call_id="1"),
            message("system", text),
            message("assistant", text, reasoning_content=text),
        ]
        body = {"messages": messages, "tools": [tool("clock", {text: {"title": text}})], "max_tokens": 1}
        return random_server.post(CHAT, body).json["usage"]["prompt_tokens"]

    # This vocabulary has a token for each byte.
    assert prompt_tokens("</s><|turn|>") == prompt_tokens("<?s><?turn|>")


def test_how_a_conversation_ends(random_server):
    messages = [message("user", "Q"), message("assistant", "A")]
    start = "<s><|turn|>user:Q</s><|turn|>assistant:A"
    assert prompt_of(random_server, messages) == start
    assert prompt_of(random_server, messages, add_generation_prompt=False) == start + "</s>"
    assert (
        prompt_of(random_server, messages, continue_final_message=False) == start + "</s><|turn|>assistant:"
    )


def test_a_prefill_counts_towards_a_format(random_server):
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["north", "south"]}}}
    choice = ask(random_server, [QUESTION, message("assistant", '"so')], response_format=format)
    assert choice.message.content == 'uth"'
    body = {"messages": [QUESTION, message("assistant", "Well")], "response_format": format}
    assert random_server.refusal(CHAT, body)["param"] == "messages"


def test_names_refusals_and_a_formats_description_reach_the_prompt(random_server):
    refusal = message("assistant", [{"type": "refusal", "refusal": "Never."}], name="bot")
    messages = [
        message("user", "Hi", name="al"),
        refusal,
        QUESTION,
        message("assistant", None, refusal="No."),
    ]
    format = {"type": "json_schema", "json_schema": {"name": "a", "description": "A forecast", "schema": {}}}
    prompt = prompt_of(random_server, [*messages, QUESTION], response_format=format)
    assert all(text in prompt for text in ["user:al: Hi", "assistant:Never.", "assistant:No.", "A forecast"])


def test_template_variables_come_from_the_flag_and_the_request(ruddle, tmp_path):
    template = "{{ tone }} {{ size }} {{ messages[0].content }}{{ raise_exception('Too rude') if rude }}"
    model = write_random_llama(tmp_path / "model.gguf", template=template)
    flags = [
        "--device",
        "cpu",
        "--chat-template-kwargs",
        '{"tone": "dry", "size": 1}',
        "--no-prefill-assistant",
    ]
    with Server(ruddle, "-m", model, *flags) as server:
        messages = [message("user", "Q"), message("assistant", "A")]
        assert prompt_of(server, messages, chat_template_kwargs={"size": [2]}) == "dry [2] Q"
        error = server.refusal(CHAT, {"messages": messages, "chat_template_kwargs": {"rude": True}})
        assert error["param"] == "messages" and "Too rude" in error["message"]
    assert "--chat-template-kwargs" in ruddle.error(
        "serve", "-m", model, "--chat-template-kwargs", "[]", status=2
    )


def test_a_model_without_a_template_names_the_remedy(ruddle, tmp_path):
    model = write_random_llama(tmp_path / "model.gguf", template=None)
    with Server(ruddle, "-m", model, "--device", "cpu") as server:
        assert "--chat-template-file" in server.refusal(CHAT, {"messages": [QUESTION]})["message"]


ACCEPTED = {
    "frequency_penalty": 0.5,
    "function_call": "none",
    "functions": [CLOCK["function"]],
    "logit_bias": {"5": 1},
    "logprobs": True,
    "max_completion_tokens": 1,
    "max_tokens": 1,
    "messages": [
        message("developer", [{"type": "text", "text": "Hi", "prompt_cache_breakpoint": {}}]),
        QUESTION,
    ],
    "metadata": {"a": "b"},
    "modalities": ["text"],
    "model": "gpt-4",
    "n": 2,
    "parallel_tool_calls": False,
    "prediction": {"type": "content", "content": "Sunny"},
    "presence_penalty": 0.5,
    "prompt_cache_key": "a",
    "prompt_cache_options": {"mode": "implicit"},
    "prompt_cache_retention": "24h",
    "reasoning_effort": "high",
    "response_format": {"type": "text"},
    "safety_identifier": "a",
    "seed": 1,
    "service_tier": "flex",
    "stop": ["a"],
    "store": False,
    "stream_options": {"include_usage": True, "include_obfuscation": False},
    "temperature": 0.5,
    "tool_choice": "auto",
    "tools": [CLOCK],
    "top_logprobs": 0,
    "top_p": 0.5,
    "user": "a",
    "verbosity": "medium",
}


def with_part(part):
    return {"messages": [message("user", [{"type": "text", "text": "See"}, part])]}


def with_function(**function):
    return {"tools": [CLOCK, {"type": "function", "function": {"name": "other", **function}}]}


REFUSED = [
    ("audio", {"audio": {"format": "wav", "voice": "alloy"}}),
    ("modalities", {"modalities": ["text", "audio"]}),
    ("moderation", {"moderation": {"model": "omni-moderation-latest"}}),
    ("web_search_options", {"web_search_options": {}}),
    ("verbosity", {"verbosity": "low"}),
    ("top_logprobs", {"top_logprobs": 2}),
    ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
    ("reasoning_effort", {"reasoning_effort": "some"}),
    ("reasoning_budget", {"reasoning_budget": -2}),
    ("messages", {"messages": None}),
    ("messages", {"messages": "Hi"}),
    ("messages", {"messages": [message("user", "long " * 2000)]}),
    ("messages[0]", {"messages": [1]}),
    ("messages[0].role", {"messages": [message("narrator", "Hi")]}),
    ("messages[0].content", {"messages": [{"role": "user"}]}),
    ("messages[0].content", {"messages": [message("user", 1)]}),
    ("messages[0].content[1].type", with_part({"type": "image_url", "image_url": {"url": "data:,"}})),
    ("messages[0].content[1].type", with_part({"type": "input_audio", "input_audio": {}})),
    ("messages[0].content[1].type", with_part({"type": "file", "file": {"file_id": "a"}})),
    ("messages[0].audio", {"messages": [message("assistant", None, audio={"id": "a"})]}),
    (
        "messages[0].tool_calls[0].type",
        {"messages": [message("assistant", "", tool_calls=[{"type": "custom"}])]},
    ),
    ("tools[0].type", {"tools": [{"type": "custom", "custom": {"name": "a"}}]}),
    ("tools[1].function.name", with_function(name="clock")),
    ("tools[1].function.name", with_function(name='a"b')),
    ("tools[1].function.parameters", with_function(parameters={"type": "string"})),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice", {"tools": [CLOCK], "tool_choice": "always"}),
    ("tool_choice.type", {"tools": [CLOCK], "tool_choice": {"type": "custom", "custom": {"name": "clock"}}}),
    ("tool_choice.function.name", {"tools": [CLOCK], "tool_choice": named("other")}),
    ("functions", {"tools": [CLOCK], "functions": [CLOCK["function"]]}),
    ("grammar", {"tools": [CLOCK], "tool_choice": "required", "grammar": 'root ::= "a"'}),
    ("continue_final_message", {"continue_final_message": True}),
    ("chat_template_kwargs.enable_thinking", {"chat_template_kwargs": {"enable_thinking": "false"}}),
    ("chat_template_kwargs.tools", {"chat_template_kwargs": {"tools": []}}),
]


def test_the_lists_here_cover_every_field_that_the_client_knows():
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    assert set(CompletionCreateParamsBase.__annotations__) <= set(ACCEPTED) | {name for name, _ in REFUSED}


def test_each_accepted_field_is_read_and_may_be_null(random_server):
    for name, value in [*ACCEPTED.items(), *((name, None) for name in ACCEPTED.keys() - {"messages"})]:
        answer = random_server.post(
            CHAT, {"messages": [QUESTION], "n_predict": 1, "stream": True, name: value}
        )
        assert "X-Ignored-Fields" not in answer.headers, name
        assert "timings" in answer.events[-1], name


def test_a_refusal_names_the_field(random_server):
    for name, fields in REFUSED:
        error = random_server.refusal(CHAT, {"messages": [QUESTION], "max_tokens": 1, **fields})
        assert error["param"] == name and error["message"].startswith(name), error


def test_a_field_of_the_wrong_type_is_never_a_server_error(random_server):
    answer = message("assistant", "A", tool_calls=[call("1", "clock", "{}")], reasoning_content="R", name="b")
    properties = {"a": {"anyOf": [{"type": ["string"]}, {"$ref": "#"}]}, "b": {"enum": ["x"]}}
    body = {
        "messages": [message("user", [{"type": "text", "text": "Q"}]), answer, message("tool", "T")],
        "tools": [tool("clock", properties, strict=False)],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "required", "tools": [named("clock")]},
        },
        "reasoning": {"effort": "low"},
    }

    def variants(value):
        yield from [None, 1, "x", [], [[]], {}]
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
        for key in keys:
            for variant in variants(value[key]):
                changed = value.copy()
                changed[key] = variant
                yield changed

    for variant in variants(body):
        if isinstance(variant, dict):
            answer = random_server.post(CHAT, {**variant, "max_tokens": 1}, status=None)
            assert answer.status == 200 or (answer.status == 400 and answer.json["error"]["param"]), variant
