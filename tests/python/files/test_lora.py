"""LoRA adapters, merged by `convert` or applied at run time, give PEFT's logits."""

import copy
import json
import re
import shutil

import gguf
import peft
import pytest
import safetensors.torch
import tiny_mixtures
import torch
from gguf_files import read_metadata, read_tensors
from gpu_targets import simulating
from mock_hub import REPOSITORY, MockHub
from serving import Server
from tiny_models import (
    VOCABULARY,
    byte_level_tokenizer,
    edited_json,
    make_model,
    random_ids,
    relative_error,
    ruddle_logits,
    save_model,
    transformers_logits,
)

pytestmark = pytest.mark.filterwarnings("ignore:::peft")  # PEFT remarks on each unusual setting.

TOLERANCE = 0.005  # The cache holds f16.
IDS = [7, 300, *random_ids(22)]
PREFIX = "base_model.model."
WEIGHTS = "adapter_model.safetensors"
QK_DOWN = ["q_proj", "k_proj", "down_proj"]
TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True}
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]

# The model's type and settings, then the adapter's.
ADAPTERS = {
    "plain": ("llama", {}, {}),
    "rslora-with-patterns": (
        "llama",
        {},
        {
            "use_rslora": True,
            "rank_pattern": {"k_proj": 3, r"^model\.layers\.1\..*down_proj": 20, "proj": 7},
            "alpha_pattern": {"layers.0.self_attn.q_proj": 1, "q_proj": 5},
        },
    ),
    "all-linear": ("qwen2", {"hidden_size": 256}, {"target_modules": "all-linear"}),
    "dora": ("llama", BIASED, {"target_modules": "all-linear", "use_dora": True}),
    "biases": ("llama", BIASED, {"target_modules": ["q_proj", "o_proj"], "lora_bias": True, "bias": "all"}),
    "tables": ("qwen3", {}, {"target_modules": ["embed_tokens", "lm_head"]}),
    "tied-embedding": ("qwen3", TIED, {"target_modules": ["embed_tokens"]}),
    "tied-head": ("llama", TIED, {"target_modules": ["lm_head"]}),
    "tied-kept": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved-modules": ("llama", TIED, {"modules_to_save": ["embed_tokens", "input_layernorm", "v_proj"]}),
    "saved-and-kept-tied": (
        "llama",
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
    "tokens": ("llama", TIED, {"trainable_token_indices": [300, 7]}),
    "tokens-by-module": ("llama", {}, {"trainable_token_indices": {"embed_tokens": [7], "lm_head": [9, 3]}}),
    "latent": (*tiny_mixtures.MODELS["deepseek-v3"], {"target_modules": LATENT}),
    "shared-expert": (
        *tiny_mixtures.MODELS["qwen2moe"],
        {"target_modules": ["shared_expert_gate"], "target_parameters": ["mlp.gate.weight"]},
    ),
}


def train(base, seed=0, **settings):
    """A copy with an adapter whose every trainable value has moved."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 3, "target_modules": QK_DOWN, **settings})
    model = peft.get_peft_model(copy.deepcopy(base), config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def save(base, model, folder, **options):
    save_model(base, folder / "base")
    model.peft_config["default"].base_model_name_or_path = str(folder / "base")
    model.save_pretrained(folder / "adapter", **options)
    return folder / "base", folder / "adapter"


def convert(ruddle, source, *flags, kind="f32", name="out.gguf"):
    ruddle("convert", source, "-o", ruddle.home / name, "--type", kind, *flags)
    return ruddle.home / name


def ids_for(model):
    is_mixture = any(name.endswith("mlp.experts") for name, _ in model.named_modules())
    return tiny_mixtures.ids_clear_of_ties(model, 12) if is_mixture else IDS


@pytest.fixture(scope="module")
def original(session_ruddle, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("lora"), make_model()
    model = train(base, target_modules=[*QK_DOWN, "up_proj", "lm_head"])
    save(base, model, folder, save_embedding_layers=False)  # Or its own lm_head would replace the file's.
    session_ruddle("convert", folder / "base", "-o", folder / "base.gguf", "--type", "f32")
    return folder, model


@pytest.fixture
def work(original, tmp_path):
    """Holds base/, base.gguf and adapter/."""
    return shutil.copytree(original[0], tmp_path / "work")


@pytest.mark.parametrize("name", ADAPTERS)
def test_merged_and_applied_adapters_match_peft(ruddle, tmp_path, name):
    model_type, sizes, settings = ADAPTERS[name]
    base = make_model(model_type, **sizes)
    model = train(base, **settings)
    source, adapter = save(base, model, tmp_path)
    ids = ids_for(model)
    expected = transformers_logits(model, ids)
    assert relative_error(transformers_logits(base, ids), expected) > 10 * TOLERANCE
    merged = ruddle_logits(ruddle, convert(ruddle, source, "--lora", adapter), ids)
    assert relative_error(merged, expected) < TOLERANCE
    applied = ruddle_logits(ruddle, convert(ruddle, source), ids, "--lora", adapter, "-t", 1, device="cpu")
    assert relative_error(applied, expected) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen3moe", "mixtral"])
def test_adapters_of_fused_and_separate_experts_merge(ruddle, tmp_path, name):
    model_type, sizes = tiny_mixtures.MODELS[name]
    base = make_model(model_type, **sizes)
    targets = ["experts.gate_up_proj", "experts.down_proj", "mlp.gate.weight"]
    patterns = {"alpha_pattern": {"experts.down_proj": 5, "gate.weight": 1}}
    model = train(base, target_modules=["q_proj"], target_parameters=targets, **patterns)
    source, adapter = save(base, model, tmp_path)
    ids, fused = ids_for(model), convert(ruddle, source, "--lora", adapter, name="fused.gguf")
    assert relative_error(ruddle_logits(ruddle, fused, ids), transformers_logits(model, ids)) < TOLERANCE
    assert "routed experts in blk.0.ffn_gate_exps" in ruddle.error("plan", fused, "--lora", adapter)

    # Under transformers 4 each expert was a module, so one of them could be adapted alone.
    module = "block_sparse_moe.experts.2.w3" if name == "mixtral" else "mlp.experts.2.up_proj"
    before = read_tensors(convert(ruddle, source, name="base.gguf"))["blk.1.ffn_up_exps.weight"][0]
    a, b = torch.randn(2, before.shape[2]), torch.randn(before.shape[1], 2)
    factors = {f"{PREFIX}model.layers.1.{module}.lora_{key}.weight": x for key, x in (("A", a), ("B", b))}
    safetensors.torch.save_file(factors, adapter / WEIGHTS)
    after = read_tensors(convert(ruddle, source, "--lora", adapter))["blk.1.ffn_up_exps.weight"][0]
    expected = torch.tensor(before)
    expected[2] += 1.5 * b @ a
    torch.testing.assert_close(torch.tensor(after), expected)


@pytest.mark.parametrize("saved", [None, ["embed_tokens", "lm_head"]])
def test_new_tokens_and_template_come_from_the_adapters_folder(ruddle, tmp_path, saved):
    base = make_model(**TIED)
    grown = copy.deepcopy(base)
    grown.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)
    model = train(grown, modules_to_save=saved)
    source, adapter = save(base, model, tmp_path)
    assert "resizes the vocabulary" in ruddle.error("plan", convert(ruddle, source), "--lora", adapter)
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens([f"<new{i}>" for i in range(20)])
    tokenizer.save(str(adapter / "tokenizer.json"))
    (adapter / "chat_template.jinja").write_text("Tuned")
    assert '"<new0>" as token 500' in ruddle.error("plan", convert(ruddle, source), "--lora", adapter)

    merged, ids = convert(ruddle, adapter), [*IDS, VOCABULARY + 7]
    assert relative_error(ruddle_logits(ruddle, merged, ids), transformers_logits(model, ids)) < TOLERANCE
    metadata = read_metadata(merged)
    assert (
        metadata["tokenizer.ggml.tokens"][-1] == "<new19>" and metadata["tokenizer.chat_template"] == "Tuned"
    )
    assert ("output.weight" in read_tensors(merged)) == (saved is not None)


def test_a_quantized_base_keeps_its_weights(ruddle, original, work):
    path, model = convert(ruddle, work / "base", kind="q8_0"), copy.deepcopy(original[1])
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() == 2 and "lora_" not in name:
                kind = gguf.GGMLQuantizationType.Q8_0
                weight.copy_(torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))
    expected, flags = transformers_logits(model, IDS), ["--lora", work / "adapter"]
    assert relative_error(ruddle_logits(ruddle, path, IDS, *flags), expected) < TOLERANCE
    # The CPU rounds activations to 8 bits.
    assert relative_error(ruddle_logits(ruddle, path, IDS, *flags, device="cpu"), expected) < 0.06


@pytest.mark.parametrize("placement", [[], ["-ot", "attn_v=CPU"]], ids=["whole", "split"])
def test_a_simulated_gpu_matches_peft(ruddle, shipped, original, work, placement):
    shipped("gfx1201")
    ruddle.env |= simulating(ruddle, "gfx1201") | {"RUDDLE_SELF_TEST": "off"}
    flags = ["--lora", work / "adapter", "--prefill", len(IDS) - 3, *placement]
    actual = ruddle_logits(ruddle, work / "base.gguf", IDS, *flags, device="hip:0")
    assert relative_error(actual, transformers_logits(original[1], IDS)) < 2 * TOLERANCE


def test_a_scale_multiplies_the_products(ruddle, original, work):
    with peft.helpers.rescale_adapter_scale(original[1], 0.5):
        expected = transformers_logits(original[1], IDS)
    flags = ["--lora-scaled", f"{work / 'adapter'}:0.5"]
    assert relative_error(ruddle_logits(ruddle, work / "base.gguf", IDS, *flags), expected) < TOLERANCE
    assert "second adapter" in ruddle.error("plan", work / "base.gguf", *flags, "--lora", work, status=2)
    with edited_json(work / "adapter/adapter_config.json") as config:
        config["modules_to_save"] = ["norm"]
    assert "can't be scaled by 0.5" in ruddle.error("plan", work / "base.gguf", *flags)


def test_saved_prefixes_belong_to_the_adapter(ruddle, work):
    def reused_tokens(scale):
        flags = ["--lora-scaled", f"{work / 'adapter'}:{scale}", "--cache-dir", work / "prefixes"]
        with Server(ruddle, work / "base.gguf", "--device", "cpu", "-t", 1, *flags) as server:
            reply = server.post("/v1/completions", {"prompt": random_ids(70), "max_tokens": 1})
        return reply.json["timings"]["cache_n"]

    assert [reused_tokens(scale) for scale in (1, 2, 1)] == [0, 0, 64]


def test_an_adapter_finds_its_base(ruddle, work):
    adapter = work / "adapter"
    expected = convert(ruddle, work / "base", "--lora", adapter).read_bytes()
    assert convert(ruddle, adapter).read_bytes() == expected
    assert "give it to --lora" in ruddle.error("plan", adapter)
    for name, remedy in (
        ("/content/gone", "name the base model with --base"),
        ("unsloth/Qwen3-4B-unsloth-bnb-4bit", "--base hf:unsloth/Qwen3-4B"),
    ):
        with edited_json(adapter / "adapter_config.json") as config:
            config["base_model_name_or_path"] = name
        message = ruddle.error("convert", adapter, "-o", work / "x.gguf", env={"HF_HUB_OFFLINE": "1"})
        assert message.endswith(remedy)
    assert convert(ruddle, adapter, "--base", work / "base").read_bytes() == expected
    assert "own files" in ruddle.error("convert", work / "base", "--lora", adapter, "-o", adapter / WEIGHTS)


@pytest.mark.parametrize("remote", ["base", "adapter"])
def test_either_part_may_be_on_the_hub(ruddle, work, remote):
    expected = ruddle_logits(ruddle, convert(ruddle, work / "adapter"), IDS)
    with edited_json(work / "adapter/adapter_config.json") as config:
        config["base_model_name_or_path"] = REPOSITORY
    # Some trainers leave their base's config there.
    (work / "adapter/config.json").write_text(json.dumps({"quantization_config": {"load_in_4bit": True}}))
    hub = MockHub({path.name: path.read_bytes() for path in (work / remote).iterdir()})
    hub.serve_to(ruddle, work / "hf")
    try:
        arguments = [work / "adapter"] if remote == "base" else [work / "base", "--lora", f"hf:{REPOSITORY}"]
        assert (ruddle_logits(ruddle, convert(ruddle, *arguments), IDS) == expected).all()
    finally:
        hub.stop()


def assert_both_refuse(ruddle, work, expected):
    flags = ["--lora", work / "adapter"]
    assert re.search(expected, ruddle.error("convert", work / "base", "-o", work / "out.gguf", *flags))
    assert not list(work.glob("out.gguf*"))
    assert re.search(expected, ruddle.error("run", work / "base.gguf", "--device", "cpu", "-p", "a", *flags))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("model.layers.2.self_attn.q_proj.lora_A.weight", torch.ones(2, 128), "layers.2.* fits nothing"),
        ("model.layers.0.self_attn.q_proj.lora_B.weight", None, "lacks tensor .*q_proj.lora_B"),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", None, "q_proj.lora_B.weight fits nothing"),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", torch.ones(2, 64), r"\[2, 64\], but .* \[2, 128\]"),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", torch.full((2, 128), torch.nan), "holds nan"),
        ("model.layers.0.mlp.down_proj.lora_B.bias", torch.ones(128), "a bias that the model doesn't have"),
        ("score.weight", torch.ones(2, 128), "score.weight (is unknown|can't replace)"),
    ],
)
def test_a_bad_tensor_is_named(ruddle, work, name, value, expected):
    path = work / "adapter" / WEIGHTS
    tensors = {**safetensors.torch.load(path.read_bytes()), PREFIX + name: value}
    safetensors.torch.save_file({key: x for key, x in tensors.items() if x is not None}, path)
    assert_both_refuse(ruddle, work, expected)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("peft_type", "IA3", 'peft_type is "IA3"'),
        ("r", 0, "r is 0"),
        ("r", 4, r"call for \[4, 128\]"),
        ("rank_pattern", {"(": 2}, "rank_pattern.* not a regular expression"),
        ("init_lora_weights", "pissa_niter_4", "alters the base's weights"),
        ("alora_invocation_tokens", [5], "alora_invocation_tokens is"),
    ],
)
def test_a_bad_setting_is_named(ruddle, work, key, value, expected):
    with edited_json(work / "adapter/adapter_config.json") as config:
        config[key] = value
    assert_both_refuse(ruddle, work, expected)
