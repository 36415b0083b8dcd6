"""`ruddle plan hf:...` from headers alone, against a hub on loopback."""

import json

import gguf
import numpy as np
import pytest
from gguf_files import read_tensors, rewrite
from mock_hub import REPOSITORY, MockHub
from random_llama import HEAD_SIZE, TEMPLATE, WIDTH, write_random_llama
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

MODEL = f"hf:{REPOSITORY}"
F32 = gguf.GGMLQuantizationType.F32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model of 33 MB, whole and in shards. Its header takes two requests, and it has rope divisors."""
    folder = tmp_path_factory.mktemp("models")
    source = write_random_llama(folder / "source", template=TEMPLATE + "{#" + " " * 200_000 + "#}")
    table = (np.ones((1 << 15, WIDTH), np.float32), F32)
    tensors = read_tensors(source) | {"token_embd.weight": table, "output.weight": table}
    tensors["rope_freqs.weight"] = (np.full(HEAD_SIZE // 2, 2, np.float32), F32)
    rewrite(source, folder / "whole-Q4_K_M.gguf", tensors)
    rewrite(source, folder / "split-F32.gguf", tensors, split_max_tensors=8)
    return folder


def files_in(folder, pattern):
    return {path.name: path.read_bytes() for path in sorted(folder.glob(pattern))}


@pytest.fixture
def hub(ruddle, folder, tmp_path):
    server = MockHub(files_in(folder, "whole*"))
    server.serve_to(ruddle, tmp_path / "hf")
    yield server
    server.stop()


def plan(ruddle, model, *flags, **options):
    """For a card that is assumed, since a real device's budget changes between runs."""
    return json.loads(ruddle("plan", model, "--assume", "gfx1100:24G", "--json", *flags, **options).stdout)


def share_sent(hub):
    return hub.sent_bytes / sum(map(len, hub.files.values()))


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize(("quant", "pattern", "count"), [("", "whole*", 1), (":f32", "split*", 3)])
def test_headers_give_the_plan_of_the_local_file(ruddle, hub, folder, quant, pattern, count, honours_ranges):
    hub.files, hub.honours_ranges = files_in(folder, pattern), honours_ranges
    assert len(hub.files) == count
    assert plan(ruddle, MODEL + quant) == plan(ruddle, folder / min(hub.files))
    assert {download.name for download in hub.downloads} == set(hub.files)
    assert share_sent(hub) < (0.05 if honours_ranges else 0.5)  # Sockets take in more than is read.
    assert not list(ruddle.home.rglob("hub"))


def test_overrides_apply(ruddle, hub):
    assert plan(ruddle, MODEL, "--override-kv", "llama.context_length=int:2048")["context"] == 2048


def test_blank_weights_do_not_widen_a_compressed_cache(ruddle, hub, folder, tmp_path):
    biases = {f"blk.{layer}.attn_k.bias": (np.ones(HEAD_SIZE, np.float32), F32) for layer in range(2)}
    source = folder / "source"
    # First in the file, so that they arrive with the header while the matrices don't.
    hub.files = {"a.gguf": rewrite(source, tmp_path / "a.gguf", biases | read_tensors(source)).read_bytes()}
    assert plan(ruddle, MODEL, "-ct", "turbo4")["layer_key_types"] == ["turbo4"] * 2
    assert "wider keys" in ruddle("plan", MODEL, "--device", "cpu").stderr


def test_ranges_follow_redirects_and_the_token_does_not(ruddle, hub):
    hub.token, hub.redirect_to = "test-token", MockHub(hub.files)
    try:
        assert "set HF_TOKEN" in ruddle.error("plan", MODEL)
        plan(ruddle, MODEL, env={"HF_TOKEN": "test-token"})
        requests = [(download.first_byte, download.authorization) for download in hub.redirect_to.downloads]
        assert requests == [(0, None), (128 << 10, None)]
    finally:
        hub.redirect_to.stop()


def test_dropped_connections_resume(ruddle, hub, folder):
    hub.alter = lambda name, body: body[:100_000]
    assert plan(ruddle, MODEL) == plan(ruddle, folder / min(hub.files))
    assert hub.downloads[1].first_byte == 100_000


def test_a_stored_copy_is_used_only_while_it_is_current(ruddle, hub, folder):
    assert "HF_HUB_OFFLINE is set" in ruddle.error("plan", MODEL, env={"HF_HUB_OFFLINE": "1"})
    ruddle("inspect", MODEL)
    hub.downloads.clear()
    stored = plan(ruddle, MODEL)
    assert not hub.downloads
    hub.files, hub.sent_bytes = files_in(folder, "split*"), 0
    assert plan(ruddle, MODEL) == stored and hub.downloads and share_sent(hub) < 0.05
    assert plan(ruddle, MODEL, env={"HF_HUB_OFFLINE": "1"}) == stored


def test_a_damaged_file_is_named(ruddle, hub):
    (whole,) = hub.files.values()
    for data, problem in (
        (b"", "is cut short in its header"),
        (whole[:150_000], "is cut short in its header"),
        (whole[:1_000_000], f"is cut short: expected {len(whole)} bytes"),
        (b"<html>", "is not a GGUF file"),
    ):
        hub.files = {"a.gguf": data}
        assert f"{MODEL}/a.gguf {problem}" in ruddle.error("plan", MODEL)


def write_checkpoint(folder, sharded):
    """A llama with tied embeddings, whose rope scaling makes the converter add divisors."""
    folder.mkdir()
    shapes = {"embed_tokens": (1 << 15, WIDTH), "norm": WIDTH}
    shapes |= {f"layers.0.{name}_layernorm": WIDTH for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    tensors = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    shard_of = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    if sharded:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
        for shard in set(shard_of.values()):
            save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard)
    else:
        save_file(tensors, folder / "model.safetensors")
    rope = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 256}
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1 << 15}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "tie_word_embeddings": True}
    config["rope_scaling"] = rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    (folder / "config.json").write_text(json.dumps(config))
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize(("quant", "sharded"), [("", False), (":q8_0", True)])
def test_a_checkpoint_is_planned_as_its_conversion(ruddle, hub, tmp_path, quant, sharded):
    hub.files = files_in(write_checkpoint(tmp_path / "source", sharded), "*")
    from_headers = plan(ruddle, MODEL + quant)
    assert share_sent(hub) < 0.05 and not list(ruddle.home.rglob("hub"))
    (converted,) = json.loads(ruddle("inspect", MODEL + quant, "--json").stdout)["files"]
    local = plan(ruddle, converted)
    # Without the tokenizer, the 16 outputs' token masks are planned with bits for the table's spare rows too.
    local["devices"][0]["scratch_bytes"] += 16 * ((1 << 15) - 256) // 8
    assert from_headers == local
