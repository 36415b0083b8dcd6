"""/v1/embeddings with a trained model, against sentence-transformers and through OpenAI's client."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import tokenizers
from serving import Server
from small_tokenizers import awkward_text
from tiny_embedders import expected_embeddings, largest_distance, served_embeddings
from tiny_models import TEXT

PATH = "/v1/embeddings"
TEXTS = [
    "A man is playing a guitar.",
    "Which graphics cards does this run on?",
    "Cr\u00e8me br\u00fbl\u00e9e, \u4e2d\u6587 and \U0001f638 don't\tbreak it",
    "title [SEP] abstract",
    " ",
    TEXT[:1000],
]


@pytest.fixture(scope="module")
def server(session_ruddle, minilm_folder):
    # The context and the step are what another model of the same server might need.
    flags = ["--device", "cpu", "-t", 1, "--embeddings", "-c", 8192, "-ub", 64, "-a", "minilm"]
    with Server(session_ruddle, "-m", minilm_folder, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(minilm_folder):
    loaded = tokenizers.Tokenizer.from_file(str(minilm_folder / "tokenizer.json"))
    loaded.no_padding()
    loaded.no_truncation()
    return loaded


def test_embeddings_are_those_of_sentence_transformers(server, minilm_folder, tokenizer):
    reply = server.client().embeddings.create(model="minilm", input=TEXTS)  # The client asks for base64.
    actual = np.array([item.embedding for item in reply.data])
    cosines = (actual * expected_embeddings(minilm_folder, TEXTS)).sum(axis=1)
    print(f"least cosine: {cosines.min():.7f}")
    assert cosines.min() >= 0.9999
    assert np.linalg.norm(actual, axis=1) == pytest.approx(1, abs=1e-6)
    assert [item.index for item in reply.data] == list(range(len(TEXTS)))
    tokens = sum(len(tokenizer.encode(text).ids) for text in TEXTS)
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("minilm", tokens, tokens)


def test_every_form_of_input_and_output_gives_the_same_vector(server, tokenizer):
    def embedding(given, **fields):
        (item,) = server.client().embeddings.create(model="minilm", input=given, **fields).data
        return item.embedding

    text, ids = TEXTS[0], tokenizer.encode(TEXTS[0]).ids
    expected = embedding(text, encoding_format="float")
    assert len(expected) == 384
    assert embedding(text) == embedding([text]) == embedding(ids) == embedding([ids], user="me") == expected
    assert server.post("/embedding", {"content": text}).json == [{"index": 0, "embedding": [expected]}]
    for count in (1, 2, 96):  # Each leaves base64 another padding.
        start = np.array(expected[:count])
        assert embedding(text, dimensions=count) == pytest.approx(start / np.linalg.norm(start), abs=1e-6)
    (raw,) = served_embeddings(server, text, embd_normalize=-1)
    assert np.linalg.norm(raw) > 2 and raw / np.linalg.norm(raw) == pytest.approx(expected, abs=1e-6)


def test_a_text_gets_the_same_vector_in_any_company(server):
    draw = random.Random(0)
    # They share their beginning, whose keys an encoder must not reuse.
    texts = [TEXT[: draw.choice([5, 20, 60, 200]) + index] for index in range(40)]
    steps = server.metrics()["llamacpp:n_decode_total"]
    together = served_embeddings(server, texts)
    assert server.metrics()["llamacpp:n_decode_total"] - steps <= len(texts) / 4
    with ThreadPoolExecutor(2) as pool:
        apart = np.concatenate(list(pool.map(lambda text: served_embeddings(server, text), texts)))
    assert largest_distance(together, apart) < 1e-3


def test_too_long_an_input_is_refused_unless_it_may_be_cut(server):
    with pytest.raises(openai.BadRequestError, match=r"513 tokens.*512 tokens") as refused:
        server.client().embeddings.create(model="minilm", input=["short", "word " * 511])
    assert (refused.value.code, refused.value.param) == ("context_length_exceeded", "input[1]")
    cut, longest = served_embeddings(server, ["word " * 510 + "and more", "word " * 510], truncate=True)
    assert cut == pytest.approx(longest, abs=1e-6)


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({}, "input", "required"),
        ({"input": ""}, "input", "empty"),
        ({"input": []}, "input", "empty"),
        ({"input": ["a", ""]}, "input[1]", "empty"),
        ({"input": [[]]}, "input[0]", "empty"),
        ({"input": ["a", None]}, "input[1]", "required"),
        ({"input": [101, 30522]}, "input[1]", "30521"),
        ({"input": ["a"] * 2049}, "input", "2048"),
        ({"input": "a", "dimensions": 385}, "dimensions", "384"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        ({"input": "a", "embd_normalize": 1}, "embd_normalize", "only 2"),
    ],
)
def test_bad_requests_name_their_field(server, body, param, words):
    error = server.refusal(PATH, body)
    assert error["param"] == param and words in error["message"]


def test_an_encoder_does_not_generate(server):
    scored = {"prompt": "a", "max_tokens": 0, "echo": True, "logprobs": 1}
    for path, body in [
        ("/v1/completions", {"prompt": "a"}),
        ("/v1/completions", scored),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}),
    ]:
        assert "embedding model" in server.refusal(path, body)["message"]


def test_a_model_without_pooling_gives_no_embeddings(random_server):
    assert "--pooling" in random_server.refusal(PATH, {"input": "a"})["message"]


def test_tokens_are_those_of_hugging_face(server, tokenizer):
    odd = "\u0130stanbul \u03a3\u039f\u03a3 a\u2581b \ufffd\ue000 \uf900 \u00df"
    odd += " [CLS][MASK]x [unused1] ##ing $5+^"
    for text in (awkward_text(0, 5000), TEXT[:5000], odd, "a" * 100, "a" * 101, "[CLS]", ""):
        tokens = server.post("/tokenize", {"content": text, "add_special": True}).json["tokens"]
        assert tokens == tokenizer.encode(text).ids
    ids = tokenizer.encode("Unaffable tokenizers").ids
    assert server.post("/detokenize", {"tokens": ids[1:-1]}).json["content"].strip() == "unaffable tokenizers"
