"""Writes a GGUF file with the shapes and formats of a known model, and random weights.

Memory and speed depend on shapes and types alone, so the file stands in for the real one in plans and
measurements. Its text is noise, and its routers favour no expert as trained ones do. Only numpy is needed.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from random_gguf import (
    F32,
    MXFP4,
    Q4_K,
    Q6_K,
    Q8_0,
    Format,
    Tensor,
    Value,
    end_tensors,
    mixed_format,
    norm,
    run_command,
    tokenizer_keys,
    write_random_gguf,
)

# Of what a layer adds to the residual. Layers add much that all tokens share, and at full size that would
# come to decide the routing.
UPDATE_SIZE = 0.3


@dataclass(frozen=True)
class Layer:
    index: int

    def norm(self, name: str, width: int) -> Tensor:
        return norm(f"blk.{self.index}.{name}", width)

    def weight(self, name: str, kind: Format, *shape: int) -> Tensor:
        return Tensor(f"blk.{self.index}.{name}.weight", kind, shape)

    def update(self, name: str, kind: Format, *shape: int) -> Tensor:
        tensor = self.weight(name, kind, *shape)
        return replace(tensor, deviation=UPDATE_SIZE * tensor.spread)

    def with_bias(self, weight: Tensor) -> list[Tensor]:
        return [weight, Tensor(weight.name.removesuffix("weight") + "bias", F32, weight.shape[1:], 0.02)]

    def feed_forward(
        self, mixed: Format, width: int, hidden: int, suffix: str = "", *stack: int
    ) -> list[Tensor]:
        return [
            self.weight("ffn_gate" + suffix, Q4_K, width, hidden, *stack),
            self.weight("ffn_up" + suffix, Q4_K, width, hidden, *stack),
            self.update("ffn_down" + suffix, mixed, hidden, width, *stack),
        ]


def expert_keys(experts: int, used: int, hidden: int) -> dict[str, Value]:
    return {"expert_count": experts, "expert_used_count": used, "expert_feed_forward_length": hidden}


@dataclass(frozen=True)
class LlamaLike:
    """At Q4_K_M. Qwen2 adds biases, and Qwen3 norms for the heads."""

    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int
    vocabulary: int
    head_size: int = 128
    experts: int = 0

    PRE_TOKENIZER, FILE_TYPE = "qwen2", 15

    def keys(self) -> dict[str, Value]:
        keys: dict[str, Value] = {
            "context_length": 131072,
            "feed_forward_length": self.hidden,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.dimension_count": self.head_size,
            "rope.freq_base": 1e6,
        }
        return keys | expert_keys(self.experts, 8, self.hidden) if self.experts else keys

    def tensors(self) -> Iterator[Tensor]:
        yield from end_tensors(self.width, self.vocabulary, Q4_K, Q6_K)
        for layer in map(Layer, range(self.layers)):
            mixed = mixed_format(layer.index, self.layers)
            yield layer.norm("attn_norm", self.width)
            yield from self.attention(layer, mixed)
            yield layer.norm("ffn_norm", self.width)
            if self.experts:
                yield layer.weight("ffn_gate_inp", F32, self.width, self.experts)
                yield from layer.feed_forward(mixed, self.width, self.hidden, "_exps", self.experts)
            else:
                yield from layer.feed_forward(mixed, self.width, self.hidden)

    def attention(self, layer: Layer, mixed: Format) -> Iterator[Tensor]:
        for name, kind, heads in (
            ("q", Q4_K, self.heads),
            ("k", Q4_K, self.kv_heads),
            ("v", mixed, self.kv_heads),
        ):
            weight = layer.weight(f"attn_{name}", kind, self.width, heads * self.head_size)
            yield from layer.with_bias(weight) if self.architecture == "qwen2" else [weight]
            if self.architecture == "qwen3moe" and name != "v":
                yield layer.norm(f"attn_{name}_norm", self.head_size)
        yield layer.update("attn_output", Q4_K, self.heads * self.head_size, self.width)


@dataclass(frozen=True)
class Qwen35:
    """At Q4_K_M, without the prediction head."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    value_heads: int  # Of the delta nets.
    hidden: int
    experts: int = 0
    vocabulary: int = 248320
    head_size: int = 256

    ATTENTION_INTERVAL = 4
    KEY_HEADS, DELTA_SIZE, TAPS = 16, 128, 4
    PRE_TOKENIZER, FILE_TYPE = "qwen35", 15

    @property
    def architecture(self) -> str:
        return "qwen35moe" if self.experts else "qwen35"

    def keys(self) -> dict[str, Value]:
        keys: dict[str, Value] = {
            "context_length": 262144,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "rope.freq_base": 1e7,
            "full_attention_interval": self.ATTENTION_INTERVAL,
            "ssm.conv_kernel": self.TAPS,
            "ssm.state_size": self.DELTA_SIZE,
            "ssm.group_count": self.KEY_HEADS,
            "ssm.time_step_rank": self.value_heads,
            "ssm.inner_size": self.value_heads * self.DELTA_SIZE,
        }
        if not self.experts:
            return keys | {"feed_forward_length": self.hidden}
        keys["expert_shared_feed_forward_length"] = self.hidden
        return keys | expert_keys(self.experts, 8, self.hidden)

    def tensors(self) -> Iterator[Tensor]:
        yield from end_tensors(self.width, self.vocabulary, Q4_K, Q6_K)
        for layer in map(Layer, range(self.layers)):
            mixed = mixed_format(layer.index, self.layers)
            yield layer.norm("attn_norm", self.width)
            attends = (layer.index + 1) % self.ATTENTION_INTERVAL == 0
            yield from self.attention(layer, mixed) if attends else self.delta_net(layer, mixed)
            yield layer.norm("post_attention_norm", self.width)
            if self.experts:
                yield layer.weight("ffn_gate_inp", F32, self.width, self.experts)
                yield from layer.feed_forward(mixed, self.width, self.hidden, "_exps", self.experts)
                yield layer.weight("ffn_gate_inp_shexp", F32, self.width)
            yield from layer.feed_forward(mixed, self.width, self.hidden, "_shexp" if self.experts else "")

    def attention(self, layer: Layer, mixed: Format) -> Iterator[Tensor]:
        yield layer.weight("attn_q", Q4_K, self.width, 2 * self.heads * self.head_size)  # With its gates.
        yield layer.weight("attn_k", Q4_K, self.width, self.kv_heads * self.head_size)
        yield layer.weight("attn_v", mixed, self.width, self.kv_heads * self.head_size)
        yield layer.norm("attn_q_norm", self.head_size)
        yield layer.norm("attn_k_norm", self.head_size)
        yield layer.update("attn_output", Q4_K, self.heads * self.head_size, self.width)

    def delta_net(self, layer: Layer, mixed: Format) -> Iterator[Tensor]:
        values = self.value_heads * self.DELTA_SIZE
        channels = 2 * self.KEY_HEADS * self.DELTA_SIZE + values
        yield layer.weight("attn_qkv", mixed, self.width, channels)
        yield layer.weight("attn_gate", Q4_K, self.width, values)
        yield layer.weight("ssm_alpha", Q4_K, self.width, self.value_heads)
        yield layer.weight("ssm_beta", Q4_K, self.width, self.value_heads)
        yield layer.weight("ssm_conv1d", F32, self.TAPS, channels)
        # The rates must be negative. With these biases, heads remember from a few tokens to hundreds.
        yield Tensor(f"blk.{layer.index}.ssm_a", F32, (self.value_heads,), deviation=0.1, mean=-1)
        yield Tensor(f"blk.{layer.index}.ssm_dt.bias", F32, (self.value_heads,), deviation=1.5, mean=-4)
        yield layer.norm("ssm_norm", self.DELTA_SIZE)
        yield layer.update("ssm_out", Q4_K, values, self.width)


