"""Ollama's API, with the official client."""

import json
import random
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import gguf
import jsonschema
import numpy as np
import ollama
import pytest
from chatting import CHAT, QUESTION, call, hermes, message, prompt_of, tool
from random_llama import TEMPLATE, write_random_llama
from replaying_model import replaying, write_replaying_model
from serving import PATIENCE, Server, wait_until

THOUGHT = "I need both of them."
CALLS = [("weather", {"city": "Zürich 😸", "days": 2}), ("clock", {})]
THINKING = TEMPLATE + "{{ '<think></think>' if enable_thinking is false }}"
FILL_TOKENS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
GREEDY = {"temperature": 0, "num_predict": 12}


def weather(city: str, days: int):
    """Gives the forecast."""
    return f"{days} days of sun in {city}"


def clock():
    """Gives the time."""
    return "noon"


def client_of(server, **options):
    return ollama.Client(server.url, timeout=PATIENCE, trust_env=False, **options)


def lines_of(answer):
    assert answer.headers["Content-Type"] == "application/x-ndjson" and answer.text.endswith("\n")
    return [json.loads(line) for line in answer.text.split("\n")[:-1]]


@contextmanager
def refused(status, words):
    with pytest.raises(ollama.ResponseError, match=words) as caught:
        yield
    assert caught.value.status_code == status and isinstance(caught.value.error, str)


