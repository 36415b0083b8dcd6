"""bench/random_deepseek.py, the stand-in for DeepSeek-R1."""

import json

import pytest
from random_deepseek import write_random_deepseek


@pytest.mark.parametrize(("joined", "tensors"), [(False, 1086), (True, 1025)])
def test_the_sparse_file_has_the_real_size_and_runs(ruddle, tmp_path, joined, tensors):
    path = write_random_deepseek(tmp_path / "r1.gguf", sparse=True, joined=joined)
    assert round(path.stat().st_size / 1e9) == 404
    report = json.loads(ruddle("inspect", path, "--json").stdout)
    path.unlink()
    assert report["runs"] and report["description"] == "deepseek2 671.0B Q4_K_M"
    assert len(report["tensors"]) == tensors
