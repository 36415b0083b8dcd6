"""Chat completions with each published template. Jinja2 renders what the model is made to say."""

import json
import os
import re
from dataclasses import dataclass
from datetime import datetime

import jinja2.sandbox
import jsonschema
import pytest
from chatting import (
    ORDER,
    QUESTION,
    ask,
    call,
    calls_of,
    hermes,
    message,
    named,
    prompt_of,
    reasoning_of,
    tool,
)
from replaying_model import replaying
from serving import Server

HERMES = ("<tool_call>", "<|im_end|>")
MISTRAL = ("[TOOL_CALLS]", "</s>")
DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>")
# Where the calls start and end in what a template renders. The others get the generic format.
TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": HERMES,
    "Qwen-Qwen3-0.6B": HERMES,
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": HERMES,
    "Qwen3-Coder": HERMES,
    "Qwen3.5-4B": HERMES,
    "GLM-4.7-Flash": ("<tool_call>", "\0"),
    "meta-llama-Llama-3.1-8B-Instruct": ('{"name"', "<|eot_id|>"),
    "mistralai-Mistral-Nemo-Instruct-2407": MISTRAL,
    "Mistral-Small-3.2-24B-Instruct-2506": MISTRAL,
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": DEEPSEEK,
    "deepseek-ai-DeepSeek-V3.1": DEEPSEEK,
    "google-gemma-4-31B-it": ("<|tool_call>", "<|tool_response>"),
    "openai-gpt-oss-120b": (" to=functions.", "<|call|>"),
    "HuggingFaceTB-SmolLM3-3B": None,
    "google-gemma-2-2b-it": None,
    "microsoft-Phi-3.5-mini-instruct": None,
}
ONE_CALL = {"meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"}

TYPES = {
    "city": "string",
    "zip": "string",
    "days": "integer",
    "hot": "boolean",
    "at": "array",
    "more": "object",
}
WEATHER = tool("weather", {key: {"type": kind, "description": key} for key, kind in TYPES.items()})
CLOCK = tool("clock", {})
ARGUMENTS = {
    "city": 'Zü"rich\n <b>',
    "zip": "8001",
    "days": 3,
    "hot": True,
    "at": [1.5, "x"],
    "more": {"a": None},
}


def render(source, messages, **variables):
    """As transformers sets Jinja up."""

    def refuse(reason):
        raise jinja2.TemplateError(reason)

    jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    jinja.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    return jinja.from_string(source).render(messages=messages, bos_token="<s>", eos_token="</s>", **variables)


@dataclass
class Served:
    name: str
    source: str
    calls: list
    script: str
    server: Server


@pytest.fixture(scope="module", params=TEMPLATES)
def served(request, test_data, session_ruddle):
    source = (test_data / "templates" / f"{request.param}.jinja").read_text("utf-8")
    calls = [("weather", ARGUMENTS), ("clock", {})][: 1 if request.param in ONE_CALL else 2]
    if TEMPLATES[request.param]:
        start, end = TEMPLATES[request.param]
        listed = [call(f"abcdefgh{i}", *each) for i, each in enumerate(calls)]
        answer = message("assistant", None if "R1" in request.param else "", tool_calls=listed)
        turn = render(source, [QUESTION, answer], tools=[WEATHER, CLOCK]).split(QUESTION["content"])[1]
        script = turn[turn.index(start) :].split(end)[0]
    else:
        script = "\n".join(hermes(*each) for each in calls)
    if "<think>" in source:
        script = "<think>Let me see.</think>\n\n" + script
    with replaying(session_ruddle, script, source) as server:
        yield Served(request.param, source, calls, script, server)


def test_what_a_template_renders_for_calls_parses_back_to_them(served):
    choice = ask(served.server, tools=[WEATHER, CLOCK], enable_thinking=True)
    assert (calls_of(choice), choice.message.content, choice.finish_reason) == (
        served.calls,
        None,
        "tool_calls",
    )
    assert reasoning_of(choice) == ("Let me see." if "<think>" in served.source else None)


