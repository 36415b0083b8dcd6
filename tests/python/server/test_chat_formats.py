"""Each family's way of reasoning and calling, in Ruddle's own template for it and with its control tokens."""

import json
from dataclasses import dataclass

import jsonschema
import pytest
from chatting import CHAT, ORDER, QUESTION, ask, call, calls_of, message, named, prompt_of, reasoning_of, tool
from replaying_model import SAMPLING, replaying, write_replaying_model

WEATHER = tool("weather", {"city": {"type": "string"}, "days": {"type": "integer"}})
CALL = ("weather", {"city": 'Zü"rich', "days": 3})
JSON = json.dumps(CALL[1], ensure_ascii=False)
THOUGHT = "First I think, and I go on thinking."


@dataclass
class Format:
    control: str  # The control tokens. The first ends the turn.
    thought: str
    call: str
    answer_header: str = ""


FORMATS = {
    "gpt-oss": Format(
        "<|call|> <|return|> <|start|> <|end|> <|channel|> <|constrain|> <|message|>",
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant",
        f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{JSON}",
        "<|channel|>final<|message|>",
    ),
    "gemma4": Format(
        '<|tool_response> <|turn> <turn|> <|think|> <|channel> <channel|> <|tool_call> <tool_call|> <|"|>',
        f"<|channel>thought\n{THOUGHT}\n<channel|>",
        '<|tool_call>call:weather{city:<|"|>Zü"rich<|"|>,days:3}<tool_call|>',
    ),
    "qwen3.5": Format(
        "<|im_end|>",
        f"{THOUGHT}\n</think>\n\n",
        '<tool_call>\n<function=weather>\n<parameter=city>\nZü"rich\n</parameter>\n'
        "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
    ),
    "glm4.5": Format(
        "<|observation|> <|system|> <|user|> <|assistant|>",
        f"\n<think>{THOUGHT}</think>\n",
        '<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Zü"rich</arg_value>\n'
        "<arg_key>days</arg_key>\n<arg_value>3</arg_value>\n</tool_call>",
    ),
    "mistral3": Format(
        "</s> [INST] [/INST] [THINK] [/THINK]",
        f"[THINK]{THOUGHT}[/THINK]",
        f"[TOOL_CALLS]weather[ARGS]{JSON}",
    ),
    "phi4-mini": Format(
        "<|end|> <|tool_call|> <|/tool_call|>",
        "",
        f'<|tool_call|>[{{"name": "weather", "arguments": {JSON}}}]<|/tool_call|>',
    ),
}
REASONING = [name for name, format in FORMATS.items() if format.thought]


def serve(ruddle, name, reply):
    """After the turn's end the model would go on, so a reply shows whether that token has ended it."""
    control = FORMATS[name].control.split()
    script = FORMATS[name].thought + reply + ("" if control[0] == "</s>" else control[0] + "Too far.")
    flags = ["--chat-template", name, "--reasoning", "on"]
    with replaying(ruddle, script, "{{ messages }}", *flags, control=control) as server:
        server.thought = THOUGHT if name in REASONING else None
        yield server


@pytest.fixture(scope="module", params=FORMATS)
def calling(request, session_ruddle):
    yield from serve(session_ruddle, request.param, FORMATS[request.param].call)


@pytest.fixture(scope="module", params=REASONING)
def answering(request, session_ruddle):
    yield from serve(session_ruddle, request.param, FORMATS[request.param].answer_header + "It is sunny.")


@pytest.mark.parametrize("fields", [{}, {"tool_choice": "required"}, {"parallel_tool_calls": False}], ids=str)
def test_a_call_is_read_with_and_without_a_grammar(calling, fields):
    choice = ask(calling, tools=[WEATHER], **fields)
    assert (reasoning_of(choice), calls_of(choice)) == (calling.thought, [CALL])
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")


def test_tool_choice_none_bars_calls(calling):
    assert not ask(calling, tools=[WEATHER], tool_choice="none", max_tokens=60).message.tool_calls


