"""Ten times the usual size. Nothing is timed here: bench/scale.py does that."""

import json
import random
import re
from pathlib import Path

import pytest
from chatting import CHAT, QUESTION, call, message, prompt_of, tool
from random_llama import CONTEXT
from serving import Server
from small_tokenizers import train, write_vocabulary

HUGE = "a" * 10_000_000


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024


def test_long_words_get_the_tokens_that_hugging_face_gives(ruddle, tmp_path):
    tokenizer = train("gpt-2")
    vocabulary = write_vocabulary(tmp_path / "vocabulary.gguf", tokenizer, "gpt-2")
    kinds = [["a"], ["the", "Brown", "a", "é"], ["1", "2024"], ["中文", "한국"], [" ", "\t", "\n"]]
    text = ".".join("".join(random.Random(0).choices(pieces, k=20_001)) for pieces in kinds)
    ids = ruddle("tokenize", "-m", vocabulary, "--stdin", "--ids", stdin=text).stdout
    assert json.loads(ids) == tokenizer.encode(text).ids


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHAT, {"messages": [message("user", HUGE)]}, "messages"),
        ("/v1/completions", {"prompt": HUGE}, "prompt"),
        ("/v1/responses", {"input": HUGE}, "input"),
        ("/v1/messages", {"messages": [message("user", HUGE)], "max_tokens": 1}, None),
        ("/api/chat", {"messages": [message("user", HUGE)]}, None),
        ("/api/generate", {"prompt": HUGE, "raw": True}, None),
    ],
    ids=["chat", "completions", "responses", "anthropic", "ollama chat", "ollama generate"],
)
def test_a_huge_prompt_is_refused_uncounted_in_the_usual_words(ruddle, random_model, path, body, param):
    with Server(ruddle, "-m", random_model, "--device", "cpu", "-t", 1, "--alias", "any") as server:
        before = peak_megabytes(server)
        error = server.refusal(path, {"model": "any", **body})
        assert peak_megabytes(server) - before < 15 * len(HUGE) / 2**20
    if param:
        assert (error["code"], error["param"]) == ("context_length_exceeded", param)
    words = rf"the request \((\d+) tokens\) exceeds the available context size \({CONTEXT} tokens\)"
    if path == "/v1/messages":
        words = rf"prompt is too long: (\d+) tokens > {CONTEXT - 1} maximum"
    count = re.search(words + "; that count is a lower bound", str(error))
    assert count and len(HUGE) <= int(count[1]) < len(HUGE) + 30  # Here each byte is a token.


def test_a_huge_prompt_is_still_counted_on_request(random_server):
    def count(text):
        body = {"model": "any", "messages": [message("user", text)]}
        return random_server.post("/v1/messages/count_tokens", body).json["input_tokens"]

    assert count("a " * 2_500_000) == count("a ") + 2 * 2_499_999


def test_published_templates_render_an_agents_2000_messages_and_500_tools(ruddle, random_model, test_data):
    messages = [QUESTION]
    for n in range(1000):
        messages.append(message("assistant", None, tool_calls=[call(f"call{n:05}", "tool_0", "{}")]))
        messages.append(message("tool", f"result {n}.", tool_call_id=f"call{n:05}"))
    tools = [tool(f"tool_{n}", {"city": {"type": "string"}}) for n in range(500)]
    templates = sorted((test_data / "templates").glob("*.jinja"))
    assert templates
    for template in templates:
        flags = ["--device", "cpu", "-t", 1, "--chat-template-file", template]
        with Server(ruddle, "-m", random_model, *flags) as server:
            prompt = prompt_of(server, messages, tools=tools)
        assert re.findall(r"result (\d+)\.", prompt) == [*map(str, range(1000))], template.name
        assert len(set(re.findall(r"tool_\d+", prompt))) == 500, template.name
