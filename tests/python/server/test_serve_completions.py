"""/v1/completions and /v1/models, through the official client."""

import json
import random
import typing

import jsonschema
import numpy as np
import openai
import pytest
from openai.types import Completion, Model
from openai.types.completion_create_params import CompletionCreateParamsStreaming
from random_llama import CONTEXT, FIRST_BYTE, VOCABULARY_SIZE, token_of
from serving import Server

BOS, EOS = 1, 2
ROUTE = "/v1/completions"


def tokens_of(text):
    return [BOS, *map(token_of, text)]


@pytest.fixture(scope="module")
def complete(random_server):
    """Is greedy unless told otherwise, and checks that the server read every field."""
    client = random_server.client()

    def create(prompt="hello", **fields):
        fields = {"model": "any", "max_tokens": 8, "temperature": 0, **fields}
        response = client.completions.with_raw_response.create(prompt=prompt, **fields)
        assert "X-Ignored-Fields" not in response.headers
        return list(response.parse()) if fields.get("stream") else response.parse()

    return create


def texts(reply):
    assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
    return [choice.text for choice in reply.choices]


def streamed_texts(chunks):
    choices = [choice for chunk in chunks for choice in chunk.choices]
    indices = sorted(choice.index for choice in choices if choice.finish_reason)
    assert indices == list(range(len(indices)))
    return ["".join(choice.text for choice in choices if choice.index == index) for index in indices]


def test_a_reply_has_openais_shape_and_the_text_of_run(ruddle, random_model, random_server):
    body = random_server.post(ROUTE, {"prompt": "hello", "max_tokens": 8, "temperature": 0}).json
    reply = Completion.model_validate(body, strict=True)
    run = ruddle("run", random_model, "--device", "cpu", "--raw", "-p", "hello", "-n", 8, "--temp", 0)
    assert texts(reply) == [run.stdout.strip()]
    assert reply.choices[0].finish_reason == "length"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (6, 8, 14)
    timings = body["timings"]
    assert (timings["prompt_n"] + timings["cache_n"], timings["predicted_n"]) == (6, 8)
    assert timings["predicted_per_second"] * timings["predicted_per_token_ms"] == pytest.approx(1000)


def test_models(random_server, random_model):
    (listed,) = random_server.client().models.list()
    assert listed.id == str(random_model)
    assert random_server.client().models.retrieve(listed.id).id == listed.id
    Model.model_validate(random_server.get("/v1/models").json["data"][0], strict=True)


def test_every_shape_of_prompt(complete):
    first, second = texts(complete("abc")) + texts(complete("zebra"))
    assert first != second
    assert texts(complete(tokens_of("abc"))) == texts(complete(["abc"])) == [first]
    assert texts(complete([tokens_of("abc"), tokens_of("zebra")])) == [first, second]
    batch = complete(["abc", "zebra"], n=2)
    assert texts(batch) == [first, first, second, second]
    assert (batch.usage.prompt_tokens, batch.usage.completion_tokens) == (4 + 6, 4 * 8)
    assert streamed_texts(complete(["abc", "zebra"], n=2, stream=True)) == texts(batch)
    assert texts(complete(None)) == texts(complete("")) == texts(complete([BOS]))


def test_seeds(complete):
    def sample(**fields):
        return texts(complete(temperature=3, max_tokens=24, **fields))

    choices = sample(seed=7, n=3)
    assert len(set(choices)) == 3
    assert sample(seed=7) == choices[:1] != sample(seed=-7)
    assert sample() != sample()


def test_each_sampling_field_takes_effect(complete):
    (greedy,) = texts(complete(max_tokens=24))
    hot = {"temperature": 3, "seed": 1, "max_tokens": 24}
    assert texts(complete(**hot)) != [greedy]
    for narrow in ({"top_p": 0}, {"top_k": 1}, {"min_p": 1}):
        assert texts(complete(**hot, extra_body=narrow)) == [greedy]
    for penalty in ({"frequency_penalty": 2}, {"presence_penalty": 2}, {"repeat_penalty": 5}):
        assert texts(complete(max_tokens=24, extra_body=penalty)) != [greedy]
        assert texts(complete(max_tokens=24, extra_body={**penalty, "repeat_last_n": 0})) == [greedy]


def test_logit_bias_and_end_tokens(complete):
    (greedy,) = texts(complete())
    assert texts(complete(logit_bias={str(token_of("7")): 100})) == ["7" * 8]
    assert greedy[0] not in texts(complete(logit_bias={str(token_of(greedy[0])): -100}))[0]
    assert greedy[0] not in texts(complete(extra_body={"logit_bias": [[greedy[0], False]]}))[0]
    (ended,) = complete(logit_bias={str(EOS): 100}, logprobs=0).choices
    assert (ended.text, ended.finish_reason, ended.logprobs.tokens) == ("", "stop", [])
    assert texts(complete(logit_bias={str(EOS): 100}, extra_body={"ignore_eos": True})) == [greedy]
    assert texts(complete(extra_body={"stop_token_ids": [token_of(greedy[0])]})) == [""]


