"""A server reuses the prompts of recurrent and sliding-window models, and answers as it would from cold."""

import functools
import os

import numpy as np
import pytest
import torch
from serving import Server
from tiny_families import build_gguf
from tiny_models import TEXT, byte_level_tokenizer, random_ids, transformers_logits

FAMILIES = ["qwen35", "gemma3"]
LEAST_GAP = 32  # Between two checkpoints.
GREEDY = {"temperature": 0, "ignore_eos": True}
# Only the latest reply keeps its thinking, so each turn rewrites the one before.
TEMPLATE = """
{%- for m in messages %}
{{- '<|im_start|>' + m.role + '\\n' }}
{%- if m.reasoning_content and loop.revindex <= 2 %}
{{- '<think>\\n' + m.reasoning_content + '\\n</think>\\n\\n' }}
{%- endif %}
{{- m.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}
"""


@pytest.fixture(scope="module")
def built(session_ruddle, tmp_path_factory):
    return functools.cache(lambda name: build_gguf(session_ruddle, name, tmp_path_factory.mktemp(name)))


def serve(ruddle, path, *flags):
    return Server(ruddle, "-m", path, "--device", "cpu", "-t", 1, "-np", 3, "-c", 4096, *flags)


def chat(server, messages, **fields):
    """The tokens that were reused, and the five best log-probabilities at each token of the reply."""
    body = {"messages": messages, "max_tokens": 6, "logprobs": True, "top_logprobs": 5, **GREEDY, **fields}
    answer = server.post("/v1/chat/completions", body).json
    tokens = answer["choices"][0]["logprobs"]["content"]
    best = np.array([[each["logprob"] for each in token["top_logprobs"]] for token in tokens])
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"], best


def prompt_of(server, messages):
    text = server.post("/apply-template", {"messages": messages}).json["prompt"]
    return server.post("/tokenize", {"content": text}).json["tokens"]


def complete(server, ids, count, **fields):
    body = {"prompt": ids, "n_predict": count, "return_tokens": True, **GREEDY, **fields}
    return server.post("/completion", body).json


def agent_conversations():
    """Those of ten turns."""
    passages = (TEXT[start : start + 80].strip() for start in range(0, len(TEXT), 80))

    def message(role, **more):
        return {"role": role, "content": next(passages), **more}

    messages = [{"role": "system", "content": TEXT[-200:]}]
    for _ in range(10):
        messages = [*messages, message("user")]
        yield messages
        messages = [*messages, message("assistant", reasoning_content=next(passages))]


@pytest.mark.parametrize(("name", "cache"), [("qwen35", "f16"), ("gemma3", "f16"), ("gemma4-small", "q8_0")])
def test_an_agent_whose_thinking_is_stripped_computes_only_the_changed_tail(ruddle, built, name, cache):
    model, path = built(name)
    with serve(ruddle, path, "--chat-template", TEMPLATE, "-ct", cache) as server:
        before, rewritten = [], 0
        for turn, messages in enumerate(agent_conversations()):
            ids = prompt_of(server, messages)
            unchanged = len(os.path.commonprefix([before, ids]))
            rewritten += len(before) - unchanged > 2 * LEAST_GAP
            cached, best = chat(server, messages)
            assert unchanged - LEAST_GAP <= cached <= unchanged, turn
            if turn in (2, 9):
                nothing, cold = chat(server, messages, cache_prompt=False)
                assert nothing == 0 and np.abs(best - cold).max() < 0.02
            chat(server, [{"role": "user", "content": f"{turn}. Give this a title: {TEXT[:150]}"}])
            before = ids
        assert rewritten == 8
        assert server.metrics()["ruddle:checkpoint_bytes"] > 0
    logits = transformers_logits(model, ids)[-1, : byte_level_tokenizer().get_vocab_size()]
    expected = torch.from_numpy(logits).log_softmax(-1).topk(5).values
    assert np.abs(best[0] - expected.numpy()).max() < (0.01 if cache == "f16" else 0.1)


@pytest.mark.parametrize("name", FAMILIES)
def test_choices_share_one_prefill(ruddle, built, name):
    ids = random_ids(300)
    with serve(ruddle, built(name)[1]) as server:
        choices = complete(server, ids, 12, n=3)
        assert server.metrics()["llamacpp:prompt_tokens_total"] == 300 + 2 * 8
        alone = complete(server, ids, 12, cache_prompt=False)["tokens"]
    assert [choice["tokens"] for choice in choices] == 3 * [alone]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_preempted_request_goes_on_as_it_would_have(ruddle, built, name):
    prompts = [random_ids(100, seed) for seed in (1, 2)]
    with serve(ruddle, built(name)[1], "-c", 512, "-ub", 32) as server:
        together = complete(server, prompts, 200)
        assert server.metrics()["ruddle:preemptions_total"] > 0
        assert server.metrics()["ruddle:checkpoints"] > 0
        alone = [complete(server, ids, 200, cache_prompt=False) for ids in prompts]
    assert [each["tokens"] for each in together] == [each["tokens"] for each in alone]


@pytest.mark.parametrize("name", FAMILIES)
def test_checkpoints_survive_a_restart(ruddle, built, tmp_path, name):
    ids, answers = random_ids(300), []
    for flags in ([], [], ["--cache-ram", 0]):
        with serve(ruddle, built(name)[1], "--cache-dir", tmp_path, *flags) as server:
            answers.append(complete(server, ids, 12))
    assert [answer["timings"]["cache_n"] for answer in answers] == [0, 292, 0]
    assert answers[0]["tokens"] == answers[1]["tokens"] == answers[2]["tokens"]


def test_with_the_whole_context_in_sliding_layers_any_page_is_reused(ruddle, built):
    ids = random_ids(300)
    with serve(ruddle, built("gemma3")[1], "--swa-full") as server:
        complete(server, ids, 1)
        assert complete(server, [*ids[:160], 7, 7], 1)["timings"]["cache_n"] == 160
        assert server.metrics()["ruddle:checkpoints"] == 0
