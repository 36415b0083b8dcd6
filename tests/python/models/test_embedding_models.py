"""Tiny BERT and Qwen3 embedding models in their several files, on each backend."""

import json
import shutil

import gguf
import numpy as np
import pytest
import transformers
from gguf_files import read_metadata, read_tensors, rewrite
from gpu_targets import simulating
from outside_tools import run_tool
from sentence_transformers import SentenceTransformer
from serving import Server
from small_tokenizers import awkward_text
from tiny_embedders import (
    TEXTS,
    add_pooling,
    expected_embeddings,
    largest_distance,
    save_bert,
    save_qwen3,
    served_embeddings,
    word_piece_tokenizer,
)
from tiny_models import TEXT, edited_json

CLOSE = 0.005  # Weights and keys are rounded to f16.


class Embedder:
    def __init__(self, ruddle, folder):
        self.folder = folder
        self.expected = expected_embeddings(folder)
        self.file = folder.with_suffix(".gguf")
        ruddle("convert", folder, "-o", self.file, "--type", "f16")


@pytest.fixture(scope="module")
def bert(session_ruddle, tmp_path_factory):
    return Embedder(session_ruddle, save_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="module")
def qwen3(session_ruddle, tmp_path_factory):
    return Embedder(session_ruddle, save_qwen3(tmp_path_factory.mktemp("qwen3")))


