"""Tiny transformers models with random weights, saved as Hugging Face folders, and their logits."""

import contextlib
import functools
import io
import json
from pydoc_data.topics import topics

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers

# Real prose that every Python installation has.
TEXT = "".join(topics[name] for name in ("execmodel", "objects", "exceptions", "compound"))
VOCABULARY = 512
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 2,
}

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


@functools.cache
def _byte_level_json():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY - 12,  # Real tables have spare rows too.
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer.to_str()


def byte_level_tokenizer():
    return tokenizers.Tokenizer.from_str(_byte_level_json())


@functools.cache
def sentence_piece_model():
    """The bytes of a tokenizer.model, trained with Llama 2's settings."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY - 12,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return model.getvalue()


def make_model(model_type="llama", seed=0, **settings):
    """Every parameter is random, norms and biases too, and large enough for attention to be sharp."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **{**SIZES, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() >= 2:
                parameter.normal_(0, 1.2 * parameter.shape[-1] ** -0.5)
            else:
                parameter.normal_(1 if "norm" in name else 0, 0.3)
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.normal_(0, 0.1)
    return model


def save_model(model, folder, **options):
    """Writes a complete folder, with a byte-level tokenizer and a ChatML template."""
    model.save_pretrained(folder, **options)
    byte_level_tokenizer().save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": CHATML}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def convert(ruddle, folder, kind="f32"):
    ruddle("convert", folder, "-o", folder / f"{kind}.gguf", "--type", kind)
    return folder / f"{kind}.gguf"


@contextlib.contextmanager
def edited_json(path):
    contents = json.loads(path.read_text())
    yield contents
    path.write_text(json.dumps(contents))


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY - 12, count).tolist()


def transformers_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def ruddle_logits(ruddle, model, ids, *flags, device="reference"):
    ids_file, logits_file = ruddle.home / "ids.txt", ruddle.home / "logits.npy"
    ids_file.write_text(json.dumps(ids))
    ruddle("perplexity", model, "--ids", ids_file, "--save-logits", logits_file, "--device", device, *flags)
    return np.load(logits_file)


def relative_error(actual, expected):
    """That of the worst position."""
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def typical_error(actual, expected):
    """That of the median position. Where noise is expected, it changes a few tokens' experts."""
    return np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1))


def mean_kl_divergence(expected, actual):
    expected, actual = (torch.from_numpy(logits).double().log_softmax(-1) for logits in (expected, actual))
    return (expected.exp() * (expected - actual)).sum(-1).mean().item()
