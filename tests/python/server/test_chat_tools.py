"""Tool calls and reasoning, from models that replay a script, with the official client."""

import json

import jsonschema
import pytest
from chatting import (
    CHAT,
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
from random_llama import TEMPLATE
from replaying_model import PIECE_BYTES, replaying
from serving import Server

WEATHER = tool("weather", {"city": {"type": "string"}})
CLOCK = tool("clock", {})
TOOLS = [WEATHER, CLOCK]
CALLS = [("weather", {"city": "Zürich 😸"}), ("clock", {})]
THOUGHT = "First I think, and I go on thinking for quite a while."

# The model opens its reasoning, unless the switch is off.
THINKING = TEMPLATE + "{{ '<think></think>' if enable_thinking is false }}"
# The template opens it, and has no switch.
OPENING = TEMPLATE + "{{ '<think>\n' }}"


@pytest.fixture(scope="module")
def calling(session_ruddle):
    """Its template knows no tools, so they get the generic format."""
    with replaying(session_ruddle, "Looking.\n" + "\n".join(hermes(*c) for c in CALLS), TEMPLATE) as server:
        yield server


@pytest.fixture(scope="module", params=[THINKING, OPENING], ids=["model opens", "template opens"])
def thinking(request, session_ruddle):
    script = "<think>\n" * (request.param == THINKING) + f"{THOUGHT}\n</think>\n\nIt is sunny."
    with replaying(session_ruddle, script, request.param) as server:
        yield server


def test_parallel_calls_stream_with_their_own_indices_and_ids(calling):
    with calling.client() as client:
        chunks = [*client.chat.completions.create(model="any", messages=[QUESTION], tools=TOOLS, stream=True)]
    deltas = [delta for chunk in chunks for delta in chunk.choices[0].delta.tool_calls or []]
    firsts = [next(delta for delta in deltas if delta.index == index) for index in range(2)]
    assert [(first.type, first.function.name) for first in firsts] == [
        ("function", name) for name, _ in CALLS
    ]
    assert [delta for delta in deltas if delta.id] == firsts and firsts[0].id != firsts[1].id
    assert sum(delta.index == 0 for delta in deltas) > 3
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "tool_calls"]

    choice = ask(calling, tools=TOOLS)
    assert (choice.message.content, calls_of(choice)) == ("Looking.", CALLS)
    assert len({each.id for each in choice.message.tool_calls}) == 2


def test_the_clients_own_message_goes_back_with_the_results(calling):
    strict = [tool("weather", {"city": {"type": "string"}}, strict=True), tool("clock", {}, strict=True)]
    with calling.client() as client:
        with client.chat.completions.stream(model="any", messages=[QUESTION], tools=strict) as stream:
            answer = stream.get_final_completion().choices[0].message
        assert [(c.function.name, c.function.parsed_arguments) for c in answer.tool_calls] == CALLS
        results = [message("tool", f"Result {i}", tool_call_id=c.id) for i, c in enumerate(answer.tool_calls)]
        request = {"model": "any", "messages": [QUESTION, answer, *results], "tools": strict}
        assert "X-Ignored-Fields" not in client.chat.completions.with_raw_response.create(**request).headers

    prompt = prompt_of(calling, [QUESTION, answer.to_dict(), *results], tools=TOOLS)
    assert json.dumps(WEATHER, separators=(",", ":")) in prompt
    assert "assistant:Looking.\n" + "\n".join(hermes(*each) for each in CALLS) + "</s>" in prompt
    assert "user:<tool_response>\nResult 0\n</tool_response>\n<tool_response>\nResult 1\n" in prompt


def test_without_tools_or_with_other_tools_a_call_is_text(calling):
    for fields in [{}, {"tools": [tool("other", {})]}]:
        choice = ask(calling, **fields)
        assert (choice.message.content.count("<tool_call>"), choice.finish_reason) == (2, "stop")


def test_tool_choice_none_keeps_the_prompt_and_bars_calls(calling):
    choice = ask(calling, tools=TOOLS, tool_choice="none", max_tokens=60)
    assert choice.message.content.startswith("Looking.") and "<tool_call>" not in choice.message.content
    assert not choice.message.tool_calls
    assert prompt_of(calling, [QUESTION], tools=TOOLS, tool_choice="none") == prompt_of(
        calling, [QUESTION], tools=TOOLS
    )


def test_parallel_tool_calls_false_ends_the_reply_after_one(calling):
    choice = ask(calling, tools=TOOLS, parallel_tool_calls=False, max_tokens=200)
    assert (choice.message.content, calls_of(choice), choice.finish_reason) == (
        "Looking.",
        CALLS[:1],
        "tool_calls",
    )


def test_a_call_names_only_an_allowed_tool(calling):
    for mode, content in [("auto", "Looking."), ("required", None)]:
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [named("clock")]}}
        choice = ask(calling, tools=TOOLS, tool_choice=allowed, parallel_tool_calls=False)
        assert (choice.message.content, calls_of(choice)) == (content, [("clock", {})])