def test_streamed_text_equals_unstreamed_wherever_tokens_split_it(complete, random_server):
    # Each byte is a token, and these come at random: whole characters, broken ones and parts of stop strings.
    bias = {str(FIRST_BYTE + byte): 100 for byte in set("é猫12".encode())}
    choose, stopped = random.Random(0), 0
    for seed in range(40):
        fields = {"logit_bias": bias, "seed": seed, "temperature": 1, "top_p": 1, "max_tokens": 60}
        tokens = random_server.post("/completion", {"prompt": "hello", "return_tokens": True, **fields})
        whole = bytes(token - FIRST_BYTE for token in tokens.json["tokens"]).decode(errors="replace")
        stop = choose.choice(["é", "12", "121", "2é", "猫", "1�2"])
        (choice,) = complete(stop=stop, **fields).choices
        chunks = complete(stop=[stop, "never"], stream=True, **fields)
        assert streamed_texts(chunks) == [choice.text] == [whole.split(stop)[0]]
        assert chunks[-1].choices[0].finish_reason == choice.finish_reason
        stopped += choice.finish_reason == "stop"
    assert 10 < stopped < 40


def test_a_stream_ends_with_the_usage_if_asked(complete, random_server):
    *chunks, last = complete(
        stream=True, stream_options={"include_usage": True, "include_obfuscation": False}
    )
    assert last.choices == [] and last.usage.completion_tokens == 8
    assert {chunk.id for chunk in chunks} == {last.id} and not any(chunk.usage for chunk in chunks)
    plain = random_server.post(ROUTE, {"prompt": "a", "max_tokens": 3, "stream": True})
    assert plain.text.endswith("data: [DONE]\n\n")
    assert all(event["choices"] for event in plain.events) and "timings" in plain.events[-1]


def test_logprobs_match_the_saved_logits(complete, ruddle, random_model, tmp_path):
    (choice,) = complete("hello", echo=True, logprobs=3).choices
    ids = tokens_of(choice.text)
    (tmp_path / "ids").write_text(json.dumps(ids))
    saved = tmp_path / "logits.npy"
    ruddle(
        "perplexity", random_model, "--device", "reference", "--ids", tmp_path / "ids", "--save-logits", saved
    )
    logits = np.load(saved)[:-1].astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    logprobs = choice.logprobs
    assert choice.text.startswith("hello") and logprobs.tokens == list(choice.text)
    assert logprobs.text_offset == list(range(5 + 8))
    assert logprobs.token_logprobs == pytest.approx(expected[range(13), ids[1:]], abs=0.05)
    for row, top, token in zip(expected, logprobs.top_logprobs, logprobs.tokens, strict=True):
        assert token in top and len(top) in (3, 4)
        assert sorted(top.values())[-3:] == pytest.approx(np.sort(row)[-3:], abs=0.05)

    chunks = complete("hello", logprobs=3, stream=True)
    streamed = [value for chunk in chunks for value in chunk.choices[0].logprobs.token_logprobs]
    assert streamed == pytest.approx(logprobs.token_logprobs[5:], abs=0.05)


def test_echo_scores_a_prompt_without_generating(complete):
    reply = complete(
        [BOS, *(FIRST_BYTE + byte for byte in "aéb".encode())], echo=True, logprobs=1, max_tokens=0
    )
    logprobs = reply.choices[0].logprobs
    assert texts(reply) == ["<s>aéb"] and reply.usage.completion_tokens == 0
    assert logprobs.tokens == ["<s>", "a", "bytes:\\xc3", "bytes:\\xa9", "b"]
    assert logprobs.text_offset == [0, 3, 4, 4, 5]
    assert [value is None for value in logprobs.token_logprobs] == [True, False, False, False, False]
    assert streamed_texts(complete(echo=True, stream=True)) == texts(complete(echo=True))


def test_best_of_returns_the_likeliest(complete):
    fields = {"temperature": 2, "seed": 3}
    candidates = complete(n=6, logprobs=0, **fields).choices
    candidates.sort(key=lambda choice: -sum(choice.logprobs.token_logprobs))
    best = complete(n=2, best_of=6, **fields)
    assert texts(best) == [choice.text for choice in candidates[:2]]
    assert best.usage.completion_tokens == 6 * 8 and best.choices[0].logprobs is None


def test_a_suffix_is_put_between_a_code_models_markers(ruddle, random_model):
    markers = {"fim_pre": 0, "fim_suf": 3, "fim_mid": VOCABULARY_SIZE - 1}
    flags = [f"--override-kv=tokenizer.ggml.{name}_token_id=int:{token}" for name, token in markers.items()]
    with Server(ruddle, random_model, "--device", "cpu", *flags) as server:
        create = server.client().completions.create
        fields = {"model": "any", "max_tokens": 8, "temperature": 0}
        wrapped = [BOS, 0, token_of("a"), 3, token_of("z"), VOCABULARY_SIZE - 1]
        filled = create(prompt="a", suffix="z", **fields)
        assert filled.usage.prompt_tokens == len(wrapped)
        assert texts(filled) == texts(create(prompt=wrapped, **fields)) != texts(create(prompt="a", **fields))


