"""Multi-token-prediction heads, against the same computation in torch, through the program draft_logits."""

import shutil
import subprocess

import gguf
import numpy as np
import pytest
import tiny_families
import tiny_mixtures
import torch
from gguf_files import read_tensors, rewrite
from outside_tools import run_tool
from tiny_families import TOLERANCE, WITH_HEADS, add_prediction_head
from tiny_models import TEXT, convert, random_ids, relative_error, ruddle_logits

KNOWN, DRAFTS = 63, 3  # The drafts cross the end of a page.
F32 = gguf.GGMLQuantizationType.F32


def build(name, folder):
    model = (tiny_mixtures if name.startswith("deepseek") else tiny_families).build(name, folder)
    return model, *add_prediction_head(model, folder)


def with_grafted_head(ruddle, path, own, layers):
    """Conversion leaves deepseek2's head out."""
    tensors, last = read_tensors(path), f"blk.{layers - 1}."
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(path.parent / name, path.parent / "donor")
    for key, tensor in read_tensors(convert(ruddle, path.parent / "donor")).items():
        if key.startswith(last):
            tensors[key.replace(last, f"blk.{layers}.")] = tensor
    for key, values in own.items():
        tensors[f"blk.{layers}.nextn.{key.replace('.', '_')}.weight"] = (values.numpy(), F32)
    keys = {"deepseek2.block_count": layers + 1, "deepseek2.nextn_predict_layers": 1}
    return rewrite(path, path.with_name("grafted.gguf"), tensors, keys)


def draft_logits(ruddle, path, ids, device="reference"):
    printed = run_tool(ruddle.binary.parent / "tests/draft_logits", path, device, DRAFTS, *ids)
    return np.array([line.split() for line in printed.splitlines()[-1 - DRAFTS :]], dtype=np.float32)


@torch.no_grad()
def expected_logits(model, donor, own, ids):
    def norm(values, name):
        return torch.nn.functional.rms_norm(values, own[name].shape, own[name], model.config.rms_norm_eps)

    results = model.model(torch.tensor([ids[:KNOWN]])).last_hidden_state[0]
    logits = [model.lm_head(results[-1])]
    previous = torch.cat([torch.zeros_like(results[:1]), results])
    for count in range(KNOWN + 1, len(ids) + 1):
        embedded = model.model.embed_tokens(torch.tensor(ids[:count]))
        inputs = (torch.cat([norm(embedded, "enorm"), norm(previous, "hnorm")], -1) @ own["eh_proj"].T)[None]
        outputs = donor.model.layers[-1](
            inputs,
            position_embeddings=donor.model.rotary_emb(inputs, torch.arange(count)[None]),
            attention_mask=torch.full((count, count), -torch.inf).triu(1)[None, None],
        )
        previous = torch.cat([previous, norm(outputs[0, -1:], "shared_head.norm")])
        logits.append(model.lm_head(previous[-1]))
    return torch.stack(logits).numpy()


@pytest.mark.parametrize("name", [*WITH_HEADS, "deepseek-v3"])
def test_drafts_match_torch(ruddle, tmp_path, name):
    model, donor, own = build(name, tmp_path)
    path, ids = convert(ruddle, tmp_path), tiny_mixtures.ids_clear_of_ties(model, KNOWN + DRAFTS)
    if name == "deepseek-v3":
        path = with_grafted_head(ruddle, path, own, model.config.num_hidden_layers)
    expected = expected_logits(model, donor, own, ids)
    for device in ("reference", "cpu"):
        assert relative_error(draft_logits(ruddle, path, ids, device), expected) < TOLERANCE, device
    # Unless it is asked for, the head is left out.
    assert relative_error(ruddle_logits(ruddle, path, ids[:KNOWN])[-1:], expected[:1]) < TOLERANCE


@pytest.mark.parametrize("name", [*WITH_HEADS, "deepseek-v3"])
def test_llama_cpp_opens_a_file_with_a_head(ruddle, llama_cpp, tmp_path, name):
    build(name, tmp_path)
    path, text = convert(ruddle, tmp_path), tmp_path / "text"
    text.write_text(TEXT[:1000])
    flags = ["-m", path, "--kl-divergence-base", tmp_path / "base"]
    run_tool(llama_cpp / "llama-perplexity", *flags, "-f", text, "-c", 64, "-b", 64, "--chunks", 1, "-t", 1)
    report = ruddle("perplexity", *flags, "--kl-divergence", "--device", "cpu", "-t", 1).stdout
    assert float(report.split("Median")[1].split()[1]) < 1e-5, report


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_a_head_that_ollama_bundled_gives_the_same_drafts(ruddle, tmp_path, name):
    layers = build(name, tmp_path)[0].config.num_hidden_layers
    path, ids, tensors = convert(ruddle, tmp_path), random_ids(10), {}
    own_names = {
        "nextn.eh_proj.weight": "mtp.fc.weight",
        "nextn.enorm.weight": "mtp.pre_fc_norm_embedding.weight",
        "nextn.hnorm.weight": "mtp.pre_fc_norm_hidden.weight",
        "nextn.shared_head_norm.weight": "mtp.norm.weight",
    }
    for key, (data, kind) in read_tensors(path).items():
        inner = key.removeprefix(f"blk.{layers}.")
        if inner == key:
            tensors[key] = (data, kind)
        elif "_exps" in inner:
            for expert, matrix in enumerate(data):
                tensors[f"mtp.layers.0.mlp.experts.{expert}.{inner.split('_')[1]}_proj.weight"] = (
                    matrix,
                    kind,
                )
        else:
            tensors[own_names.get(inner, f"mtp.layers.0.{inner}")] = (data - np.float32("norm" in inner), F32)
    keys = {f"{name}.block_count": layers, f"{name}.nextn_predict_layers": None}
    bundled = rewrite(path, tmp_path / "bundled.gguf", tensors, keys)
    assert relative_error(draft_logits(ruddle, bundled, ids), draft_logits(ruddle, path, ids)) < 1e-3
    assert "prediction layers" in ruddle("inspect", bundled).stderr


def test_an_incomplete_head_is_named_and_left_out(ruddle, tmp_path):
    build("glm4moe", tmp_path)
    path = convert(ruddle, tmp_path)
    tensors = read_tensors(path)
    del tensors["blk.3.nextn.hnorm.weight"]
    command = [ruddle.binary.parent / "tests/draft_logits", rewrite(path, tmp_path / "cut.gguf", tensors)]
    result = subprocess.run([*command, "cpu", "1", "5", "6"], capture_output=True, text=True)
    assert result.returncode == 1  # It loaded, and can't draft.
    assert "warning: the prediction head can't be used: tensor blk.3.nextn.hnorm.weight" in result.stderr
