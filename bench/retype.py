"""Copies a GGUF model, with each matrix replaced by random blocks of one type.

Speed depends on shapes and types alone, so the copy times that type's kernels. It needs the gguf package.
"""

import argparse

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

POOL_BLOCKS = 65521  # A prime, so that rows cut from the repeated pool differ.
STEP_OFFSETS = {Type.Q2_K: 80, Type.Q3_K: 108, Type.Q6_K: 208}
# Where the minimum's step lies, and how many steps make the weights' mean zero.
MINIMUMS = {Type.Q2_K: (82, 1.5), Type.Q4_K: (2, 7.5), Type.Q5_K: (2, 15.5)}
MINIMUMS |= {Type.Q4_1: (2, -7.5), Type.Q5_1: (2, -15.5)}


def set_step(blocks: NDArray[np.uint8], kind: Type, step: float) -> None:
    def put(offset: int, value: float) -> None:
        blocks[:, offset : offset + 2] = np.array([value], np.float16).view(np.uint8)

    if kind == Type.MXFP4:
        blocks[:, 0] = 128 + round(np.log2(step))
    elif kind == Type.IQ1_M:
        bits = int(np.array(step, np.float16).view(np.uint16))
        for nibble in range(4):
            blocks[:, 49 + 2 * nibble] = blocks[:, 49 + 2 * nibble] & 15 | (bits >> 4 * nibble & 15) << 4
    else:
        put(STEP_OFFSETS.get(kind, 0), step)
    if kind in MINIMUMS:
        put(MINIMUMS[kind][0], MINIMUMS[kind][1] * step)


def random_matrix(kind: Type, shape: list[int], rng: np.random.Generator) -> NDArray[np.uint8]:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    pool = rng.integers(0, 256, (POOL_BLOCKS, size), dtype=np.uint8)
    set_step(pool, kind, 1)
    set_step(pool, kind, shape[-1] ** -0.5 / gguf.dequantize(pool[:64], kind).std())
    return np.resize(pool, (*shape[:-1], shape[-1] // weights * size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("output")
    parser.add_argument("types", nargs="+", help="such as IQ2_XS; each replaces {} in the output's name")
    args = parser.parse_args()
    reader, rng = gguf.GGUFReader(args.source), np.random.default_rng(0)
    for name in args.types:
        writer = gguf.GGUFWriter(args.output.format(name), reader.fields["general.architecture"].contents())
        for key, field in reader.fields.items():
            if not key.startswith("GGUF.") and key != "general.architecture":
                writer.add_key_value(key, field.contents(), *field.types)
        for tensor in reader.tensors:
            if tensor.tensor_type == Type.F32:
                writer.add_tensor(tensor.name, tensor.data)
            else:
                data = random_matrix(Type[name], [int(length) for length in tensor.shape[::-1]], rng)
                writer.add_tensor(tensor.name, data, raw_dtype=Type[name])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    main()