def test_a_strict_tool_is_enforced_when_the_model_chooses_to_call_it(calling):
    strict = tool("weather", {"city": {"enum": ["Oslo"]}}, strict=True)
    choice = ask(calling, tools=[strict], max_tokens=120)
    assert choice.message.content.startswith("Looking.")
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"city": "Oslo"}


def test_legacy_functions_get_a_function_call(calling):
    functions = [each["function"] for each in TOOLS]
    choice = ask(calling, functions=functions)
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert json.loads(choice.message.function_call.arguments) == CALLS[0][1]
    assert (
        ask(calling, functions=functions, function_call={"name": "clock"}).message.function_call.name
        == "clock"
    )
    history = [QUESTION, choice.message.to_dict(), message("function", "Sunny", name="weather")]
    prompt = prompt_of(calling, history, functions=functions)
    assert prompt.index(hermes(*CALLS[0])) < prompt.index("<tool_response>\nSunny")


def test_a_cut_off_call_keeps_its_text_and_says_length(calling):
    whole = json.dumps(CALLS[0][1], ensure_ascii=False)
    early, late = ask(calling, tools=TOOLS, max_tokens=6), ask(calling, tools=TOOLS, max_tokens=13)
    assert early.message.content == 'Looking.\n<tool_call>\n{"name": ' and not early.message.tool_calls
    arguments = late.message.tool_calls[0].function.arguments
    assert whole.startswith(arguments) and 0 < len(arguments) < len(whole)
    assert early.finish_reason == late.finish_reason == "length"


def test_awkward_schemas_work_and_an_unenforceable_strict_one_is_named(calling):
    nested = {
        "type": "object",
        "properties": {"id": {"type": "string", "pattern": r"^\d{3}$"}},
        "required": ["id"],
    }
    long = {"type": "string", "maxLength": 65536}
    odd = {"type": "array", "contains": {"const": 1}, "not": {"maxItems": 1}}
    tools = [CLOCK, tool("weather", {"city": long}), tool("nested", {"a": nested}), tool("odd", {"a": odd})]
    tools.append({"type": "function", "function": {"name": "bare"}})
    assert calls_of(ask(calling, tools=tools, parallel_tool_calls=False)) == CALLS[:1]
    [(_, arguments)] = calls_of(ask(calling, tools=tools, tool_choice=named("nested")))
    jsonschema.validate(arguments["a"], nested)
    assert calls_of(ask(calling, tools=tools, tool_choice=named("bare"))) == [("bare", {})]

    error = calling.refusal(
        CHAT, {"messages": [QUESTION], "tools": [CLOCK, tool("odd", {"a": odd}, strict=True)]}
    )
    assert error["param"] == "tools[1].function.parameters"
    assert "contains" in error["message"] or "not" in error["message"].split("'")
    format = {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": odd}}
    error = calling.refusal(CHAT, {"messages": [QUESTION], "response_format": format})
    assert error["param"] == "response_format.json_schema.schema"
    assert "contains" in error["message"] or "not" in error["message"].split("'")


def test_with_tools_and_a_format_the_model_may_call_or_answer(ruddle):
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "sunny"}}}
    with replaying(ruddle, hermes("clock", {}), TEMPLATE) as server:
        assert calls_of(ask(server, tools=TOOLS, response_format=format)) == [("clock", {})]
        assert (
            ask(server, tools=TOOLS, response_format=format, tool_choice="none").message.content == '"sunny"'
        )


def test_reasoning_comes_apart_from_the_answer(thinking):
    choice = ask(thinking)
    assert (reasoning_of(choice), choice.message.content) == (THOUGHT, "It is sunny.")
    usage = thinking.post(CHAT, {"messages": [QUESTION]}).json["usage"]
    # The answer is three pieces and the end token.
    assert usage["completion_tokens_details"]["reasoning_tokens"] == usage["completion_tokens"] - 4
    inline = ask(thinking, reasoning_format="none")
    assert (reasoning_of(inline), inline.message.content) == (
        None,
        f"<think>\n{THOUGHT}\n</think>\n\nIt is sunny.",
    )
    cut = ask(thinking, max_tokens=5)
    assert THOUGHT.startswith(reasoning_of(cut)) and (cut.message.content, cut.finish_reason) == (
        "",
        "length",
    )


def test_each_spelling_of_the_switch_closes_the_reasoning_in_the_prompt(thinking):
    assert "</think>" not in prompt_of(thinking, [QUESTION])
    for fields in [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"enable_thinking": False},
        {"reasoning": {"enabled": False}},
        {"reasoning_budget": 0},
    ]:
        assert prompt_of(thinking, [QUESTION], **fields).rstrip().endswith("</think>"), fields


def test_a_budget_ends_the_reasoning_and_the_answer_follows(thinking):
    choice = ask(thinking, reasoning_budget=4)
    # The token that ends the opening marker has some reasoning too.
    assert THOUGHT.startswith(reasoning_of(choice)) and len(reasoning_of(choice)) // PIECE_BYTES == 4
    assert (choice.message.content, choice.finish_reason) == ("It is sunny.", "stop")


