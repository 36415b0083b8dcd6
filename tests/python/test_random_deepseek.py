"""bench/random_deepseek.py, the stand-in for DeepSeek-R1."""

import io
import json

import gguf
import numpy as np
import pytest
from random_deepseek import Q4_K, Q5_0, Q6_K, Tensor, write_random_deepseek, write_weights


@pytest.mark.parametrize(("joined", "tensors"), [(False, 1086), (True, 1025)])
def test_the_sparse_file_has_the_real_size_and_runs(ruddle, tmp_path, joined, tensors):
    path = write_random_deepseek(tmp_path / "r1.gguf", sparse=True, joined=joined)
    assert round(path.stat().st_size / 1e9) == 404
    report = json.loads(ruddle("inspect", path, "--json").stdout)
    path.unlink()
    assert report["runs"] and report["description"] == "deepseek2 671.0B Q4_K_M"
    assert len(report["tensors"]) == tensors


@pytest.mark.parametrize("kind", [Q4_K, Q5_0, Q6_K])
def test_random_blocks_keep_the_size_of_activations(kind):
    tensor, file = Tensor("blk.0.ffn_down.weight", kind, (18432, 16)), io.BytesIO()
    write_weights(file, tensor, np.random.default_rng(0))
    blocks = np.frombuffer(file.getvalue(), np.uint8).reshape(16, -1)
    scaled = gguf.dequantize(blocks, gguf.GGMLQuantizationType(kind.type_id)) * 18432**0.5
    assert scaled.shape == (16, 18432)
    assert abs(scaled.mean()) < 0.01 and scaled.std() == pytest.approx(1, abs=0.01)