@pytest.fixture(params=["bert", "qwen3"])
def embedder(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(bert, tmp_path):
    return shutil.copytree(bert.folder, tmp_path / "copy")


def embeddings(ruddle, model, *flags, device="cpu", env=None):
    with Server(ruddle, "-m", model, "--device", device, "-t", 1, *flags, env=env) as server:
        return served_embeddings(server)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_host_backends_match_sentence_transformers(ruddle, embedder, device):
    assert largest_distance(embeddings(ruddle, embedder.file, device=device), embedder.expected) < CLOSE


@pytest.mark.parametrize(("target", "flags"), [("gfx1100", []), ("gfx906", []), ("gfx1100", ["-ngl", 1])])
def test_simulated_gpus_match_sentence_transformers(ruddle, shipped, embedder, target, flags):
    shipped(target)
    actual = embeddings(ruddle, embedder.file, *flags, device="hip:0", env=simulating(ruddle, target))
    assert largest_distance(actual, embedder.expected) < 2 * CLOSE


def test_a_real_gpu_matches_sentence_transformers(ruddle, real_card, embedder):
    assert (
        largest_distance(embeddings(ruddle, embedder.file, device=real_card), embedder.expected) < 2 * CLOSE
    )


def test_llama_cpp_reads_the_converted_file_alike(llama_cpp, embedder):
    flags = ["-t", 1, "-c", 1024, "--embd-output-format", "array", "--embd-separator", "<#>", "-lv", 0]
    output = run_tool(llama_cpp / "llama-embedding", "-m", embedder.file, "-p", "<#>".join(TEXTS), *flags)
    theirs, _ = json.JSONDecoder().raw_decode(output, output.index("[["))
    assert largest_distance(np.array(theirs), embedder.expected) < 2 * CLOSE


@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
def test_each_pooling_from_the_flag(ruddle, embedder, tmp_path, pooling):
    folder = add_pooling(
        shutil.copytree(embedder.folder, tmp_path / "copy"), pooling, embedder.expected.shape[1]
    )
    # A decoder takes a text in several steps.
    actual = embeddings(ruddle, embedder.file, "--pooling", pooling, "-ub", 16)
    assert largest_distance(actual, expected_embeddings(folder)) < CLOSE


def test_a_decoder_reuses_a_common_instruction(ruddle, qwen3):
    texts = [TEXT[:200] + ending for ending in (" one", " two")]
    with Server(ruddle, "-m", qwen3.file, "--device", "cpu", "-t", 1) as server:
        actual = np.concatenate([served_embeddings(server, text) for text in texts])
        assert server.wait_for_requests(0)["ruddle:cached_tokens_total"] >= 64
        assert "embedding model" in server.refusal("/v1/completions", {"prompt": "a"})["message"]
    assert largest_distance(actual, expected_embeddings(qwen3.folder, texts)) < CLOSE


def test_a_folder_that_todays_sentence_transformers_saved(ruddle, folder, tmp_path):
    SentenceTransformer(str(add_pooling(folder, "cls", 96))).save(
        str(tmp_path / "new"), create_model_card=False
    )
    assert largest_distance(embeddings(ruddle, tmp_path / "new"), expected_embeddings(folder)) < CLOSE


def test_a_bare_encoder_with_a_head_and_a_plain_vocabulary_pools_by_mean(ruddle, tmp_path):
    folder = save_bert(tmp_path / "bare", pooling=None, kind=transformers.BertForPreTraining)
    expected = expected_embeddings(folder)
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\r\n".join(sorted(ids, key=ids.get)))
    (folder / "tokenizer.json").unlink()
    assert largest_distance(embeddings(ruddle, folder), expected) < CLOSE


def test_ollamas_file(ruddle, bert, tmp_path):
    """It has every matrix in f16, other names for its markers, and none of the keys that Ruddle adds."""
    tensors = read_tensors(bert.file)
    for name in ("position_embd.weight", "token_types.weight"):
        tensors[name] = (tensors[name][0].astype(np.float16), gguf.GGMLQuantizationType.F16)
    roles = ["bos_token_id", "eos_token_id", "normalizer.lowercase", "normalizer.strip_accents"]
    keys = {f"tokenizer.ggml.{role}": None for role in roles} | {"bert.token_type_count": None}
    keys["tokenizer.ggml.cls_token_id"] = read_metadata(bert.file)["tokenizer.ggml.bos_token_id"]
    keys["tokenizer.ggml.add_bos_token"] = False
    path = rewrite(bert.file, tmp_path / "ollama.gguf", tensors, keys)
    assert largest_distance(embeddings(ruddle, path), bert.expected) < CLOSE


@pytest.mark.parametrize(
    ("lowercase", "strip_accents"), [(False, None), (True, False), (False, True), (True, None)]
)
def test_each_normalization_matches_hugging_faces(ruddle, folder, tmp_path, lowercase, strip_accents):
    tokenizer = word_piece_tokenizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.add_tokens(["radeon"])
    tokenizer.save_pretrained(folder)
    text = awkward_text(1, 3000) + TEXT[:1000] + "\u0130 a Radeon, two radeons."
    (tmp_path / "text").write_bytes(text.encode())
    ids = json.loads(ruddle("tokenize", folder, "-f", tmp_path / "text", "--ids").stdout)
    assert ids == tokenizer(text).input_ids


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("1_Pooling/config.json", lambda it: it.update(pooling_mode_max_tokens=True), "max_tokens"),
        ("modules.json", lambda it: it.append({"type": "sentence_transformers.models.Dense"}), "Dense"),
        ("config.json", lambda it: it.update(position_embedding_type="relative_key"), "absolute positions"),
        ("config.json", lambda it: it.update(hidden_act="relu"), "gelu"),
        ("tokenizer_config.json", lambda it: it.update(tokenize_chinese_chars=False), "BERT's own tokenizer"),
    ],
)
def test_a_model_that_would_give_other_vectors_is_refused(ruddle, folder, tmp_path, name, change, words):
    with edited_json(folder / name) as contents:
        change(contents)
    assert words in ruddle.error("convert", folder, "-o", tmp_path / "out.gguf")


def test_commands_that_need_predictions_refuse_an_embedding_model(ruddle, bert, random_model, tmp_path):
    (tmp_path / "text").write_text(TEXT[:3000])
    text = ["-f", tmp_path / "text", "-c", 32]
    for command in (["run", "-p", "a"], ["bench"], ["perplexity", *text], ["imatrix", *text]):
        assert "embedding model" in ruddle.error(*command, "-m", bert.file, "--device", "cpu", "-t", 1)
    assert "embedding model" in ruddle.error("run", random_model, "-p", "a", "-md", bert.file)
    assert "needs pooling" in ruddle.error("serve", bert.file, "--port", 0, "--pooling", "none")
    assert "reranker" in ruddle.error("run", bert.file, "--override-kv", "bert.pooling_type=int:4")
