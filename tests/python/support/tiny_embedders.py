"""Tiny embedding models with random weights, saved as sentence-transformers saves them."""

import json

import numpy as np
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from small_tokenizers import awkward_text
from tiny_models import TEXT, byte_level_tokenizer, make_model

CONTEXT = 96
MODES = {"mean": "mean_tokens", "cls": "cls_token", "last": "lasttoken"}
TEXTS = [TEXT[:30], "x", TEXT[500:640], "Caf\u00e9 NAMES", TEXT[900:990]]


def word_piece_tokenizer(**rules):
    tokenizer = tokenizers.BertWordPieceTokenizer(**rules)
    texts = [TEXT[:8000], *(awkward_text(seed, 8) for seed in range(200))]
    tokenizer.train_from_iterator(texts, vocab_size=700, show_progress=False)
    vocabulary = tokenizer.get_vocab()
    settings = {"do_lower_case": rules.get("lowercase", True), "strip_accents": rules.get("strip_accents")}
    return transformers.BertTokenizer(vocab=vocabulary, **settings)


def add_pooling(folder, pooling, width):
    """In the files' older form, which the published models have."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    listed = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    flags = {f"pooling_mode_{mode}": name == pooling for name, mode in MODES.items()}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": width, **flags}))
    return folder


def save_bert(folder, pooling="mean", tokenizer=None, kind=transformers.BertModel):
    """Every parameter is random, and large enough for a token's position and neighbours to matter."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=720,
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=CONTEXT,
    )
    model = kind(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 2:
                parameter.normal_(0, 1.5 * parameter.shape[-1] ** -0.5)
            else:
                parameter.normal_(1 if name.endswith("LayerNorm.weight") else 0, 0.2)
    model.save_pretrained(folder)
    (tokenizer or word_piece_tokenizer()).save_pretrained(folder)
    return add_pooling(folder, pooling, config.hidden_size) if pooling else folder


def save_qwen3(folder):
    """As Qwen3-Embedding: no head, and a tokenizer that ends each text with another token than its EOS."""
    model = make_model("qwen3", tie_word_embeddings=False)
    model.model.save_pretrained(folder)
    tokenizer = byte_level_tokenizer()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    wrapped.save_pretrained(folder)
    return add_pooling(folder, "last", model.config.hidden_size)


def expected_embeddings(folder, texts=TEXTS):
    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    return model.encode(texts, normalize_embeddings=True, batch_size=1)


def served_embeddings(server, texts=TEXTS, **fields):
    data = server.post("/v1/embeddings", {"input": texts, **fields}).json["data"]
    return np.array([item["embedding"] for item in data])


def largest_distance(actual, expected):
    """Between unit vectors. A cosine of 0.999 is a distance of 0.045."""
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected, axis=1).max()