def test_the_grammar_lets_a_model_write_calls_as_its_template_does(served, ruddle):
    # The grammar has no place for Mistral's ids, since the server makes its own.
    script = re.sub(r'(\[CALL_ID\]|, "id": ")abcdefgh\d"?', "", served.script)
    with replaying(ruddle, script, served.source) as server:
        for mode in ["required", "auto"]:
            choice = ask(server, tools=[WEATHER, CLOCK, ORDER], tool_choice=mode, enable_thinking=True)
            assert calls_of(choice) == served.calls
        choice = ask(server, tools=[WEATHER, CLOCK], tool_choice="none", max_tokens=40)
        assert not choice.message.tool_calls
        if "gpt-oss" not in served.name:  # Only a header makes a call there, and an answer's text has none.
            assert (TEMPLATES[served.name] or HERMES)[0] not in choice.message.content


def test_a_forced_call_has_valid_arguments_whatever_the_model_wants(served):
    """Off its script, the model picks bytes at random."""
    fields = {"tools": [WEATHER, ORDER], "tool_choice": named("order"), "temperature": 1, "n": 6}
    with served.server.client() as client:
        reply = client.chat.completions.create(
            model="any", messages=[QUESTION], max_tokens=600, seed=1, reasoning_effort="none", **fields
        )
    for choice in reply.choices:
        [(name, arguments)] = calls_of(choice)
        assert (name, choice.message.content, choice.finish_reason) == ("order", None, "tool_calls")
        jsonschema.validate(arguments, ORDER["function"]["parameters"])
    assert len({choice.message.tool_calls[0].function.arguments for choice in reply.choices}) > 1


def test_a_plain_conversation_gets_the_prompt_that_jinja_gives(served):
    messages = [QUESTION, message("assistant", "Sunny."), message("user", "And tomorrow?")]
    if "gemma-2" not in served.name:
        messages.insert(0, message("system", "Be brief."))
    tools = [] if "tool_use" in served.name else None
    expected = render(served.source, messages, tools=tools, add_generation_prompt=True)
    assert prompt_of(served.server, messages) == expected


def test_a_tool_loop_gets_the_prompt_that_jinja_gives(served):
    def loop(content, arguments):
        answer = message("assistant", content, tool_calls=[call("abcdefghi", "weather", arguments)])
        return [
            QUESTION,
            {**answer, "reasoning_content": "Hm."},
            message("tool", "21", tool_call_id="abcdefghi"),
        ]

    prompt = prompt_of(served.server, loop(None, json.dumps(ARGUMENTS, ensure_ascii=False)), tools=[WEATHER])
    if not TEMPLATES[served.name]:
        assert hermes("weather", ARGUMENTS) in prompt and "<tool_response>\n21\n" in prompt
        return
    messages = loop(None if "R1" in served.name else "", ARGUMENTS)
    messages[1]["thinking"] = messages[1]["reasoning_content"]  # As transformers adds it.
    expected = render(served.source, messages, tools=[WEATHER], add_generation_prompt=True)
    # DeepSeek's templates list no tools, so the server does.
    assert prompt.endswith(expected.removeprefix("<s>")) if "DeepSeek" in served.name else prompt == expected


def test_a_choice_may_have_a_default_that_is_no_string(served):
    size = {"type": "integer", "enum": [1, 2], "default": 1, "description": "Size"}
    assert "Does pick" in prompt_of(served.server, [QUESTION], tools=[tool("pick", {"size": size})])


def parts(label):
    return [{"type": "text", "text": f"{label}-one"}, {"type": "text", "text": f"{label}-two"}]