def test_a_repeated_prefix_is_reused_and_counted(complete):
    prefix = "".join(random.Random(1).choices("abcdef", k=300))
    assert complete(prefix + "x").usage.prompt_tokens_details.cached_tokens < 32
    again, cold = complete(prefix + "y"), complete(prefix + "y", extra_body={"cache_prompt": False})
    assert 301 - 32 <= again.usage.prompt_tokens_details.cached_tokens <= 301
    assert cold.usage.prompt_tokens_details.cached_tokens == 0
    assert texts(again) == texts(cold)


def test_one_request_may_fill_the_context_but_not_exceed_it(complete):
    reply = complete("a" * (CONTEXT - 4), max_tokens=1000)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")
    with pytest.raises(openai.BadRequestError) as refusal:
        complete("a" * CONTEXT, stream=True)
    assert (refusal.value.param, refusal.value.code) == ("prompt", "context_length_exceeded")


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "kind": {"enum": ["cat", "é"]},
        "legs": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 9}, "maxItems": 3},
    },
    "required": ["name", "kind", "legs"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": SCHEMA},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "pet", "schema": SCHEMA}}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
    ],
)
def test_constrained_output_validates(complete, fields):
    reply = complete(max_tokens=400, temperature=2, seed=0, n=6, extra_body=fields)
    assert len(set(texts(reply))) > 1
    for text in texts(reply):
        jsonschema.validate(json.loads(text), SCHEMA)


def test_gbnf_and_json_object(complete):
    reply = complete(temperature=2, n=4, extra_body={"grammar": 'root ::= ("yes" | "no") "!"'})
    assert set(texts(reply)) <= {"yes!", "no!"}
    eager_to_end = {str(token_of("}")): 50, str(EOS): 50}
    reply = complete(logit_bias=eager_to_end, extra_body={"response_format": {"type": "json_object"}})
    assert json.loads(texts(reply)[0]) == {}


@pytest.mark.parametrize("name", typing.get_type_hints(CompletionCreateParamsStreaming))
def test_each_field_of_the_reference_is_read(random_server, name):
    body = {"prompt": "a", "max_tokens": 1}
    random_server.post(ROUTE, {**body, name: None})
    if name != "user":
        error = random_server.refusal(ROUTE, {**body, name: [{}]})
        assert error["param"].startswith(name) and error["message"].startswith(name)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"prompt": []}, "prompt"),
        ({"prompt": ["a", [1, VOCABULARY_SIZE]]}, "prompt[1][1]"),
        ({"prompt": ["a"] * 17, "n": 128}, "prompt"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"n_predict": 2}, "n_predict"),
        ({"n": 0}, "n"),
        ({"seed": 2**64 - 2}, "seed"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": "0.5"}, "top_p"),
        ({"presence_penalty": 3}, "presence_penalty"),
        ({"logprobs": 21}, "logprobs"),
        ({"logit_bias": {"99999999999": 1}}, "logit_bias.99999999999"),
        ({"logit_bias": {"5": "much"}}, "logit_bias.5"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"suffix": "z"}, "suffix"),
        ({"best_of": 2, "n": 3}, "best_of"),
        ({"best_of": 2, "stream": True}, "best_of"),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"mirostat": 2}, "mirostat"),
        ({"dry_multiplier": 0.8}, "dry_multiplier"),
        ({"samplers": ["temperature", "top_k", "top_p", "min_p"]}, "samplers"),
        ({"guided_json": {}}, "guided_json"),
        ({"grammar": "root ::= missing"}, "grammar"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, "grammar"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "json_schema"),
    ],
)
def test_a_refusal_names_the_field(random_server, fields, named):
    error = random_server.refusal(ROUTE, {"prompt": "a", "max_tokens": 1, **fields})
    assert (error["param"], error["type"]) == (named, "invalid_request_error")
    assert error["message"].startswith(f"{named}: ")


def test_unknown_fields_are_named_rather_than_refused(random_server):
    fields = {"max_token": 5, "stream_options": {"colour\r\n": "é"}, "nothing": None, "mirostat": 0.0}
    answer = random_server.post(ROUTE, {"prompt": "a", "max_tokens": 1, **fields})
    named = answer.headers["X-Ignored-Fields"].split(", ")
    assert len(named) == 2 and named[0] == "max_token" and named[1].startswith("stream_options.colour")


def test_a_trained_model_completes_text(smollm_server):
    fields = {"model": "any", "prompt": "The capital of France is", "temperature": 0, "stop": "."}
    create = smollm_server.client().completions.create
    (choice,) = create(max_tokens=8, logprobs=2, **fields).choices
    assert (choice.text, choice.finish_reason) == (" Paris", "stop")
    assert choice.logprobs.text_offset[0] == len(fields["prompt"])
    assert streamed_texts(list(create(max_tokens=8, stream=True, **fields))) == [" Paris"]