def whole_and_streamed(route, **request):
    """The unstreamed reply. It checks that the pieces of a stream add up to the same."""

    def summary(pieces):
        holders = [piece.get("message") or piece for piece in pieces]
        texts = [
            "".join(each.get(key) or "" for each in holders) for key in ["content", "response", "thinking"]
        ]
        calls = [call for each in holders for call in each.get("tool_calls") or []]
        tokens = [entry.token for piece in pieces for entry in piece.logprobs or []]
        last = pieces[-1]
        return (
            texts,
            calls,
            tokens,
            last.done_reason,
            last.prompt_eval_count,
            last.eval_count,
            last.get("context"),
        )

    whole, pieces = route("any:latest", **request), [*route("any:latest", **request, stream=True)]
    assert [piece.done for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    assert {piece.model for piece in [whole, *pieces]} == {"any:latest"}
    assert summary(pieces) == summary([whole])
    return whole


def calls_of(reply):
    return [(each.function.name, each.function.arguments) for each in reply.message.tool_calls or []]


def reuses_whole_prompt(server, path, body, **expected):
    """Whether the request gives the prompt that this chat completion or completion would."""
    route = CHAT if "messages" in expected else "/v1/completions"
    tokens = server.post(route, {**expected, "max_tokens": 1}).json["usage"]["prompt_tokens"]
    answer = server.post(path, {**body, "stream": False, "options": {"num_predict": 1}})
    assert "X-Ignored-Fields" not in answer.headers
    return answer.json["prompt_eval_count"] == tokens and answer.json["timings"]["prompt_n"] <= 32


@pytest.fixture(scope="module")
def calling(session_ruddle):
    script = f"<think>\n{THOUGHT}\n</think>\n\nLooking.\n" + "\n".join(hermes(*each) for each in CALLS)
    with replaying(session_ruddle, script, THINKING, "-c", 4096, control=FILL_TOKENS) as server:
        yield server


@pytest.fixture(scope="module")
def client(random_server):
    with client_of(random_server) as opened:
        yield opened


@pytest.fixture(scope="module")
def several(session_ruddle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_replaying_model(folder / "coder.gguf", "It is sunny.", THINKING, FILL_TOKENS)
    write_random_llama(folder / "base.gguf", template=None)
    write_random_llama(folder / "broken.gguf", broken=True)
    with Server(session_ruddle, "--models-dir", folder, "--device", "cpu", "-t", 1, "-c", 256) as server:
        server.folder = folder
        yield server


def test_a_chat_gives_what_a_chat_completion_does(random_server, client):
    sampling = {"seed": 7, "temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.01, "repeat_penalty": 1.3}
    messages = [message("system", "Be brief"), QUESTION]
    expected = random_server.post(CHAT, {"messages": messages, "max_tokens": 30, **sampling}).json
    reply = whole_and_streamed(client.chat, messages=messages, options={"num_predict": 30, **sampling})
    text = expected["choices"][0]["message"]["content"]
    assert (reply.message.role, reply.message.content, reply.done_reason) == ("assistant", text, "length")
    assert (reply.prompt_eval_count, reply.eval_count) == (expected["usage"]["prompt_tokens"], 30)
    assert min(reply.load_duration, reply.prompt_eval_duration - 1, reply.eval_duration - 1) > 0
    assert reply.total_duration > reply.load_duration + reply.eval_duration
    assert abs(datetime.fromisoformat(reply.created_at) - datetime.now(UTC)) < timedelta(seconds=PATIENCE)

    stopped = whole_and_streamed(client.chat, messages=messages, options={"stop": [text[9:12]], **sampling})
    assert (stopped.message.content, stopped.done_reason) == (text[: text.index(text[9:12])], "stop")


def test_streaming_is_the_default_and_only_the_last_line_has_counts(random_server):
    *pieces, last = lines_of(random_server.post("/api/chat", {"messages": [QUESTION], "options": GREEDY}))
    assert {tuple(piece) for piece in pieces} == {("model", "created_at", "message", "done")}
    assert (len(pieces), last["message"], last["eval_count"]) == (12, message("assistant", ""), 12)


def test_logprobs_are_those_of_a_chat_completion(random_server, client):
    fields = {"messages": [QUESTION], "logprobs": True, "top_logprobs": 3}
    choice = random_server.post(CHAT, {**fields, "max_tokens": 12, "temperature": 0}).json["choices"][0]
    reply = whole_and_streamed(client.chat, **fields, options=GREEDY)
    for ours, theirs in zip(reply.logprobs, choice["logprobs"]["content"], strict=True):
        assert (ours.token, ours.logprob) == (theirs["token"], pytest.approx(theirs["logprob"], abs=0.05))
        assert len(ours.top_logprobs) == 3


def test_a_tool_loop_over_several_turns(calling):
    tools = {"weather": weather, "clock": clock}
    messages, sent = [QUESTION], []
    with client_of(calling, event_hooks={"request": [sent.append]}) as client:
        for _ in range(3):
            reply = whole_and_streamed(client.chat, messages=messages, tools=[*tools.values()], think=True)
            assert (reply.message.thinking, reply.message.content) == (THOUGHT, "Looking.")
            assert (calls_of(reply), reply.done_reason) == (CALLS, "stop")
            results = [
                message("tool", tools[name](**given), tool_name=name) for name, given in calls_of(reply)
            ]
            messages += [reply.message, *results]

    calls = [call(name, name, json.dumps(given, ensure_ascii=False)) for name, given in CALLS]
    turn = [message("assistant", "Looking.", tool_calls=calls, reasoning_content=THOUGHT)]
    turn += [message("tool", result["content"], tool_call_id=result["tool_name"]) for result in results]
    body = json.loads(sent[-1].content)
    assert reuses_whole_prompt(
        calling, "/api/chat", body, messages=[QUESTION, *turn, *turn], tools=body["tools"]
    )


def test_results_without_ids_find_their_calls(ruddle):
    template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ m.tool_call_id }}"
        "{% for c in m.tool_calls or [] %}"
        '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n'
        "</tool_call>{{ c.id }}{% endfor %}</s>{% endfor %}{{ tools | tojson }}" + " padding" * 5
    )
    tools = [tool(name, {}) for name in "abc"]
    # By id, by name, and by order.
    calls = [{"function": {"name": name, "arguments": {}}} for name in "aabc"]
    calls[3]["id"] = "own"
    results = [message("tool", "1", tool_call_id="own"), message("tool", "2", tool_name="b")]
    results += [message("tool", "3"), message("tool", "4", tool_name="a")]
    ids = ["call_0", "call_1", "call_2", "own"]
    expected = [QUESTION, message("assistant", "", tool_calls=[*map(call, ids, "aabc", ["{}"] * 4)])]
    expected += [message("tool", str(n + 1), tool_call_id=ids[i]) for n, i in enumerate([3, 2, 0, 1])]
    with replaying(ruddle, "Done", template) as server:
        assert "2call_2</s>tool:3call_0" in prompt_of(server, expected, tools=tools)
        body = {"messages": [QUESTION, message("assistant", "", tool_calls=calls), *results], "tools": tools}
        assert reuses_whole_prompt(server, "/api/chat", body, messages=expected, tools=tools)