@dataclass(frozen=True)
class GptOss:
    """With MXFP4 experts, and Q8_0 for the other matrices."""

    layers: int
    experts: int
    width: int = 2880  # Of the experts too.
    heads: int = 64
    kv_heads: int = 8
    architecture: str = "gpt-oss"
    vocabulary: int = 201088
    head_size: int = 64

    PRE_TOKENIZER, FILE_TYPE = "gpt-4o", 38

    def keys(self) -> dict[str, Value]:
        return {
            "context_length": 131072,
            "feed_forward_length": self.width,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.sliding_window": 128,
            **expert_keys(self.experts, 4, self.width),
            "rope.freq_base": 150000.0,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
        }

    def tensors(self) -> Iterator[Tensor]:
        width = self.width
        yield from end_tensors(width, self.vocabulary, Q8_0, Q8_0)
        for layer in map(Layer, range(self.layers)):
            yield layer.norm("attn_norm", width)
            for name, heads in (("attn_q", self.heads), ("attn_k", self.kv_heads), ("attn_v", self.kv_heads)):
                yield from layer.with_bias(layer.weight(name, Q8_0, width, heads * self.head_size))
            yield replace(layer.weight("attn_sinks", F32, self.heads), deviation=1, mean=2)
            yield from layer.with_bias(layer.update("attn_output", Q8_0, self.heads * self.head_size, width))
            yield layer.norm("post_attention_norm", width)
            yield from layer.with_bias(layer.weight("ffn_gate_inp", F32, width, self.experts))
            yield from layer.with_bias(layer.weight("ffn_gate_exps", MXFP4, width, width, self.experts))
            yield from layer.with_bias(layer.weight("ffn_up_exps", MXFP4, width, width, self.experts))
            yield from layer.with_bias(layer.update("ffn_down_exps", MXFP4, width, width, self.experts))


