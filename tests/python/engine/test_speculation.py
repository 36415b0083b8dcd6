"""Speculation against the same model without it, and against transformers' probabilities."""

import collections
import itertools
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checkout import ROOT
from serving import Server
from tiny_families import WITH_HEADS, build_gguf
from tiny_models import byte_level_tokenizer, convert, make_model, random_ids, save_model

ON_REFERENCE = ["--device", "reference"]
# Whatever follows, its last tokens have come before.
PROMPT = random_ids(30) * 2


def disturbed(model):
    """It then guesses the original's tokens about half the time."""
    torch.manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 1 + 0.12 * torch.randn_like(parameter)
    return model


@pytest.fixture(scope="module")
def model(session_ruddle, tmp_path_factory):
    return convert(session_ruddle, save_model(make_model(), tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def draft(session_ruddle, tmp_path_factory):
    return convert(session_ruddle, save_model(disturbed(make_model()), tmp_path_factory.mktemp("draft")))


def flags_of(source, draft):
    return ["--spec-type", source, "--draft-fixed", "--draft-max", 4] + ["-md", draft, "-cd", 2048] * (
        source == "draft"
    )


# Random weights repeat themselves only if they have few tokens to choose from.
FEW_TOKENS = {"logit_bias": {str(token): 30 for token in (70, 80, 90)}}
REQUESTS = {
    "greedy": {},
    "greedy among few": FEW_TOKENS,
    "seeded": {"temperature": 0.7, "top_k": 20, "seed": 5, **FEW_TOKENS},
    "penalties": {"repeat_penalty": 1.02, "frequency_penalty": 0.3, "repeat_last_n": 6, **FEW_TOKENS},
    "log-probabilities": {"n_probs": 3, **FEW_TOKENS},
    "grammar": {"grammar": 'root ::= ("the " [a-c]{2} ", "){9} "end"', "ignore_eos": False},
    "stop string": {"grammar": 'root ::= "abc, "{8} "STOP" "abc, "{8}', "stop": ["TOP"], "ignore_eos": False},
}


def answers(ruddle, model, *flags):
    """The requests run together. Returns the replies, and the counts of each one's drafts."""

    def ask(fields):
        body = {
            "prompt": PROMPT,
            "n_predict": 70,
            "temperature": 0,
            "ignore_eos": True,
            "return_tokens": True,
        }
        return server.post("/completion", body | fields).json

    with (
        Server(ruddle, model, *ON_REFERENCE, "-c", 2048, "-np", 7, "-ub", 64, *flags) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = dict(zip(REQUESTS, pool.map(ask, REQUESTS.values()), strict=True))
        metrics = server.wait_for_requests(0)
    timings = [reply["timings"] for reply in replies.values()]
    drafts = [(each.get("draft_n_accepted", 0), each.get("draft_n", 0)) for each in timings]
    assert metrics["llamacpp:spec_decode_num_accepted_tokens_total"] == sum(
        accepted for accepted, _ in drafts
    )
    assert metrics["llamacpp:spec_decode_num_draft_tokens_total"] == sum(drafted for _, drafted in drafts)
    contents = {name: (each["tokens"], each["content"], each["stop_type"]) for name, each in replies.items()}
    positions = replies["log-probabilities"]["completion_probabilities"]
    logprobs = [each["logprob"] for position in positions for each in (position, *position["top_logprobs"])]
    return contents, logprobs, dict(zip(REQUESTS, drafts, strict=True))


def expect_same_answers(ruddle, model, *flag_lists):
    """On the reference backend, only where a recurrent state is rounded depends on a step's other rows."""
    expected, expected_logprobs, drafts = answers(ruddle, model, "--spec-type", "none")
    assert set(drafts.values()) == {(0, 0)}
    rejected = 0
    for flags in flag_lists:
        actual, logprobs, drafts = answers(ruddle, model, *flags)
        assert actual == expected
        assert logprobs == pytest.approx(expected_logprobs, abs=1e-4)
        assert all(accepted > 0 for name, (accepted, _) in drafts.items() if name != "greedy"), str(drafts)
        rejected += sum(drafted - accepted for accepted, drafted in drafts.values())
    assert rejected > 0


def test_replies_are_the_same_with_each_source(ruddle, model, draft):
    expect_same_answers(ruddle, model, flags_of("lookup", draft), flags_of("draft", draft))


@pytest.mark.parametrize("family", ["qwen35moe", "gpt-oss", "glm4moe"])
def test_replies_are_the_same_with_recurrent_layers_windows_and_heads(ruddle, tmp_path, family):
    _, path = build_gguf(ruddle, family, tmp_path, head=family in WITH_HEADS)
    sources = ["lookup", "mtp" if family in WITH_HEADS else "draft"]
    expect_same_answers(ruddle, path, *(flags_of(source, path) for source in sources))


def exact_probabilities(model, prompt, allowed, length):
    """Of every reply of this length, if only the allowed tokens can be drawn."""
    replies = torch.tensor(list(itertools.product(range(len(allowed)), repeat=length)))
    tokens = torch.tensor(allowed)[replies]
    with torch.no_grad():
        logits = model(torch.cat([torch.tensor(prompt).expand(len(tokens), -1), tokens], 1)).logits
    steps = logits[:, len(prompt) - 1 : -1, allowed].softmax(-1).gather(2, replies[..., None])
    return dict(zip(map(tuple, tokens.tolist()), steps.prod(1).flatten().tolist(), strict=True))


@pytest.mark.parametrize("source", ["lookup", "draft"])
def test_sampled_replies_follow_the_models_distribution(ruddle, model, draft, source):
    allowed, length, samples = [70, 80], 5, 1600
    prompt = [70, 70, 70, 80, 80, 80, 70, 80, 70, 70]
    body = {"prompt": prompt, "max_tokens": length, "temperature": 1, "top_k": 2, "min_p": 0, "top_p": 1}
    body |= {"logit_bias": {str(token): 50 for token in allowed}, "n": 8}
    with Server(ruddle, model, "--device", "cpu", "-t", 1, *flags_of(source, draft)) as server:
        replies = [
            server.post("/v1/completions", body | {"seed": seed}).json for seed in range(0, samples, 8)
        ]
        metrics = server.wait_for_requests(0)
    accepted = metrics["llamacpp:spec_decode_num_accepted_tokens_total"]
    assert min(accepted, metrics["llamacpp:spec_decode_num_draft_tokens_total"] - accepted) > samples / 20

    token_of = byte_level_tokenizer().token_to_id
    counts = collections.Counter(
        tuple(map(token_of, choice["text"])) for reply in replies for choice in reply["choices"]
    )
    probabilities = exact_probabilities(make_model(), prompt, allowed, length)
    assert set(counts) <= set(probabilities)
    cells = [(counts[reply], samples * probability) for reply, probability in probabilities.items()]
    rare = [cell for cell in cells if cell[1] < 5]
    cells = [cell for cell in cells if cell[1] >= 5] + (
        [tuple(map(sum, zip(*rare, strict=True)))] if rare else []
    )
    chi_square = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    freedom = len(cells) - 1
    assert freedom >= 10
    assert chi_square < freedom + 4 * math.sqrt(2 * freedom)


def test_a_trained_model_copies_a_file_as_it_does_without(ruddle, smollm_f16):
    code = "".join((ROOT / "python/ruddle/grammar.py").read_text().splitlines(keepends=True)[:16])
    prompt = f"```python\n{code}```\n\nThe same file again:\n\n```python\nimport json"

    def run(*flags):
        result = ruddle(
            "run", smollm_f16, "--device", "cpu", "--raw", "-p", prompt, "-n", 40, "--temp", 0, *flags
        )
        counts = re.search(r"(\d+) of \d+ drafts accepted", result.stderr)
        return result.stdout, int(counts[1]) if counts else 0

    expected, accepted = run("--spec-type", "none")
    assert accepted == 0
    assert "from pathlib import Path" in expected
    for flags in (flags_of("lookup", None), flags_of("draft", smollm_f16)):
        text, accepted = run(*flags)
        assert text == expected
        assert accepted >= 25


def test_the_plan_leaves_room_for_the_draft_model(ruddle, model, draft):
    def plan(*flags):
        return json.loads(ruddle("plan", model, "--assume", "gfx1100:24G", "--json", *flags).stdout)

    alone, both = plan(), plan("-md", draft)
    assert alone["draft_model"] is None
    taken = both["draft_model"]["bytes"]["hip:0"]
    assert both["devices"][0]["budget_bytes"] == alone["devices"][0]["budget_bytes"] - taken
    assert list(plan("-md", draft, "-devd", "none")["draft_model"]["bytes"]) == ["cpu"]


def test_impossible_settings_are_refused(ruddle, model, draft, random_model):
    def error(*flags, status=2):
        return ruddle.error("run", model, *ON_REFERENCE, "-p", "Hi", *flags, status=status)

    assert "vocabularies differ" in error("-md", random_model, status=1)
    assert "missing.gguf" in error("-md", "missing.gguf", status=1)
    assert "no multi-token-prediction head" in error("--spec-type", "draft-mtp", status=1)
    assert "name it with -md" in error("--spec-type", "draft")
    assert "turns speculation off" in error("--spec-type", "none", "-md", draft)
    assert "draft-eagle3" in error("--spec-type", "draft-eagle3")
    assert "--draft-min is 5" in error("--draft-min", 5, "--draft-max", 4)
    assert "from 0 to 1" in error("--draft-p-min", "1.5")


def test_the_python_api_takes_a_draft_model(package, model, draft, random_model):
    from ruddle.llama_speculative import LlamaPromptLookupDecoding

    def reply(**arguments):
        with package.Llama(model, device="reference", verbose=False, **arguments) as llm:
            answer = llm(PROMPT, max_tokens=30, temperature=0, logit_bias={70: 30, 80: 30})
        return answer["choices"][0]["text"]

    expected = reply(flags=["--spec-type", "none"])
    for draft_model in (LlamaPromptLookupDecoding(num_pred_tokens=3), draft):
        assert reply(draft_model=draft_model, flags=["--draft-fixed"]) == expected
    with pytest.raises(ValueError, match="vocabularies differ"):
        reply(draft_model=random_model)
    with pytest.raises(NotImplementedError, match="draft_model"):
        reply(draft_model=lambda ids: ids)