def test_constraints_apply_after_the_reasoning(thinking):
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "rain"}}}
    for fields, content in [({"response_format": format}, '"rain"'), ({"grammar": 'root ::= "fog"'}, "fog")]:
        choice = ask(thinking, **fields)
        assert (reasoning_of(choice), choice.message.content) == (THOUGHT, content)
        assert ask(thinking, **fields, reasoning_budget=3).message.content == content
    choice = ask(thinking, tools=TOOLS, tool_choice=named("clock"))
    assert (reasoning_of(choice), calls_of(choice)) == (THOUGHT, [("clock", {})])


def test_a_prefill_may_hold_reasoning_or_an_answer(thinking):
    def ending(**fields):
        return prompt_of(thinking, [QUESTION, {"role": "assistant", **fields}]).split("assistant:")[1]

    assert ending(reasoning_content="Hm,") == ending(content="<think>\nHm,") == "<think>\nHm,"
    assert ending(reasoning_content="Hm.", content="It") == "<think>\nHm.\n</think>\n\nIt"
    assert ending(content="It") in ("It", "<think>\n\n</think>\n\nIt")


def test_flags_set_the_defaults_for_reasoning(ruddle):
    script = f"<think>{THOUGHT}</think>Sunny."
    with replaying(ruddle, script, TEMPLATE, "--reasoning-budget", 0, "--reasoning-format", "none") as server:
        # The template has no switch, so the reasoning is closed as soon as the model opens it.
        assert "thinking" not in ask(server).message.content
        assert THOUGHT in ask(server, reasoning_effort="high").message.content


@pytest.mark.parametrize(
    ("script", "reasoning", "calls"),
    [
        ("<function=clock>\n</function>", None, [("clock", {})]),
        ("<think>Now.\n" + hermes("clock", {}), "Now.", [("clock", {})]),
        (f"<think>{hermes('clock', {})}</think>No.", hermes("clock", {}), []),
    ],
)
def test_calls_are_recovered_but_examples_are_not(ruddle, script, reasoning, calls):
    with replaying(ruddle, script, THINKING) as server:
        choice = ask(server, tools=TOOLS)
    assert (reasoning_of(choice), calls_of(choice)) == (reasoning, calls)


def test_comments_keep_coming_while_a_call_is_held_back(ruddle, random_model):
    """Arguments that come before the name can't be streamed."""
    start, end = (
        json.dumps('<tool_call>{"arguments": {"city": "'),
        json.dumps('"}, "name": "weather"}</tool_call>'),
    )
    body = {
        "messages": [QUESTION],
        "tools": TOOLS,
        "stream": True,
        "grammar": f"root ::= {start} [a-z]{{900}} {end}",
    }
    with Server(
        ruddle, "-m", random_model, "--device", "cpu", "-t", 1, "--sse-ping-interval", 0.005
    ) as server:
        answer = server.post(CHAT, body)
    assert answer.events[-1]["choices"][0]["finish_reason"] == "tool_calls"
    before_the_call = answer.text[answer.text.index("data: ") : answer.text.index("tool_calls")]
    assert before_the_call.count("\n:") >= 3


# It refuses as Qwen 3.5's does, and joins the arguments as text as DeepSeek V3's does.
STRICT = """{% for m in messages %}
{%- if m.role not in ['system', 'user', 'assistant', 'tool'] or (m.role == 'system' and not loop.first) %}
{{- raise_exception('Unexpected role') }}{% endif %}<|turn|>{{ m.role + ':' + m.content }}
{%- for c in m.tool_calls %}
{{- '[TOOL_CALLS]' + c.function.name + '[ARGS]' + c.function.arguments }}{% endfor %}</s>
{%- endfor %}<|turn|>assistant:"""


def test_a_strict_template_gets_every_instruction_part_and_call(ruddle):
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    messages = [
        message("system", parts("S1", "S2")),
        message("developer", "D"),
        message("user", parts("U1", "U2")),
        message("assistant", parts("A1", "A2"), tool_calls=[call("1", "weather", '{"city":"Oslo"}')]),
        message("tool", parts("T1", "T2"), tool_call_id="1"),
        message("assistant", "A3"),
        message("system", "Late"),
        message("user", "U3"),
    ]
    turns = ["system:S1\nS2\n\nD", "user:U1\nU2", 'assistant:A1\nA2[TOOL_CALLS]weather[ARGS]{"city":"Oslo"}']
    turns += ["tool:T1\nT2", "assistant:A3", "user:<system>\nLate\n</system>", "user:U3"]
    with replaying(ruddle, "[TOOL_CALLS]clock[ARGS]{}", STRICT) as server:
        assert (
            prompt_of(server, messages) == "".join(f"<|turn|>{t}</s>" for t in turns) + "<|turn|>assistant:"
        )
        assert calls_of(ask(server, messages, tools=TOOLS)) == [("clock", {})]
        assert "the Mistral format" in server.log
