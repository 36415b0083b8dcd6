"""Reading GGUF files that the `gguf` package wrote: every weight format, shards, and damage."""

import json
import shutil

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf_files import read_metadata, read_tensors, rewrite
from tiny_models import make_model, random_ids, ruddle_logits, save_model

IDS = random_ids(8)
# Where each quantized block has its f16 scales.
SCALE_OFFSETS = {
    Type.Q4_0: [0],
    Type.Q4_1: [0, 2],
    Type.Q5_0: [0],
    Type.Q5_1: [0, 2],
    Type.Q8_0: [0],
    Type.Q4_K: [0, 2],
    Type.Q5_K: [0, 2],
    Type.Q6_K: [208],
    Type.Q2_K: [80, 82],
    Type.Q3_K: [108],
    Type.IQ1_M: [],
    Type.MXFP4: [],
}
SCALE_OFFSETS |= {kind: [0] for kind in Type if kind.name.startswith("IQ") and kind != Type.IQ1_M}


@pytest.fixture(scope="module")
def whole(session_ruddle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    save_model(make_model(hidden_size=256, intermediate_size=256, num_hidden_layers=1), folder)
    session_ruddle("convert", folder, "-o", folder / "whole.gguf", "--type", "f32")
    return folder / "whole.gguf"


@pytest.fixture
def shards(whole, tmp_path):
    """Three, of which the first holds only metadata."""
    rewrite(whole, tmp_path / "part.gguf", split_max_tensors=6, small_first_shard=True)
    paths = sorted(tmp_path.glob("part-*-of-00003.gguf"))
    assert len(paths) == 3 and not read_tensors(paths[0])
    return paths


def random_blocks(kind, shape, rng):
    """Any bytes are valid codes, so these reach bit patterns that a quantizer seldom makes."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (shape[0], shape[1] // weights, size), dtype=np.uint8)
    for offset in SCALE_OFFSETS.get(kind, []):
        scales = rng.normal(0, 0.03 / weights, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., offset : offset + 2] = scales.view(np.uint8)
    if kind == Type.IQ1_M:
        blocks[..., -1] &= 0x9F  # The top nibble of its scale.
    if kind == Type.MXFP4:
        blocks[..., 0] %= 122
    return blocks.reshape(shape[0], -1)


@pytest.mark.parametrize("kind", [Type.F32, Type.F16, Type.BF16, *SCALE_OFFSETS], ids=lambda kind: kind.name)
def test_each_format_decodes_as_the_gguf_package_does(ruddle, whole, tmp_path, kind):
    rng = np.random.default_rng(kind.value)
    packed, unpacked = read_tensors(whole), read_tensors(whole)
    for name, (values, _) in read_tensors(whole).items():
        if values.ndim == 2:
            data = (
                random_blocks(kind, values.shape, rng)
                if kind in SCALE_OFFSETS
                else gguf.quantize(values, kind)
            )
            packed[name], unpacked[name] = (data, kind), (gguf.dequantize(data, kind), Type.F32)
    actual = ruddle_logits(ruddle, rewrite(whole, tmp_path / "packed.gguf", packed), IDS)
    expected = ruddle_logits(ruddle, rewrite(whole, tmp_path / "unpacked.gguf", unpacked), IDS)
    assert np.isfinite(expected).all() and expected.std() > 0
    np.testing.assert_array_equal(actual, expected)


def test_shards_give_the_logits_of_the_merged_file(ruddle, whole, shards):
    expected = ruddle_logits(ruddle, whole, IDS)
    for name in (*shards, shards[0].parent):
        np.testing.assert_array_equal(ruddle_logits(ruddle, name, IDS), expected)


def test_a_missing_or_misplaced_shard_is_named(ruddle, shards):
    shutil.copy(shards[2], shards[1])
    assert f"{shards[1]} says that it is shard 3 of 3" in ruddle.error("inspect", shards[0])
    shards[1].unlink()
    assert f"shard 2 of 3 is missing: {shards[1]}" in ruddle.error("inspect", shards[0].parent)
    renamed = shards[0].rename(shards[0].with_name("renamed.gguf"))
    assert "original names" in ruddle.error("inspect", renamed)


def test_a_merged_file_with_stale_split_keys_loads(ruddle, whole, shards, tmp_path):
    merged = rewrite(shards[0], tmp_path / "merged.gguf", read_tensors(whole))
    assert read_metadata(merged)["split.count"] == 3
    assert json.loads(ruddle("inspect", merged, "--json").stdout)["runs"]


@pytest.mark.parametrize("flag", ["--no-mmap", "--mlock"])
def test_other_ways_of_loading_give_the_same_logits(ruddle, whole, flag):
    np.testing.assert_array_equal(ruddle_logits(ruddle, whole, IDS, flag), ruddle_logits(ruddle, whole, IDS))


@pytest.mark.parametrize("kept", [100, -100_000, -1], ids=["header", "mid-tensor", "last-byte"])
def test_a_cut_file_is_refused_with_its_sizes(ruddle, whole, tmp_path, kept):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(whole.read_bytes()[:kept])
    message = ruddle.error("run", cut, "-p", "Hi")
    assert str(cut) in message and f"found {cut.stat().st_size};" in message
    assert ("expected at least" if kept > 0 else f"expected {whole.stat().st_size} bytes") in message


def test_a_type_that_does_not_run_is_named_and_can_be_inspected(ruddle, whole, tmp_path):
    blocks = random_blocks(Type.TQ2_0, (256, 256), np.random.default_rng(0))
    tensors = {**read_tensors(whole), "blk.0.ffn_up.weight": (blocks, Type.TQ2_0)}
    path = rewrite(whole, tmp_path / "iq.gguf", tensors)
    assert "blk.0.ffn_up.weight has type TQ2_0" in ruddle.error("run", path, "-p", "Hi")
    assert "2.06 bits each" in ruddle("inspect", path, "--tensors").stdout


def test_inspect_knows_the_size_of_every_upstream_type(ruddle, whole, tmp_path):
    rng = np.random.default_rng(0)
    # Q8_1 is never stored, and the package still has the size of its first layout.
    tensors = {kind.name: (random_blocks(kind, (32, 256), rng), kind) for kind in Type if kind != Type.Q8_1}
    report = json.loads(ruddle("inspect", rewrite(whole, tmp_path / "all.gguf", tensors), "--json").stdout)
    sizes = {tensor["type"]: tensor["bytes"] for tensor in report["tensors"]}
    assert sizes == {name: data.nbytes for name, (data, _) in tensors.items()}


def test_inspect_shows_the_metadata_that_the_gguf_package_reads(ruddle, whole):
    expected = {key: value for key, value in read_metadata(whole).items() if not key.startswith("GGUF.")}
    assert json.loads(ruddle("inspect", whole, "--json").stdout)["metadata"] == expected


def test_a_path_that_is_no_model_gets_a_remedy(ruddle, whole, tmp_path):
    assert "doesn't exist; name a .gguf file" in ruddle.error("inspect", tmp_path / "absent.gguf")
    assert "write hf:owner/repo" in ruddle.error("inspect", "owner/repo")
    assert "holds no .gguf file" in ruddle.error("inspect", tmp_path)
    assert "name the folder" in ruddle.error("inspect", whole.with_name("model.safetensors"))
    for name in ("a.gguf", "b.gguf"):
        (tmp_path / name).symlink_to(whole)
    assert "(a.gguf, b.gguf); name one" in ruddle.error("inspect", tmp_path)