def test_calls_have_ids_and_indices_and_one_that_is_cut_off_is_text(calling):
    body = {"messages": [QUESTION], "tools": [tool(name, {}) for name, _ in CALLS]}
    calls = [
        c for line in lines_of(calling.post("/api/chat", body)) for c in line["message"].get("tool_calls", [])
    ]
    assert [each["function"]["index"] for each in calls] == [0, 1] and calls[0]["id"] != calls[1]["id"]
    with client_of(calling) as client:
        reply = whole_and_streamed(client.chat, **body, options={"num_predict": 21})
    assert (calls_of(reply), reply.done_reason) == ([], "length")
    assert reply.message.content.startswith('Looking.\n{"name": "weather", "arguments": {"city"')


def test_think_switches_reasoning(calling, client):
    with client_of(calling) as thinker:
        for think in [None, True, "high"]:
            reply = whole_and_streamed(thinker.generate, prompt="Hi", think=think)
            assert reply.thinking == THOUGHT and reply.response.startswith("Looking.")
    closed = {"messages": [QUESTION], "enable_thinking": False}
    assert prompt_of(calling, **closed).endswith("<think></think>")
    assert reuses_whole_prompt(calling, "/api/chat", {"messages": [QUESTION], "think": False}, **closed)

    assert client.chat("any", [QUESTION], think=False, options=GREEDY).eval_count == 12
    with refused(400, "does not support thinking"):
        client.chat("any", [QUESTION], think=True)


@pytest.mark.parametrize(
    "reply",
    [
        [message("assistant", "Sun", thinking=THOUGHT)],
        [message("thinking", THOUGHT), message("Assistant", "Sun")],
    ],
)
def test_earlier_thinking_reaches_the_template(ruddle, reply):
    template = THINKING.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    expected = [QUESTION, message("assistant", "Sun", reasoning_content=THOUGHT), QUESTION]
    with replaying(ruddle, "Done", template) as server:
        assert THOUGHT in prompt_of(server, expected)
        body = {"messages": [QUESTION, *reply, QUESTION]}
        assert reuses_whole_prompt(server, "/api/chat", body, messages=expected)


def test_format_constrains_both_routes(client):
    schema = tool("f", {"size": {"enum": ["S", "L"]}, "hot": {"type": "boolean"}})["function"]["parameters"]
    options = {"seed": 1, "num_predict": 200}
    texts = [
        whole_and_streamed(client.chat, messages=[QUESTION], format=schema, options=options).message.content
    ]
    texts += [
        client.generate("any", "Hi", format=schema, options=options, raw=raw).response for raw in [0, 1]
    ]
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
    assert client.generate("any", "Hi", format="json", options=GREEDY).response.lstrip().startswith("{")
    assert client.generate("any", "Hi", format="", options=GREEDY).response.isalpha()


def test_generate_is_a_turn_of_a_chat_and_context_continues_it(random_server, client):
    messages = [message("system", "Be brief"), message("user", "Hi")]
    first = whole_and_streamed(client.generate, prompt="Hi", system="Be brief", options=GREEDY)
    assert first.response == client.chat("any", messages, options=GREEDY).message.content
    second = whole_and_streamed(client.generate, prompt="More", context=first.context, options=GREEDY)
    text = random_server.post("/detokenize", {"tokens": second.context}).json["content"]
    next_turn = "<|turn|>user:More</s><|turn|>assistant:"
    assert text == prompt_of(random_server, messages) + first.response + next_turn + second.response
    assert second.prompt_eval_count == len(second.context) - 12


def test_raw_skips_the_template_and_a_suffix_fills_in(random_server, client, calling):
    expected = random_server.post(
        "/v1/completions", {"prompt": "Once", "max_tokens": 12, "temperature": 0}
    ).json
    for fields in [{"raw": True}, {"template": "{{ .Prompt }}"}]:
        reply = whole_and_streamed(client.generate, prompt="Once", options=GREEDY, **fields)
        assert (reply.response, reply.context) == (expected["choices"][0]["text"], None)
    code = {"prompt": "def f():\n" * 9, "suffix": "return 1\n" * 9}
    assert reuses_whole_prompt(calling, "/api/generate", code, **code)


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        (
            "chat",
            {"messages": [message("user", "See", images=["AAAA"])]},
            "messages[0].images: Ruddle reads only",
        ),
        ("chat", {"messages": [message("robot", "Hi")]}, "messages[0].role"),
        ("chat", {"messages": [message("thinking", "Hm")]}, "only thinking"),
        ("chat", {"messages": "Hi"}, "messages"),
        ("chat", {"messages": [message("user", "a" * 99999)]}, "exceeds the available context"),
        ("chat", {"tools": [{"type": "function"}]}, "tools[0].function"),
        ("chat", {"format": "yaml"}, "format"),
        ("chat", {"think": "hard"}, "think"),
        ("chat", {"options": {"mirostat": 2}}, "options.mirostat"),
        ("chat", {"options": {"top_p": 7}}, "options.top_p"),
        ("chat", {"options": {"n": 2}}, "options.n"),
        *[
            ("chat", {"keep_alive": bad}, "keep_alive")
            for bad in ["soon", "", "-", "1m5", "1.2.3s", "5d", True]
        ],
        ("generate", {"images": ["AAAA"]}, "images"),
        ("generate", {"prompt": ["a"]}, "prompt"),
        ("generate", {"suffix": "end"}, "suffix: this model has no tokens"),
        ("generate", {"raw": True, "system": "Be brief"}, "system"),
        ("generate", {"template": "{{ .System }}"}, "template"),
        ("generate", {"context": [-1]}, "context[0]"),
        ("generate", {"context": [5] * 99999}, "context"),
        ("embed", {"input": "Hi"}, "embed"),
    ],
)
def test_bad_requests_are_refused_in_ollamas_shape(random_server, path, fields, words):
    assert words in random_server.refusal(f"/api/{path}", {"messages": [QUESTION], "prompt": "Hi", **fields})