@pytest.mark.parametrize("with_tools", [True, False])
def test_every_part_call_and_result_reaches_the_prompt(served, with_tools):
    calls = [call("call_1", "weather", '{"city": "Oslo"}'), call("call_2", "weather", '{"city": "Bro')]
    messages = [
        message("system", parts("system")),
        message("user", parts("user")),
        message("assistant", parts("assistant")),
        QUESTION,
        message("assistant", None, tool_calls=calls),
        message("tool", parts("first"), tool_call_id="call_1"),
        message("tool", parts("second"), tool_call_id="call_2"),
    ]
    prompt = prompt_of(served.server, messages, tools=[WEATHER] * with_tools).replace("\\n", "\n")
    for label in ["system", "user", "assistant", "first", "second"]:
        assert prompt.count(f"{label}-one\n{label}-two") == 1, label
    assert prompt.index("Oslo") < prompt.index("first-one") < prompt.index("second-one")
    assert prompt.index("Oslo") < prompt.index("Bro") < prompt.index("second-one")
    assert ("Does weather" in prompt) == with_tools
    assert "None" not in prompt


def shared_prefix(*prompts):
    return os.path.commonprefix(prompts)


def test_developer_and_late_system_messages_are_kept_and_leave_the_prefix(served):
    roles = ["system", "developer", "user", "assistant", "system", "user"]
    messages = [message(role, f"Text{i}.") for i, role in enumerate(roles)]
    prompt = prompt_of(served.server, messages)
    assert [prompt.count(each["content"]) for each in messages] == [1] * len(roles)
    assert prompt.index("Text3.") < prompt.index("Text4.") < prompt.index("Text5.")
    assert "Text3." in shared_prefix(prompt, prompt_of(served.server, messages[:4] + messages[5:]))


def test_a_system_message_in_a_tool_loop_leaves_the_prefix(served):
    answer = message("assistant", None, tool_calls=[call("1", "clock", "{}")], reasoning_content="Hm.")
    messages = [message("system", "Be brief."), QUESTION, answer, message("tool", "Noon", tool_call_id="1")]
    prompt = prompt_of(served.server, [*messages, message("developer", "Hurry.")], tools=[CLOCK])
    assert "Hurry." in prompt and "Be brief." in prompt
    assert "Noon" in shared_prefix(prompt, prompt_of(served.server, messages, tools=[CLOCK]))


def test_turns_may_come_in_any_order(served):
    answer = message("assistant", None, tool_calls=[call("1", "clock", "")])
    roles = ["assistant", "user", "user", "assistant", "assistant", "user"]
    messages = [message(role, f"Text{i}.") for i, role in enumerate(roles)]
    messages += [answer, message("tool", "Text6.", tool_call_id="1"), message("user", "Text7.")]
    prompt = prompt_of(served.server, messages, tools=[CLOCK])
    places = [prompt.index(f"Text{i}.") for i in range(8)]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("name", "published", "lists_tools_alike"),
    [
        ("gpt-oss", "openai-gpt-oss-120b", True),
        ("gemma4", "google-gemma-4-31B-it", True),
        ("qwen3.5", "Qwen3.5-4B", False),
    ],
)
def test_ruddles_own_template_writes_what_the_published_one_does(
    ruddle, test_data, name, published, lists_tools_alike
):
    source = (test_data / "templates" / f"{published}.jinja").read_text("utf-8")
    weather = tool("weather", {key: {"type": TYPES[key], "description": key} for key in ["city", "days"]})
    messages = [message("system", "Be brief."), QUESTION, message("assistant", "Sunny."), QUESTION]
    with replaying(ruddle, "", source, "--chat-template", name) as server:
        for thinking in [{}, {"enable_thinking": True}]:
            expected = render(source, messages, add_generation_prompt=True, **thinking)
            assert prompt_of(server, messages, **thinking) == expected
        prompt = prompt_of(server, messages, tools=[weather])
    expected = render(source, messages, tools=[weather], add_generation_prompt=True)
    assert prompt == expected if lists_tools_alike else prompt.endswith(expected.split("Be brief.")[1])
