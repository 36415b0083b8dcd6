"""Tokenizers trained on the spot by Hugging Face's library, and the same as vocabulary-only GGUF files."""

import json
import random

import gguf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def split(*alternatives):
    cut = pre_tokenizers.Split(Regex("|".join([*alternatives, SPACES])), "isolated")
    return [cut, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


BYTE_LEVEL = pre_tokenizers.ByteLevel(add_prefix_space=False)
SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
PATH_SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
STEPS = {
    "gpt-2": [BYTE_LEVEL],
    "smollm": [pre_tokenizers.Digits(individual_digits=True), BYTE_LEVEL],
    "llama-bpe": split(CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}{1,3}", SYMBOLS),
    "qwen2": split(CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}", SYMBOLS),
    "qwen35": split(CONTRACTIONS, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    "tekken": split(f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*", r"\p{N}", PATH_SYMBOLS),
    "gpt-4o": split(
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?",
        f"{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?",
        r"\p{N}{1,3}",
        PATH_SYMBOLS,
    ),
}

PIECES = [
    *[
        "the",
        " quick",
        "Brown",
        "FOX",
        "a",
        "é",
        "e\u0301",
        "o\u0302\u0323",
        "\u212b",
        "Привет",
        "中文",
        "한국",
        "\u1112\u1161",
    ],
    *["हिन्दी", "ǅ", "'s", "'LL", "'", "1", "2024", "٣", "½", ".", "!?", "/", "_", "😸", "\u200d", "<", "|>"],
    *[
        " ",
        " ",
        "   ",
        "\t",
        "\n",
        "\r\n",
        "\n\n",
        "\xa0",
        "\u180e",
        "\u2028",
        "\x85",
        "\x1c",
        "\u3000",
        "\0",
    ],
]


def awkward_text(seed, pieces=20_000):
    return "".join(random.Random(seed).choices(PIECES, k=pieces))


def write_vocabulary(path, tokenizer, pre, bos=None, eos=None, add_bos=False):
    description = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in description["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    if pre:
        writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]])
    if bos:
        writer.add_bos_token_id(tokenizer.token_to_id(bos))
        writer.add_eos_token_id(tokenizer.token_to_id(eos))
    writer.add_add_bos_token(add_bos)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def train(pre, control=()):
    """Merges are learned across word boundaries, so that a wrong boundary changes the ids."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=pre in ("llama-bpe", "tekken", "gpt-4o")))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=2500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([awkward_text(seed, 8) for seed in range(3000)], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(STEPS[pre])
    tokenizer.decoder = decoders.ByteLevel()
    if pre.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(list(control))
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer
