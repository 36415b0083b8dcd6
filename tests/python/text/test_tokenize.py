"""`ruddle tokenize` against Hugging Face's tokenizers and llama.cpp's published cases."""

import json

import pytest
from small_tokenizers import STEPS, awkward_text, train, write_vocabulary
from tokenizers import Tokenizer


def ids(ruddle, model, text, *flags):
    return json.loads(ruddle("tokenize", "-m", model, "--stdin", "--ids", *flags, stdin=text).stdout)


@pytest.fixture(scope="module")
def llama3():
    return train("llama-bpe", ["<|begin_of_text|>", "<|eot_id|>"])


@pytest.fixture
def llama3_gguf(llama3, tmp_path):
    return write_vocabulary(
        tmp_path / "v.gguf", llama3, "llama-bpe", "<|begin_of_text|>", "<|eot_id|>", add_bos=True
    )


@pytest.mark.parametrize("pre", STEPS)
def test_ids_equal_hugging_faces(ruddle, tmp_path, pre):
    tokenizer = train(pre, ["<|end|>", "<|end|>x"])
    text = awkward_text(1) + " <|end|> <think>a<|end|>x\n" + awkward_text(2, 100)
    assert (
        ids(ruddle, write_vocabulary(tmp_path / "v.gguf", tokenizer, pre), text) == tokenizer.encode(text).ids
    )


def test_a_trained_models_ids_equal_hugging_faces(ruddle, smollm_folder, smollm_f16):
    every_character = "".join(map(chr, range(0x800)))
    text = f"<|im_start|>user\n{awkward_text(3)}{every_character}<|im_end|>"
    assert (
        ids(ruddle, smollm_f16, text)
        == Tokenizer.from_file(str(smollm_folder / "tokenizer.json")).encode(text).ids
    )


@pytest.mark.parametrize("name", ["deepseek-coder", "gpt-2", "llama-spm"])
def test_llama_cpps_cases(ruddle, test_data, name):
    model = test_data / "vocab" / f"ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split())) for line in model.with_suffix(".gguf.out").read_text().splitlines()
    ]
    assert len(texts) > 40
    assert [ids(ruddle, model, text, "--no-bos", "--no-parse-special") for text in texts] == expected


def test_flags(ruddle, llama3, llama3_gguf, tmp_path):
    bos, eot = llama3.token_to_id("<|begin_of_text|>"), llama3.token_to_id("<|eot_id|>")
    (tmp_path / "text").write_text("<|eot_id|>")
    assert (
        ruddle("tokenize", "-m", llama3_gguf, "-f", tmp_path / "text", "--ids").stdout == f"[{bos}, {eot}]\n"
    )
    assert ids(ruddle, llama3_gguf, "", "--no-bos") == []
    as_text = ids(ruddle, llama3_gguf, "<|eot_id|>", "--no-bos", "--no-parse-special")
    assert llama3.decode(as_text) == "<|eot_id|>"
    assert "-p, -f" in ruddle.error("tokenize", llama3_gguf, status=2)


def test_lists_each_token_on_one_line(ruddle, llama3_gguf):
    lines = ruddle("tokenize", llama3_gguf, "--stdin", "--show-count", stdin=b"a\n\xff").stdout.splitlines()
    assert [line.split(" -> ")[1] for line in lines[:-1]] == [
        "'<|begin_of_text|>'",
        "'a'",
        r"'\n'",
        r"'\xff'",
    ]
    assert lines[-1] == "Total number of tokens: 4"


def test_a_missing_pre_tokenizer_is_inferred_and_can_be_overridden(ruddle, llama3, tmp_path):
    model = write_vocabulary(tmp_path / "v.gguf", llama3, pre=None)
    text = awkward_text(4, 500)
    assert ids(ruddle, model, text) == llama3.encode(text).ids
    assert "--override-kv tokenizer.ggml.pre=str:" in ruddle("tokenize", model, "-p", "a").stderr
    assert (
        ids(ruddle, model, text, "--override-kv", "tokenizer.ggml.pre=str:gpt-2") != llama3.encode(text).ids
    )
    assert "'novel'" in ruddle.error(
        "tokenize", model, "-p", "a", "--override-kv", "tokenizer.ggml.pre=str:novel"
    )


def test_a_megabyte_without_spaces(ruddle, llama3, llama3_gguf):
    text = "theFOXa中文" * 80_000
    assert ids(ruddle, llama3_gguf, text, "--no-bos") == llama3.encode(text).ids
