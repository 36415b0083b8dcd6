"""A tiny llama that answers every prompt with one script, unless a grammar or a budget stops it.

Each piece of the script is a token of its own, and the weights map it to the next. The layer does nothing.
"""

import re
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from gguf_files import finish_writing
from serving import Server

WIDTH, HEAD_SIZE = 256, 32
PIECE_BYTES = 5  # So markers, and characters too, are cut in all sorts of places.
KINDS = gguf.TokenType
SPECIAL = {
    **dict.fromkeys(["<s>", "</s>", "<|turn|>", "<|im_start|>", "<|python_tag|>"], KINDS.CONTROL),
    **dict.fromkeys(["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"], KINDS.CONTROL),
    "</think>": KINDS.USER_DEFINED,
}
# A special token may come twice in a script. The penalty then rules out what followed it the first time.
SAMPLING = ["--temp", 0, "--presence-penalty", 2, "--repeat-last-n", WIDTH]


def byte_spellings():
    """GPT-2's alphabet."""
    spare = iter(range(256, 512))
    return [chr(b if 32 < b < 127 or (b > 160 and b != 173) else next(spare)) for b in range(256)]


def script_tokens(script, special):
    """The vocabulary, and the script's ids in it. A prompt is only ever tokenized as bytes and `special`."""
    letters, pieces, order = byte_spellings(), [], []
    for part in re.split(f"({'|'.join(map(re.escape, special))})", script + "</s>"):
        if part in special:
            order.append(part)
            continue
        data = part.encode()
        for start in range(0, len(data), PIECE_BYTES):
            order.append(len(pieces))
            pieces.append("".join(letters[byte] for byte in data[start : start + PIECE_BYTES]))
    spellings = [*pieces, *letters, *special]
    return spellings, [spellings.index(item) if item in special else item for item in order]


def write_replaying_model(path, script, template, control=()):
    special = SPECIAL | dict.fromkeys(control, KINDS.CONTROL)
    spellings, ids = script_tokens(script, special)
    assert len(ids) < WIDTH
    # Channel 0 stands for every token outside the script.
    channels = np.zeros(len(spellings), int)
    channels[ids] = 1 + np.arange(len(ids))
    output = np.zeros((len(spellings), WIDTH), np.float32)
    for place, (channel, token) in enumerate(zip([0, *channels[ids[:-1]]], ids, strict=True)):
        output[token, channel] = (50 - place / WIDTH) / WIDTH**0.5

    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {"block_count": 1, "context_length": 8192, "embedding_length": WIDTH}.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_feed_forward_length(HEAD_SIZE)
    writer.add_head_count(1)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(spellings)
    writer.add_token_types([special.get(spelling, KINDS.NORMAL) for spelling in spellings])
    writer.add_token_merges(["\u0100 \u0100"])
    writer.add_bos_token_id(spellings.index("<s>"))
    writer.add_eos_token_id(spellings.index("</s>"))
    writer.add_chat_template(template)

    tensors = {"token_embd": np.eye(WIDTH, dtype=np.float32)[channels], "output": output}
    tensors |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], np.ones(WIDTH, np.float32))
    idle = np.zeros((HEAD_SIZE, WIDTH), np.float32)
    tensors |= {f"blk.0.{name}": idle for name in ["attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"]}
    tensors |= {f"blk.0.{name}": idle.T.copy() for name in ["attn_output", "ffn_down"]}
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    finish_writing(writer)
    return path


@contextmanager
def replaying(ruddle, script, template, *flags, control=()):
    with TemporaryDirectory() as folder:
        model = write_replaying_model(Path(folder) / "replaying.gguf", script, template, control)
        with Server(ruddle, "-m", model, "--device", "cpu", "-t", 1, *SAMPLING, *flags) as server:
            yield server
