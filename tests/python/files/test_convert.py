"""`ruddle convert`, and running a Hugging Face folder directly."""

import json
import random
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from gguf_files import read_metadata, read_tensors
from tiny_models import (
    TEXT,
    VOCABULARY,
    byte_level_tokenizer,
    edited_json,
    make_model,
    save_model,
    sentence_piece_model,
)
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

SAMPLE = TEXT[:2000] + "  naïve cafe\u0301 模型 😸\t12345 I'LL\n\n end"
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_model(make_model(), tmp_path_factory.mktemp("original"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my модель")


def convert(ruddle, folder, *flags):
    ruddle("convert", folder, "-o", folder.parent / "out.gguf", *flags)
    return folder.parent / "out.gguf"


def convert_error(ruddle, folder, *flags):
    message = ruddle.error("convert", folder, "-o", folder.parent / "out.gguf", *flags)
    assert list(folder.parent.iterdir()) == [folder], "something was left behind"
    return message


def set_weight(folder, name, value):
    tensors = {**safetensors.torch.load((folder / "model.safetensors").read_bytes()), name: value}
    kept = {key: tensor for key, tensor in tensors.items() if tensor is not None}
    safetensors.torch.save_file(kept, folder / "model.safetensors")


def token_ids(ruddle, model, text):
    (ruddle.home / "text").write_text(text)
    return json.loads(ruddle("tokenize", "-m", model, "-f", ruddle.home / "text", "--ids").stdout)


@pytest.mark.parametrize("kind", [Type.F32, Type.F16, Type.BF16, Type.Q8_0], ids=lambda kind: kind.name)
def test_weights_are_encoded_as_the_gguf_package_does(ruddle, folder, kind):
    source = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = read_tensors(convert(ruddle, folder, "--type", kind.name.lower()))
    data, actual_kind = tensors["blk.0.ffn_up.weight"]
    assert actual_kind == kind and data.tobytes() == gguf.quantize(source[UP].numpy(), kind).tobytes()
    assert tensors["output_norm.weight"][1] == Type.F32


def test_a_tensor_of_many_batches_keeps_its_order(ruddle, folder):
    table = torch.randn(70_000, 128).half()
    set_weight(folder, "model.embed_tokens.weight", table)
    set_weight(folder, "lm_head.weight", table)
    with edited_json(folder / "config.json") as config:
        config["tie_word_embeddings"] = True
    tensors = read_tensors(convert(ruddle, folder, "-t", 3))
    np.testing.assert_array_equal(tensors["token_embd.weight"][0], table.numpy())
    assert "output.weight" not in tensors


def test_rows_that_are_not_whole_blocks_stay_f16(ruddle, folder):
    save_model(make_model(intermediate_size=100), folder)
    assert "kept as F16" in ruddle("convert", folder, "-o", folder / "q.gguf", "--type", "Q8_0").stderr
    assert read_tensors(folder / "q.gguf")["blk.0.ffn_down.weight"][1] == Type.F16


def test_sharded_safetensors_give_the_same_file(ruddle, folder):
    expected = convert(ruddle, folder).read_bytes()
    (folder / "model.safetensors").unlink()
    save_model(make_model(), folder, max_shard_size="400KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert convert(ruddle, folder).read_bytes() == expected


def test_a_large_value_is_kept_or_refused(ruddle, folder):
    save_model(make_model().bfloat16(), folder)
    set_weight(folder, UP, torch.full((192, 128), 1e5, dtype=torch.bfloat16))
    assert f"{UP} holds 99840, too large for F16" in convert_error(ruddle, folder, "--type", "f16")
    assert (gguf.dequantize(*read_tensors(convert(ruddle, folder))["blk.0.ffn_up.weight"]) == 99840).all()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        (UP, None, f"{UP} is missing"),
        ("lm_head.weight", None, "lm_head.weight is missing"),
        (UP, torch.zeros(128, 192), "has shape [128, 192], but config.json calls for [192, 128]"),
        (UP, torch.zeros(192, 128, dtype=torch.int8), "has type I8"),
        (UP, torch.full((192, 128), torch.nan), "holds nan"),
        ("score.weight", torch.zeros(2, 128), "score.weight is unknown"),
    ],
)
def test_a_bad_tensor_is_named(ruddle, folder, name, value, expected):
    set_weight(folder, name, value)
    assert expected in convert_error(ruddle, folder)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("model_type", "gpt2", '"gpt2" is not supported'),
        ("hidden_size", "wide", 'hidden_size is "wide"'),
        ("num_attention_heads", 0, "num_attention_heads is 0"),
        ("num_hidden_layers", 10**9, "outside the range"),
        ("hidden_act", "gelu", 'hidden_act is "gelu"'),
        ("rope_scaling", {"type": "dynamic", "factor": 2}, 'type is "dynamic"'),
        ("quantization_config", {"load_in_4bit": True}, "16-bit weights"),
        *(
            (
                "quantization_config",
                {"quant_method": method},
                f'"{method}", whose weights don\'t convert; name',
            )
            for method in ("awq", "bitsandbytes", "gptq")
        ),
    ],
)
def test_a_bad_setting_is_named(ruddle, folder, key, value, expected):
    with edited_json(folder / "config.json") as config:
        config[key] = value
    assert expected in convert_error(ruddle, folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cut_or_absent_file_is_named(ruddle, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert str(folder / name) in convert_error(ruddle, folder)
    (folder / name).unlink()
    assert f"has no {name}" in convert_error(ruddle, folder)


def test_a_source_is_never_overwritten(ruddle, folder, tmp_path):
    weights = folder / "model.safetensors"
    before = weights.read_bytes()
    (tmp_path / "link.gguf").symlink_to(weights)
    for output in (weights, tmp_path / "link.gguf"):
        assert "source's own files" in ruddle.error("convert", folder, "-o", output)
    assert weights.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_by_a_windows_editor_give_the_same_file(ruddle, folder, encoding):
    expected = convert(ruddle, folder).read_bytes()
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert convert(ruddle, folder).read_bytes() == expected


def test_spare_rows_are_padding_and_tokens_without_rows_are_named(ruddle, folder):
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens([f"extra{i}" for i in range(18)])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert "6 ids outside it (512 to 517)" in convert_error(ruddle, folder)
    byte_level_tokenizer().save(str(folder / "tokenizer.json"))
    kinds = read_metadata(convert(ruddle, folder))["tokenizer.ggml.token_type"]
    assert len(kinds) == VOCABULARY and kinds[-13:] == [gguf.TokenType.NORMAL] + 12 * [gguf.TokenType.UNUSED]


def test_the_pre_tokenizer_is_recognised_by_its_structure(ruddle, folder):
    tokenizer, steps = byte_level_tokenizer(), tokenizers.pre_tokenizers
    tokenizer.pre_tokenizer = steps.Split(tokenizers.Regex(r"\w+"), "isolated")
    tokenizer.save(str(folder / "tokenizer.json"))
    assert "doesn't support" in convert_error(ruddle, folder)

    split = steps.Split(tokenizers.Regex(PRETOKENIZE_REGEX), "isolated")
    tokenizer.pre_tokenizer = steps.Sequence(
        [split, steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.add_tokens(["<think>", "né e"])
    tokenizer.add_special_tokens(["<turn>"])
    text = SAMPLE + "<think>né e<turn><|im_end|>"
    for normalizer in (None, tokenizers.normalizers.NFC()):
        tokenizer.normalizer = normalizer
        tokenizer.save(str(folder / "tokenizer.json"))
        assert token_ids(ruddle, convert(ruddle, folder), text) == tokenizer.encode(text).ids
    assert read_metadata(convert(ruddle, folder))["tokenizer.ggml.pre"] == "qwen2"


@pytest.fixture
def sentence_piece_folder(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(sentence_piece_model())
    settings = {"bos_token": {"__type": "AddedToken", "content": "<s>"}, "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def test_tokenizer_model_gives_the_ids_of_sentencepiece(ruddle, sentence_piece_folder):
    folder = sentence_piece_folder
    (folder / "tokenizer.model").write_bytes(sentence_piece_model()[:1000])
    assert "not a whole SentencePiece model" in convert_error(ruddle, folder)
    (folder / "tokenizer.model").write_bytes(sentence_piece_model())
    (folder / "added_tokens.json").write_text('{"<extra>": 505}')
    expected = sentencepiece.SentencePieceProcessor(model_proto=sentence_piece_model()).encode(
        SAMPLE, add_bos=True
    )
    assert token_ids(ruddle, convert(ruddle, folder), SAMPLE + "<extra>") == [*expected, 505]


@pytest.mark.parametrize("scheme", ["first", "always", "never", "in the normalizer"])
def test_sentence_piece_in_tokenizer_json_gives_the_ids_of_tokenizers(ruddle, sentence_piece_folder, scheme):
    folder = sentence_piece_folder
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer
    if scheme == "in the normalizer":
        steps = tokenizers.normalizers
        tokenizer.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
        tokenizer.pre_tokenizer = None
    else:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    text = SAMPLE + "</s>next</s> last"
    assert token_ids(ruddle, convert(ruddle, folder), text) == tokenizer.encode(text).ids


@pytest.mark.parametrize(("turn", "model"), [("<start_of_turn>", "llama"), ("<|turn>", "gemma4")])
def test_gemmas_tokenizer_gives_the_ids_of_transformers(ruddle, sentence_piece_folder, turn, model):
    folder = sentence_piece_folder
    pieces = json.loads(transformers.LlamaTokenizer.from_pretrained(folder).backend_tokenizer.to_str())[
        "model"
    ]
    tokenizer = transformers.GemmaTokenizer(
        pieces["vocab"], [*map(tuple, pieces["merges"])], extra_special_tokens=[turn], add_bos_token=True
    )
    (folder / "tokenizer.model").unlink()
    tokenizer.save_pretrained(folder)
    converted, text = convert(ruddle, folder), f"{SAMPLE}{turn}user\n\n   next "
    assert token_ids(ruddle, converted, text) == tokenizer.encode(text)
    assert read_metadata(converted)["tokenizer.ggml.model"] == model


def test_added_tokens_swallow_white_space_as_they_say(ruddle, folder):
    tokenizer = byte_level_tokenizer()
    tokenizer.add_special_tokens(
        [tokenizers.AddedToken("<|end|>", rstrip=True), tokenizers.AddedToken("<mask>", lstrip=True)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    text = "a <|end|>\n\u3000b \n<mask> c<|end|> <mask>"
    assert token_ids(ruddle, convert(ruddle, folder), text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("name", ["config.json", "tokenizer.model", "tokenizer_config.json"])
def test_a_damaged_source_converts_or_gets_an_error(ruddle, sentence_piece_folder, name):
    path, rng = sentence_piece_folder / name, random.Random(1)
    whole, statuses = path.read_bytes(), set()
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        statuses.add(ruddle("convert", path.parent, "-o", path.parent / "out.gguf", status=None).returncode)
    assert statuses == {0, 1}


def test_chat_templates_come_from_the_file_or_the_list(ruddle, folder):
    with edited_json(folder / "tokenizer_config.json") as settings:
        settings["chat_template"] = [
            {"name": "default", "template": "A"},
            {"name": "tool_use", "template": "B"},
        ]
    metadata = read_metadata(convert(ruddle, folder))
    assert (metadata["tokenizer.chat_template"], metadata["tokenizer.chat_template.tool_use"]) == ("A", "B")
    (folder / "chat_template.jinja").write_text("{{ 'é' }}\n", encoding="utf-8-sig")
    assert read_metadata(convert(ruddle, folder))["tokenizer.chat_template"] == "{{ 'é' }}\n"


def test_generation_config_is_carried_over(ruddle, folder):
    settings = {"eos_token_id": [1, 106], "temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    metadata = read_metadata(convert(ruddle, folder))
    assert (
        metadata["tokenizer.ggml.eos_token_ids"] == [1, 106] and metadata["tokenizer.ggml.eos_token_id"] == 2
    )
    sampling = {key: value for key, value in metadata.items() if key.startswith("general.sampling.")}
    assert sampling == {
        "general.sampling.temp": 0.5,
        "general.sampling.top_k": 20,
        "general.sampling.penalty_repeat": 1.25,
    }


def test_a_folder_converts_again_only_when_a_source_file_changes(ruddle, folder):
    def converts():
        return "converting" in ruddle("inspect", folder).stderr

    assert converts() and not converts()
    (folder / "README.md").write_text("Notes")
    assert not converts()
    (folder / "chat_template.jinja").write_text("A")
    assert converts() and not converts()
    save_model(make_model(seed=1), folder)
    assert converts()
    [stored] = ruddle.home.rglob("*.gguf")
    stored.write_bytes(b"GGUF")
    assert converts()
