"""Accuracy on a real model. `pytest -s` prints the figures."""

import json

import tokenizers
import torch
import transformers
from outside_tools import reported_divergence, run_tool
from tiny_models import TEXT, mean_kl_divergence, ruddle_logits, transformers_logits


def test_ids_equal_hugging_faces(ruddle, smollm_folder, smollm_f16, tmp_path):
    text = TEXT + "<|im_start|>naïve 模型 😸 12345\t\n"
    (tmp_path / "text").write_text(text)
    ids = json.loads(ruddle("tokenize", "-m", smollm_f16, "-f", tmp_path / "text", "--ids").stdout)
    # Not AutoTokenizer: transformers 5 rebuilds this one as GPT-2's, without the file's splitting of digits.
    assert ids == tokenizers.Tokenizer.from_file(str(smollm_folder / "tokenizer.json")).encode(text).ids


def test_stays_close_to_transformers(ruddle, smollm_folder, smollm_f16):
    ids = transformers.AutoTokenizer.from_pretrained(smollm_folder).encode(TEXT)[:256]
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm_folder, dtype=torch.float32)
    actual = ruddle_logits(ruddle, smollm_f16, ids, device="cpu")
    divergence = mean_kl_divergence(transformers_logits(model, ids), actual)
    print(f"mean KL divergence from transformers: {divergence:.2g}")
    assert divergence <= 0.001


def test_q4_k_m_loses_little_more_than_in_llama_cpp(ruddle, llama_cpp, smollm_f16, tmp_path):
    quantized, exact, text, base = (tmp_path / name for name in ("q4.gguf", "f32.gguf", "text", "base"))
    text.write_text(TEXT)
    run_tool(llama_cpp / "llama-quantize", smollm_f16, quantized, "Q4_K_M", 2)
    run_tool(llama_cpp / "llama-quantize", "--allow-requantize", quantized, exact, "F32", 2)
    perplexity = [llama_cpp / "llama-perplexity", "-c", 512, "-b", 512, "-t", 1, "--kl-divergence-base", base]
    run_tool(*perplexity, "-m", exact, "-f", text, "--chunks", 2)
    exact.unlink()

    theirs = reported_divergence(run_tool(*perplexity, "-m", quantized, "--kl-divergence"))
    flags = ["--kl-divergence-base", base, "--kl-divergence", "--device", "cpu"]
    ours = reported_divergence(ruddle("perplexity", "-m", quantized, *flags).stdout)
    print(f"mean KL divergence from the file's weights in F32: {ours:.2g}; llama.cpp: {theirs:.2g}")
    assert ours <= 1.5 * theirs
