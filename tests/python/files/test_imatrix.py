"""`ruddle imatrix`, against the inputs that transformers' modules see and against llama.cpp."""

import json

import numpy as np
import pytest
import torch
from gguf_files import read_tensors
from gpu_targets import simulating
from outside_tools import run_tool
from tiny_mixtures import build
from tiny_models import TEXT, convert

CHUNK, CHUNKS = 48, 2
MODULES = {
    "attn_q_a": "self_attn.q_a_proj",
    "attn_q_b": "self_attn.q_b_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_shexp": "mlp.shared_experts.gate_proj",
    "ffn_down_shexp": "mlp.shared_experts.down_proj",
}


@pytest.fixture(scope="module")
def made(session_ruddle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imatrix")
    model = build("deepseek-v3", folder)
    (folder / "text").write_text(TEXT[:2000])
    return model, convert(session_ruddle, folder), folder / "text"


def collect(ruddle, made, output, *flags):
    ruddle(
        "imatrix",
        "-m",
        made[1],
        "-f",
        made[2],
        "-c",
        CHUNK,
        "--chunks",
        CHUNKS,
        "-o",
        output,
        "-t",
        1,
        *flags,
    )
    return {name: np.array(data).squeeze() for name, (data, _) in read_tensors(output).items()}


def difference(actual, expected):
    return np.abs(actual - expected).sum() / np.abs(expected).sum()


def test_the_sums_are_those_of_transformers_inputs(ruddle, made, tmp_path):
    model, path, text = made
    layer, expected, hooks = model.model.layers[1], {}, []

    def add(name, inputs):
        expected[name] = expected.get(name, 0) + inputs.square().flatten(0, -2).sum(0).numpy()

    def see_experts(experts, inputs):
        for expert in range(len(experts.down_proj)):
            own = inputs[0][(inputs[1] == expert).any(-1)]
            gate, up = (own @ experts.gate_up_proj[expert].T).chunk(2, -1)
            add(("ffn_up_exps", expert), own)
            add(("ffn_down_exps", expert), torch.nn.functional.silu(gate) * up)

    for name, module in MODULES.items():
        hooks.append(
            layer.get_submodule(module).register_forward_pre_hook(lambda _, x, name=name: add(name, x[0]))
        )
    hooks.append(layer.mlp.experts.register_forward_pre_hook(see_experts))
    ids = json.loads(ruddle("tokenize", "-m", path, "-f", text, "--ids").stdout)
    with torch.no_grad():
        model(torch.tensor(ids[: CHUNK * CHUNKS]).view(CHUNKS, CHUNK))
    for hook in hooks:
        hook.remove()

    sums = collect(ruddle, made, tmp_path / "sums.gguf", "--device", "cpu", "-ub", 20)
    for name in MODULES:
        assert difference(sums[f"blk.1.{name}.weight.in_sum2"], expected[name]) < 0.01, name
        assert sums[f"blk.1.{name}.weight.counts"] == CHUNK * CHUNKS
    for name in ("ffn_up_exps", "ffn_down_exps"):
        # A token near a tie may take another expert.
        assert (
            difference(sums[f"blk.1.{name}.weight.in_sum2"], np.stack([expected[name, i] for i in range(12)]))
            < 0.03
        )
        assert sums[f"blk.1.{name}.weight.counts"].sum() == 3 * CHUNK * CHUNKS
    assert (
        "lacks"
        not in ruddle(
            "quantize", "--imatrix", tmp_path / "sums.gguf", path, tmp_path / "q.gguf", "q4_0"
        ).stderr
    )


@pytest.mark.parametrize("flags", [[], ["--cpu-moe"]])
def test_a_simulated_gpu_gives_the_cpus_sums(ruddle, shipped, made, tmp_path, flags):
    shipped("gfx1201")
    expected = collect(ruddle, made, tmp_path / "cpu.gguf", "--device", "cpu")
    ruddle.env |= simulating(ruddle, "gfx1201") | {"RUDDLE_SELF_TEST": "off"}
    actual = collect(ruddle, made, tmp_path / "gpu.gguf", "--device", "hip:0", *flags)
    assert actual.keys() == expected.keys()
    assert max(difference(actual[name], values) for name, values in expected.items()) < 0.05


def test_files_pass_both_ways_with_llama_cpp(ruddle, llama_cpp, made, tmp_path):
    _, path, text = made
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    sums = collect(ruddle, made, ours, "--device", "cpu")
    run_tool(
        llama_cpp / "llama-imatrix",
        "-m",
        path,
        "-f",
        text,
        "-c",
        CHUNK,
        "--chunks",
        CHUNKS,
        "-o",
        theirs,
        "-t",
        1,
    )
    compared = [name for name in sums if name.endswith("in_sum2")]
    expected = read_tensors(theirs)
    assert max(difference(sums[name].ravel(), np.ravel(expected[name][0])) for name in compared) < 0.05
    run_tool(llama_cpp / "llama-quantize", "--imatrix", ours, path, tmp_path / "a.gguf", "q4_0", 1)
    assert "lacks" not in ruddle("quantize", "--imatrix", theirs, path, tmp_path / "b.gguf", "q4_0").stderr


def test_a_short_text_and_an_output_that_is_an_input_are_refused(ruddle, made, tmp_path):
    _, path, text = made
    flags = ["imatrix", "-m", path, "-f", text, "--device", "cpu", "-o"]
    assert "fewer than a chunk" in ruddle.error(*flags, tmp_path / "x.gguf", "-c", 4096)
    assert "one of the inputs" in ruddle.error(*flags, path) and not list(tmp_path.iterdir())
