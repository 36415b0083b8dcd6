"""A tiny llama with random weights and a token for each byte, for tests where the text doesn't matter."""

import gguf
import numpy as np
from gguf_files import finish_writing

LAYERS, WIDTH, FEED_FORWARD, HEADS, KV_HEADS, HEAD_SIZE = 2, 128, 128, 2, 1, 64
CONTEXT = 4096
CONTROL_TOKENS = ["<s>", "</s>", "<|turn|>"]
FIRST_BYTE = 1 + len(CONTROL_TOKENS)
VOCABULARY_SIZE = FIRST_BYTE + 256 + 1
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)


def token_of(character):
    return FIRST_BYTE + ord(character)


def add_vocabulary(writer, template):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", *CONTROL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁"])
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 3, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_token_scores([0.0] * VOCABULARY_SIZE)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    writer.add_add_space_prefix(False)
    if template:
        writer.add_chat_template(template)


def random_tensors(seed):
    random = np.random.default_rng(seed)

    def matrix(rows, columns):
        return (random.normal(size=(rows, columns)) / columns**0.5).astype(np.float32)

    tensors = {"token_embd": matrix(VOCABULARY_SIZE, WIDTH), "output_norm": np.ones(WIDTH, np.float32)}
    for layer in range(LAYERS):
        block = {"attn_norm": np.ones(WIDTH, np.float32), "ffn_norm": np.ones(WIDTH, np.float32)}
        block["attn_q"] = matrix(HEADS * HEAD_SIZE, WIDTH)
        block["attn_k"] = matrix(KV_HEADS * HEAD_SIZE, WIDTH)
        block["attn_v"] = matrix(KV_HEADS * HEAD_SIZE, WIDTH)
        block["attn_output"] = matrix(WIDTH, HEADS * HEAD_SIZE)
        block["ffn_gate"] = matrix(FEED_FORWARD, WIDTH)
        block["ffn_up"] = matrix(FEED_FORWARD, WIDTH)
        block["ffn_down"] = matrix(WIDTH, FEED_FORWARD)
        tensors |= {f"blk.{layer}.{name}": values for name, values in block.items()}
    # Only letters have logits other than 0, so a greedy answer is plain text and never ends by itself.
    tensors["output"] = np.zeros((VOCABULARY_SIZE, WIDTH), np.float32)
    tensors["output"][token_of("a") : token_of("z") + 1] = 4 * matrix(26, WIDTH)
    return tensors


def write_random_llama(path, seed=0, template=TEMPLATE, broken=False):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer, template)
    tensors = random_tensors(seed)
    if broken:
        tensors["blk.1.ffn_down"][0, 0] = np.nan
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    finish_writing(writer)
    return path