def test_what_is_not_obeyed_is_named(random_server):
    def ignored(**fields):
        body = {"messages": [QUESTION], "options": GREEDY, **fields}
        return random_server.post("/api/chat", body).headers["X-Ignored-Fields"]

    assert ignored(options={**GREEDY, "num_ctx": 64, "num_keep": 4, "mirostat": 0}, truncate=False) is None
    names = ignored(options={**GREEDY, "num_ctx": 1 << 20, "num_gpu": 1}, truncate=True, colour="red")
    assert sorted(names.split(", ")) == ["colour", "options.num_ctx", "options.num_gpu", "truncate"]
    # A server's only model stays.
    assert ignored(messages=[], keep_alive=0) == "keep_alive"


def test_managing_models_is_refused_with_the_remedy(random_server, client):
    for action, remedy in [
        (lambda: client.pull("a"), "ruddle pull"),
        (lambda: [*client.pull("a", stream=True)], "ruddle pull"),
        (lambda: client.create("a", from_="b"), "ruddle convert"),
        (lambda: client.copy("a", "b"), "ruddle convert"),
        (lambda: client.delete("a"), "ruddle rm"),
        (lambda: client.push("a"), "GGUF"),
    ]:
        with refused(501, remedy):
            action()
    assert random_server.get("/api/chat").json == {"error": "/api/chat takes POST"}


def test_models_are_listed_and_shown_without_being_loaded(several):
    with client_of(several) as client:
        for model in client.ps().models:
            client.generate(model.model, keep_alive=0)
        listed = {model.model: model for model in client.list().models}
        assert sorted(listed) == ["base:latest", "broken:latest", "coder:latest"]
        assert len({model.digest for model in listed.values()}) == 3
        path, coder = several.folder / "coder.gguf", listed["coder:latest"]
        assert (coder.size, int(coder.modified_at.timestamp())) == (
            path.stat().st_size,
            int(path.stat().st_mtime),
        )
        assert (coder.details.family, coder.details.quantization_level) == ("llama", "F32")

        shown, file = client.show("coder:latest"), gguf.GGUFReader(path)
        assert shown.capabilities == ["completion", "tools", "thinking", "insert"]
        assert shown.template.startswith(THINKING) and ".Suffix" in shown.template
        assert (
            shown.parameters.split() == ["num_ctx", "256"] and shown.modelinfo["llama.context_length"] == 256
        )
        assert shown.modelinfo["general.parameter_count"] == sum(tensor.n_elements for tensor in file.tensors)
        assert shown.modelinfo["tokenizer.ggml.tokens"] == []
        verbose = several.post("/api/show", {"name": "coder", "verbose": True}).json["model_info"]
        for key in ["tokenizer.ggml.tokens", "llama.attention.layer_norm_rms_epsilon", "llama.block_count"]:
            assert verbose[key] == file.fields[key].contents()
        assert client.show("base").capabilities == ["completion"]
        assert client.ps().models == []

        assert client.generate("coder:latest", "Hi", options={"temperature": 0}).response == "It is sunny."
        assert client.show("coder").capabilities == shown.capabilities
        assert client.generate("base", "Hi", options=GREEDY).prompt_eval_count == 3
        for ask in [client.show, client.chat, client.generate, client.embed]:
            with refused(404, "missing"):
                ask("missing")


