"""bench/random_gguf.py, which writes the stand-ins for large models."""

import gguf
import numpy as np
import pytest
from random_gguf import F32, MXFP4, Q4_K, Q5_0, Q6_K, Q8_0, Tensor, write_random_gguf


@pytest.mark.parametrize("kind", [F32, Q4_K, Q5_0, Q6_K, Q8_0, MXFP4])
def test_random_weights_keep_the_size_of_activations(tmp_path, kind):
    table = [Tensor(name, kind, (18432, 16)) for name in ("first", "second")]
    path = write_random_gguf(tmp_path / "random.gguf", {"general.architecture": "llama"}, table)
    first, second = (gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors)
    assert first.shape == (16, 18432) and not np.array_equal(first, second)
    scaled = second * 18432**0.5
    assert abs(scaled.mean()) < 0.01 and scaled.std() == pytest.approx(1, abs=0.01)