MODELS: dict[str, LlamaLike | Qwen35 | GptOss] = {
    "tinyllama-1.1b": LlamaLike(
        "llama", 22, 2048, heads=32, kv_heads=4, hidden=5632, vocabulary=32000, head_size=64
    ),
    "mistral-small-24b": LlamaLike("llama", 40, 5120, heads=32, kv_heads=8, hidden=32768, vocabulary=131072),
    "qwen2.5-7b": LlamaLike("qwen2", 28, 3584, heads=28, kv_heads=4, hidden=18944, vocabulary=152064),
    "qwen3-30b-a3b": LlamaLike(
        "qwen3moe", 48, 2048, heads=32, kv_heads=4, hidden=768, vocabulary=151936, experts=128
    ),
    "qwen3.5-27b": Qwen35(layers=64, width=5120, heads=24, kv_heads=4, value_heads=48, hidden=17408),
    "qwen3.5-35b-a3b": Qwen35(40, width=2048, heads=16, kv_heads=2, value_heads=32, hidden=512, experts=256),
    "gpt-oss-20b": GptOss(layers=24, experts=32),
}


def write_random_model(
    name: str, path: Path, *, layers: int | None = None, sparse: bool = False, seed: int = 0
) -> Path:
    model = replace(MODELS[name], layers=layers or MODELS[name].layers)
    own_keys: dict[str, Value] = {
        "block_count": model.layers,
        "embedding_length": model.width,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head_size,
        "attention.value_length": model.head_size,
        **model.keys(),
    }
    keys: dict[str, Value] = {
        "general.architecture": model.architecture,
        "general.type": "model",
        "general.name": f"Random {name}",
        "general.file_type": model.FILE_TYPE,
        "general.quantization_version": 2,
        **{f"{model.architecture}.{key}": value for key, value in own_keys.items()},
        **tokenizer_keys(model.vocabulary, model.PRE_TOKENIZER),
    }
    return write_random_gguf(path, keys, list(model.tensors()), sparse=sparse, seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--layers", type=int, help="fewer than it has; Qwen3.5 has attention in every fourth")
    run_command(
        parser,
        lambda args: write_random_model(
            args.model, args.output, layers=args.layers, sparse=args.sparse, seed=args.seed
        ),
    )


if __name__ == "__main__":
    main()