def test_a_forced_call_has_valid_arguments_whatever_the_model_wants(calling):
    body = {"messages": [QUESTION], "tools": [WEATHER, ORDER], "tool_choice": named("order")}
    body |= {"temperature": 1, "n": 6, "seed": 1, "max_tokens": 600, "reasoning_effort": "none"}
    for choice in calling.post(CHAT, body).json["choices"]:
        [made] = choice["message"]["tool_calls"]
        assert (made["function"]["name"], choice["finish_reason"]) == ("order", "tool_calls")
        jsonschema.validate(json.loads(made["function"]["arguments"]), ORDER["function"]["parameters"])


def test_a_call_goes_back_into_the_prompt_with_its_reasoning(calling):
    answer = message("assistant", None, tool_calls=[call("1", "weather", JSON)], reasoning_content=THOUGHT)
    prompt = prompt_of(
        calling, [QUESTION, answer, message("tool", "Hail", tool_call_id="1")], tools=[WEATHER]
    )
    assert prompt.index("Does weather") < prompt.index("rich") < prompt.index("Hail")
    assert (THOUGHT in prompt) == bool(calling.thought)


def test_reasoning_comes_apart_from_the_answer(answering):
    for fields in [{}, {"tools": [WEATHER]}, {"tools": [WEATHER], "tool_choice": "none"}]:
        choice = ask(answering, **fields)
        assert (reasoning_of(choice), choice.message.content) == (THOUGHT, "It is sunny.")
        assert choice.finish_reason == "stop"
    cut = ask(answering, max_tokens=6)
    assert reasoning_of(cut) and THOUGHT.startswith(reasoning_of(cut)) and cut.message.content == ""


def test_a_format_applies_to_the_answer_alone(answering):
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "rain"}}}
    choice = ask(answering, response_format=format)
    assert (reasoning_of(choice), choice.message.content) == (THOUGHT, '"rain"')
    choice = ask(answering, response_format=format, reasoning_effort="none")
    assert (reasoning_of(choice), choice.message.content) == (None, '"rain"')


@pytest.mark.parametrize("tools", [[], [WEATHER]], ids=["without tools", "with tools"])
def test_a_budget_ends_the_reasoning(answering, tools):
    choice = ask(answering, reasoning_budget=3, tools=tools)
    assert THOUGHT.startswith(reasoning_of(choice)) and len(reasoning_of(choice)) <= 20
    assert choice.message.content and "<|" not in choice.message.content


def test_harmony_gets_the_nearest_effort_that_it_knows(ruddle):
    for server in serve(ruddle, "gpt-oss", ""):
        assert "Reasoning: medium" in prompt_of(server, [QUESTION])
        for effort, known in {"none": "low", "minimal": "low", "high": "high", "max": "high"}.items():
            assert f"Reasoning: {known}\n" in prompt_of(server, [QUESTION], reasoning_effort=effort)
        prefill = prompt_of(server, [QUESTION, message("assistant", "It")])
        assert prefill.endswith("<|start|>assistant<|channel|>final<|message|>It")


@pytest.mark.parametrize("name", ["gpt-oss", "gemma4"])
def test_run_shows_reasoning_in_tags_and_leaves_it_out_of_later_prompts(ruddle, tmp_path, name):
    format = FORMATS[name]
    for server in serve(ruddle, name, ""):
        template = "{% set enable_thinking = true %}" + server.get("/props").json["chat_template"]

    def run(thought, *flags):
        script = format.thought.replace(THOUGHT, thought) + format.answer_header + "Sunny."
        model = write_replaying_model(tmp_path / "m.gguf", script, template, format.control.split())
        return ruddle("run", "-m", model, "--device", "cpu", "-t", 1, *SAMPLING, *flags, stdin="A\nB\n")

    def prompt_sizes(result):
        sizes = [
            line.split("prompt: ")[1].split(" tokens")[0]
            for line in result.stderr.splitlines()
            if "prompt: " in line
        ]
        return [sum(map(int, size.split(" cached + "))) for size in sizes]

    short, long = run("Hm."), run(THOUGHT)
    assert long.stdout.startswith(f"<think>\n{THOUGHT}\n</think>\n\nSunny.\n")
    assert prompt_sizes(short) == prompt_sizes(long) and len(prompt_sizes(long)) == 2
    assert run(THOUGHT, "--grammar", 'root ::= "fog"').stdout == "fog\nfog\n"
