"""Writes a GGUF file with DeepSeek-R1's metadata and tensor table at Q4_K_M, and random weights.

Memory and speed depend on shapes and types alone, so the file stands in for the real 404 GB in plans and
measurements. Its text is noise, and its routers favour no expert as trained ones do. Only numpy is needed.
"""

import argparse
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

LAYERS, DENSE_LAYERS = 61, 3
WIDTH, DENSE_WIDTH, EXPERT_WIDTH = 7168, 18432, 2048
EXPERTS = 256
HEADS, PLAIN_KEY_SIZE, ROPE_CHANNELS, VALUE_SIZE = 128, 128, 64, 128
QUERY_RANK, KV_RANK = 1536, 512
VOCABULARY = 129280

ALIGNMENT = 32
# A prime, so that no row or expert is a whole number of pools and all start at different places in it.
POOL_BLOCKS = 262139

CONTROL_TOKENS = ["<|begin|>", "<|end|>", "<|turn|>"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}: {{ message.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant: {% endif %}"
)

Value = bool | int | float | str | list[int] | list[str]


@dataclass(frozen=True)
class Format:
    type_id: int
    block_weights: int
    block_bytes: int


F32, Q5_0, Q4_K, Q6_K = Format(0, 1, 4), Format(6, 32, 22), Format(12, 256, 144), Format(14, 256, 210)


@dataclass(frozen=True)
class Tensor:
    name: str
    format: Format
    shape: tuple[int, ...]  # The length of a row comes first.

    @property
    def blocks(self) -> int:
        return math.prod(self.shape) // self.format.block_weights

    @property
    def bytes(self) -> int:
        return self.blocks * self.format.block_bytes


def down_format(layer: int, layers: int) -> Format:
    """Q4_K_M gives 6 bits to the first and last eighth of the layers, and to every third one between."""
    between = range(layers // 8, 7 * layers // 8)
    return Q4_K if layer in between and between.index(layer) % 3 != 2 else Q6_K


def layer_tensors(layer: int, layers: int, joined: bool) -> Iterator[Tensor]:
    def weight(name: str, kind: Format, *shape: int) -> Tensor:
        return Tensor(f"blk.{layer}.{name}.weight", kind, shape)

    def feed_forward(suffix: str, hidden: int, *stack: int) -> Iterator[Tensor]:
        yield weight("ffn_gate" + suffix, Q4_K, WIDTH, hidden, *stack)
        yield weight("ffn_up" + suffix, Q4_K, WIDTH, hidden, *stack)
        yield weight("ffn_down" + suffix, down_format(layer, layers), hidden, WIDTH, *stack)

    yield weight("attn_norm", F32, WIDTH)
    yield weight("attn_q_a", Q4_K, WIDTH, QUERY_RANK)
    yield weight("attn_q_a_norm", F32, QUERY_RANK)
    yield weight("attn_q_b", Q4_K, QUERY_RANK, HEADS * (PLAIN_KEY_SIZE + ROPE_CHANNELS))
    yield weight("attn_kv_a_mqa", Q4_K, WIDTH, KV_RANK + ROPE_CHANNELS)
    yield weight("attn_kv_a_norm", F32, KV_RANK)
    if joined:  # The published files of this layout are older than llama.cpp's rule of more bits for it.
        yield weight("attn_kv_b", Q4_K, KV_RANK, HEADS * (PLAIN_KEY_SIZE + VALUE_SIZE))
    else:
        yield weight("attn_k_b", Q5_0, PLAIN_KEY_SIZE, KV_RANK, HEADS)  # Its rows are half a Q4_K block.
        yield weight("attn_v_b", Q4_K, KV_RANK, VALUE_SIZE, HEADS)
    yield weight("attn_output", Q4_K, HEADS * VALUE_SIZE, WIDTH)
    yield weight("ffn_norm", F32, WIDTH)
    if layer < DENSE_LAYERS:
        yield from feed_forward("", DENSE_WIDTH)
    else:
        yield weight("ffn_gate_inp", F32, WIDTH, EXPERTS)
        yield Tensor(f"blk.{layer}.exp_probs_b.bias", F32, (EXPERTS,))
        yield from feed_forward("_exps", EXPERT_WIDTH, EXPERTS)
        yield from feed_forward("_shexp", EXPERT_WIDTH)


def tensor_table(layers: int = LAYERS, joined: bool = False) -> list[Tensor]:
    return [
        Tensor("token_embd.weight", Q4_K, (WIDTH, VOCABULARY)),
        Tensor("output_norm.weight", F32, (WIDTH,)),
        Tensor("output.weight", Q6_K, (WIDTH, VOCABULARY)),
        *(tensor for layer in range(layers) for tensor in layer_tensors(layer, layers, joined)),
    ]


def model_keys(layers: int, joined: bool) -> dict[str, Value]:
    suffix = "" if joined else "_mla"
    keys: dict[str, Value] = {
        "block_count": layers,
        "leading_dense_block_count": min(DENSE_LAYERS, layers),
        "context_length": 163840,
        "vocab_size": VOCABULARY,
        "embedding_length": WIDTH,
        "feed_forward_length": DENSE_WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": HEADS if joined else 1,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.q_lora_rank": QUERY_RANK,
        "attention.kv_lora_rank": KV_RANK,
        "attention.key_length" + suffix: PLAIN_KEY_SIZE + ROPE_CHANNELS,
        "attention.value_length" + suffix: VALUE_SIZE,
        "expert_count": EXPERTS,
        "expert_used_count": 8,
        "expert_group_count": 8,
        "expert_group_used_count": 4,
        "expert_shared_count": 1,
        "expert_feed_forward_length": EXPERT_WIDTH,
        "expert_gating_func": 2,  # Sigmoid.
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
        "rope.dimension_count": ROPE_CHANNELS,
        "rope.freq_base": 10000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 40.0,
        "rope.scaling.original_context_length": 4096,
        "rope.scaling.yarn_log_multiplier": 0.1,
    }
    if not joined:
        keys |= {"attention.key_length": KV_RANK + ROPE_CHANNELS, "attention.value_length": KV_RANK}
    return {f"deepseek2.{key}": value for key, value in keys.items()}


def tokenizer_keys() -> dict[str, Value]:
    """A token for each byte. Numbered words fill the rest: unlike padding, they can be sampled."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    stand_ins = {byte: 0x100 + place for place, byte in enumerate(unprintable)}
    space = chr(stand_ins[ord(" ")])
    tokens = [*CONTROL_TOKENS, *(chr(stand_ins.get(byte, byte)) for byte in range(256)), space + "w"]
    tokens += [f"{space}w{number}" for number in range(len(tokens), VOCABULARY)]
    normal, control = 1, 3
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "deepseek-v3",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [control if token in CONTROL_TOKENS else normal for token in tokens],
        "tokenizer.ggml.merges": [f"{space} w"],  # Readers want at least one.
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.chat_template": TEMPLATE,
    }


def packed_string(text: str) -> bytes:
    encoded = text.encode()
    return len(encoded).to_bytes(8, "little") + encoded


def packed_value(value: Value) -> bytes:
    uint32, int32, float32, boolean, string, array = 4, 5, 6, 7, 8, 9
    match value:
        case bool():
            return struct.pack("<I?", boolean, value)
        case int():
            return struct.pack("<II", uint32, value)
        case float():
            return struct.pack("<If", float32, value)
        case str():
            return struct.pack("<I", string) + packed_string(value)
    if isinstance(value[0], int):
        return struct.pack("<IIQ", array, int32, len(value)) + np.array(value, "<i4").tobytes()
    return struct.pack("<IIQ", array, string, len(value)) + b"".join(packed_string(str(v)) for v in value)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def packed_header(keys: dict[str, Value], table: list[Tensor]) -> bytes:
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(table), len(keys))]
    parts += [packed_string(key) + packed_value(value) for key, value in keys.items()]
    offset = 0
    for tensor in table:
        parts += [packed_string(tensor.name), struct.pack("<I", len(tensor.shape))]
        parts += [np.array(tensor.shape, "<u8").tobytes(), struct.pack("<IQ", tensor.format.type_id, offset)]
        offset += aligned(tensor.bytes)
    header = b"".join(parts)
    return header.ljust(aligned(len(header)), b"\0")


def random_blocks(kind: Format, count: int, deviation: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Uniform codes under scales of one size. Random signs cancel the mean of a lopsided range of codes."""
    blocks = np.frombuffer(bytearray(rng.bytes(count * kind.block_bytes)), np.uint8).reshape(count, -1)
    levels = {Q4_K: 16, Q5_0: 32, Q6_K: 64}[kind]
    step = rng.choice([-1.0, 1.0], (count, 1)) * deviation / math.sqrt((levels**2 - 1) / 12)

    def halves(values: NDArray[np.float64]) -> NDArray[np.uint8]:
        return values.astype("<f2").view(np.uint8)

    # The sub-blocks' scales are small, so that the factor above them stays a normal f16.
    if kind == Q4_K:  # A weight is d * 2 * code - dmin * 15.
        blocks[:, 0:2] = blocks[:, 2:4] = halves(step / 2)
        blocks[:, 4:16] = [2] * 4 + [15] * 4 + [15 << 4 | 2] * 4
    elif kind == Q6_K:  # d * 1 * (code - 32)
        blocks[:, 192:208] = 1
        blocks[:, 208:] = halves(step)
    else:  # d * (code - 16)
        blocks[:, :2] = halves(step)
    return blocks


def write_weights(file: BinaryIO, tensor: Tensor, rng: np.random.Generator) -> None:
    deviation = tensor.shape[0] ** -0.5
    if tensor.format == F32:
        if tensor.name.endswith(".bias"):
            deviation = 0.002  # More would decide the routing, as the best sigmoid scores lie close together.
        mean = 1 if tensor.name.endswith("norm.weight") else 0
        file.write(rng.normal(mean, deviation, tensor.blocks).astype("<f4").tobytes())
        return
    if tensor.name == "token_embd.weight":
        deviation = 1  # Or what all tokens share would drown the token, and all would take the same experts.
    pool = random_blocks(tensor.format, min(tensor.blocks, POOL_BLOCKS), deviation, rng)
    for written in range(0, tensor.blocks, len(pool)):
        file.write(pool[: tensor.blocks - written].data)


def write_random_deepseek(
    path: Path, *, layers: int = LAYERS, sparse: bool = False, joined: bool = False, seed: int = 0
) -> Path:
    table, rng = tensor_table(layers, joined), np.random.default_rng(seed)
    general: dict[str, Value] = {
        "general.architecture": "deepseek2",
        "general.type": "model",
        "general.name": "Random DeepSeek-R1",
        "general.file_type": 15,  # Q4_K_M
        "general.quantization_version": 2,
    }
    header = packed_header(general | model_keys(layers, joined) | tokenizer_keys(), table)
    # A file of full size that was cut off would pass for a whole one, so the size is set last.
    with path.open("wb") as file:
        end = file.write(header)
        for tensor in table:
            if not sparse:
                file.seek(end)
                write_weights(file, tensor, rng)
            end += aligned(tensor.bytes)
        file.truncate(end)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sparse", action="store_true", help="leave the weights a hole, which takes no disk")
    parser.add_argument("--layers", type=int, default=LAYERS, help="3 dense ones, then about 7 GB each")
    parser.add_argument("--joined", action="store_true", help="use the older layout, with attn_kv_b")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for flag, value, least in (("--layers", args.layers, 1), ("--seed", args.seed, 0)):
        if value < least:
            parser.exit(2, f"error: {flag} is {value}; give {least} or more\n")
    try:
        write_random_deepseek(
            args.output, layers=args.layers, sparse=args.sparse, joined=args.joined, seed=args.seed
        )
    except OSError as error:
        parser.exit(1, f"error: can't write {args.output}: {error.strerror}; choose another folder or disk\n")


if __name__ == "__main__":
    main()