def test_empty_requests_load_and_unload_and_keep_alive_sets_the_expiry(several):
    with client_of(several) as client:

        def loaded():
            return next((model for model in client.ps().models if model.name == "coder:latest"), None)

        def has_expiry(seconds):
            model = loaded()
            return abs((model.expires_at - datetime.now(UTC)).total_seconds() - seconds) < PATIENCE

        assert client.chat("coder", keep_alive=-1).done_reason == "load"
        model = loaded()
        assert (
            model.expires_at.year > 2100
            and (model.context_length, model.size_vram) == (256, 0)
            and model.size
        )
        draw = random.Random(1).randrange
        for hours, minutes in [(draw(1, 99), draw(99)) for _ in range(4)]:
            seconds = hours * 3600 + minutes * 60 + 1800
            for spelling in [seconds, f"{hours}.5h{minutes}m", f"{seconds * 1000}ms", f"+{seconds}"]:
                client.generate("coder", keep_alive="-1m")
                assert client.generate("coder", keep_alive=spelling).done_reason == "load"
                wait_until(lambda seconds=seconds: has_expiry(seconds), f"the expiry {spelling}")

        assert client.generate("coder", keep_alive="0s").done_reason == "unload"
        wait_until(lambda: not loaded(), "the model to be unloaded")
        assert (
            client.chat("coder", [QUESTION], keep_alive=0, options=GREEDY).message.content == "It is sunny."
        )
        wait_until(lambda: not loaded(), "the model to be unloaded after its reply")


def test_a_failure_in_a_stream_is_its_last_line(several):
    body = {"model": "broken", "prompt": "Hi"}
    assert lines_of(several.post("/api/generate", body))[-1].keys() == {"error"}
    with client_of(several) as client:
        with refused(-1, "NaN"):
            [*client.generate(**body, stream=True)]
        with refused(500, "NaN"):
            client.generate(**body)


def test_a_long_prompt_gets_heartbeats_and_probes_are_answered_meanwhile(ruddle, random_model):
    """On the reference device, this prompt would take many minutes."""
    flags = ["--device", "reference", "-c", 65536, "-ub", 32, "--sse-ping-interval", 0.02, "-a", "slow"]
    with Server(ruddle, random_model, *flags) as server, client_of(server) as client:
        stream = client.chat("slow", [message("user", "a" * 60000)], stream=True)
        for _ in range(3):
            piece = next(stream)
            assert (piece.message.content, piece.done) == ("", False)
        assert server.request("HEAD", "/").status == server.request("HEAD", "/api/tags").status == 200
        # Copilot wants 0.6.4 at least.
        assert [*map(int, server.get("/api/version").json["version"].split("."))] >= [0, 6, 4]
        assert [model.model for model in client.list().models + client.ps().models] == ["slow:latest"] * 2
        assert client.show("slow:latest").modelinfo["llama.context_length"] == 65536
        server.wait_for_requests(1)
        stream.close()
        server.wait_for_requests(0)


def test_embeddings_are_those_of_openais_route(ruddle, random_model):
    flags = ["--pooling", "mean", "--device", "cpu", "-t", 1, "-c", 64]
    with Server(ruddle, random_model, *flags) as server, client_of(server) as client:
        texts = ["One text", "And another"]
        expected = server.post("/v1/embeddings", {"input": texts}).json
        vectors = np.array([item["embedding"] for item in expected["data"]])
        reply = client.embed("any", texts)
        assert np.allclose(reply.embeddings, vectors, atol=1e-3)
        assert reply.prompt_eval_count == expected["usage"]["prompt_tokens"]
        assert reply.total_duration > reply.load_duration > 0

        start = vectors[0, :8] / np.linalg.norm(vectors[0, :8])
        assert np.allclose(client.embed("any", texts[0], dimensions=8).embeddings, [start], atol=1e-2)
        plain = np.array(client.embeddings("any", texts[0]).embedding)
        length = np.linalg.norm(plain)
        assert abs(length - 1) > 0.1 and np.allclose(plain / length, vectors[0], atol=1e-2)

        assert client.embed("any", "a" * 99).prompt_eval_count == 64
        with refused(400, "input"):
            client.embed("any", "a" * 99, truncate=False)
        assert client.embed("any", []).embeddings == client.embeddings("any", "").embedding == []
        assert client.show("any").capabilities == ["embedding"]
        for ask in [lambda: client.generate("any", "Hi"), lambda: client.chat("any", [QUESTION])]:
            with refused(400, "embed"):
                ask()
