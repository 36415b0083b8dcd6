"""ollama:name, from a store laid out as Ollama's is."""

import json

import pytest
from gguf_files import rewrite
from ollama_store import LIBRARY, Store
from random_llama import write_random_llama
from serving import Server
from tiny_mixtures import build
from tiny_models import convert

CHATML = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
ON_CPU = ["--device", "cpu", "-t", 1]


@pytest.fixture
def store(ruddle, tmp_path):
    ruddle.env |= {"OLLAMA_MODELS": str(tmp_path / ".ollama/models"), "HF_HUB_CACHE": str(tmp_path / "hf")}
    return Store(tmp_path / ".ollama/models")


@pytest.fixture(scope="module")
def bare_model(tmp_path_factory):
    """Like Ollama's older files, it has no Jinja template."""
    return write_random_llama(tmp_path_factory.mktemp("bare") / "bare.gguf", template=None)


def answer(ruddle, model, *flags):
    return ruddle("run", model, *ON_CPU, "-p", "Hello", *flags).stdout.removesuffix("\n")


def prompt_of(server, *contents, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]
    return server.post("/apply-template", {"messages": messages}).json["prompt"]


def test_a_read_only_store_with_a_broken_manifest(ruddle, store, bare_model):
    prompt = (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    )
    whole = answer(ruddle, bare_model, "--raw", "-p", prompt, "--temp", 0, "-n", 12)
    stop = whole[6:9]
    params = {"temperature": 0, "num_predict": 12, "stop": [stop, "<|im_end|>"]}
    store.add(
        f"{LIBRARY}/good/latest",
        bare_model,
        template=CHATML,
        system="Be brief.",
        params=params,
        license="MIT",
    )
    store.add(f"{LIBRARY}/odd/7b", bare_model, template="Q: {{ .Prompt }} A:")
    store.add(f"{LIBRARY}/broken/latest", bare_model).write_text('{"layers": [')
    for path in store.folder.rglob("*"):
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = store.state()

    listing = ruddle("list", "--json")
    row = {"size": bare_model.stat().st_size, "source": "ollama"}
    assert json.loads(listing.stdout) == [
        {"name": name, **row} for name in ("ollama:good:latest", "ollama:odd:7b")
    ]
    assert "ollama:broken:latest" in listing.stderr and len(listing.stderr.splitlines()) == 1
    assert "ollama:broken:latest" in ruddle.error("run", "ollama:broken")

    result = ruddle("run", "ollama:good", *ON_CPU, "-p", "Hello")
    assert result.stdout == whole[: whole.index(stop)] + "\n"
    assert "plain ChatML template in place of its Go template" in result.stderr
    assert answer(ruddle, "ollama:good:latest", "--stop", "0") == whole
    assert "--chat-template-file" in ruddle.error("run", "ollama:odd:7b", *ON_CPU, "-p", "Hello")
    assert len(answer(ruddle, "ollama:odd:7b", "--raw", "--temp", 0, "-n", 3)) == 3
    assert "`ollama rm good:latest`" in ruddle.error("rm", "ollama:good:latest")
    assert store.state() == before and not list(ruddle.home.iterdir())


def test_names_are_read_as_ollama_reads_them(ruddle, store, random_model, tmp_path):
    names = {
        f"{LIBRARY}/tiny/1b": "tiny:1b",
        "registry.ollama.ai/me/tiny/latest": "me/tiny:latest",
        "hf.co/Owner/Tiny-GGUF/Q8_0": "hf.co/Owner/Tiny-GGUF:Q8_0",
        "localhost:5000/library/tiny/latest": "localhost:5000/library/tiny:latest",
    }
    for path in names:
        store.add(path, random_model)
    ruddle.env |= {"OLLAMA_MODELS": "", "HOME": str(tmp_path)}
    assert {row["name"] for row in json.loads(ruddle("list", "--json").stdout)} >= {
        f"ollama:{name}" for name in names.values()
    }
    others = ["library/TINY:1b", f"{LIBRARY}/tiny:1b", "me/tiny", "localhost:5000/library/tiny"]
    for name in [*names.values(), *others]:
        [file] = json.loads(ruddle("inspect", f"ollama:{name}", "--json").stdout)["files"]
        assert file.startswith(str(store.folder / "blobs"))
    ruddle.env["OLLAMA_MODELS"] = str(store.folder)
    assert "name one of ollama:tiny:1b" in ruddle.error("plan", "ollama:tiny")
    assert "ollama pull" in ruddle.error("plan", "ollama:absent")


def test_a_damaged_manifest_is_named(ruddle, store, random_model):
    manifest = store.add(f"{LIBRARY}/tiny/latest", random_model)
    [layer] = json.loads(manifest.read_text())["layers"]
    (store.folder / "blobs/sha256-").mkdir()
    for layers, words in [
        ([{**layer, "digest": f"sha256:/{'../' * 20}{random_model}"}], "not a SHA-256 digest"),
        ([{**layer, "digest": str(random_model)}], "not a SHA-256 digest"),
        ([{**layer, "digest": "sha256:" + "0" * 64}], "No such file"),
        ([{**layer, "size": layer["size"] + 1}], f"not {layer['size'] + 1}"),
        ([layer, layer], "several model files"),
        (None, "no GGUF file"),
    ]:
        manifest.write_text(json.dumps({"layers": layers}))
        assert words in ruddle.error("inspect", "ollama:tiny")


def test_parameters_are_defaults_that_flags_override(ruddle, store, random_model):
    params = {
        "temperature": 1.5,
        "top_k": 9,
        "top_p": 0.9,
        "min_p": 0.01,
        "repeat_penalty": 1.5,
        "repeat_last_n": 4,
    }
    params |= {"seed": 7, "frequency_penalty": 0.5, "presence_penalty": 0.25}
    flags = [item for key, value in params.items() for item in ("--" + key.replace("_", "-"), value)]
    params |= {"num_ctx": 256, "num_predict": 40, "mirostat": 2, "num_gpu": 1}
    store.add(
        f"{LIBRARY}/tiny/latest",
        random_model,
        params=params,
        system="Sys",
        template=CHATML,
        adapter="a",
        projector="p",
    )
    result = ruddle("run", "ollama:tiny", *ON_CPU, "-p", "Hello")
    assert result.stdout == answer(ruddle, random_model, *flags, "-n", 40, "-sys", "Sys") + "\n"
    for words in (
        "context 256",
        "not used: mirostat, num_gpu",
        "adapter layer",
        "projector layer",
        "in its GGUF",
    ):
        assert words in result.stderr
    given = ["--seed", 8, "-c", 512, "-n", 20, "-sys", "Other", "--presence-penalty", 0]
    result = ruddle("run", "ollama:tiny", *ON_CPU, "-p", "Hello", *given)
    assert (
        result.stdout == answer(ruddle, random_model, *flags, *given) + "\n"
        and "context 512" in result.stderr
    )


def test_the_server_takes_the_defaults_and_requests_override_them(ruddle, store, random_model):
    examples = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    turns = "<|turn|>user:Q</s><|turn|>assistant:A</s><|turn|>user:Hello</s><|turn|>assistant:"
    whole = answer(
        ruddle, random_model, "--raw", "-p", f"<|turn|>system:Sys</s>{turns}", "--temp", 0, "-n", 12
    )
    params = {"temperature": 0, "num_predict": 12, "stop": [whole[6:9]]}
    store.add(f"{LIBRARY}/tiny/latest", random_model, params=params, system="Sys", messages=examples)
    assert answer(ruddle, "ollama:tiny", "--stop", "0") == whole
    with Server(ruddle, "-m", "ollama:tiny", *ON_CPU) as server:

        def reply(**fields):
            body = {"messages": [{"role": "user", "content": "Hello"}], **fields}
            return server.post("/v1/chat/completions", body).json["choices"][0]["message"]["content"]

        assert prompt_of(server, "Hello").endswith(f"<|turn|>system:Sys</s>{turns}")
        assert (
            prompt_of(server, "Hello", system="Own").removeprefix("<s>") == f"<|turn|>system:Own</s>{turns}"
        )
        assert reply() == whole[: whole.index(whole[6:9])]
        assert reply(stop=[]) == whole and reply(stop="0", max_tokens=2) == whole[:2]


# What each family's Go template would contain, and its prompt for a system message and three turns.
FAMILIES = {
    "Phi-4": (
        "<|im_start|>{{ .Role }}<|im_sep|>{{ .Content }}<|im_end|>",
        "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>U<|im_end|>"
        "<|im_start|>assistant<|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>V<|im_end|>"
        "<|im_start|>assistant<|im_sep|>",
    ),
    "Llama 3": (
        "<|start_header_id|>{{ .Role }}<|end_header_id|>\n\n{{ .Content }}<|eot_id|>",
        "<|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "Llama 2": (
        "[INST] <<SYS>>{{ .System }}<</SYS>>\n\n{{ .Prompt }} [/INST]",
        "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A</s><s>[INST] V [/INST]",
    ),
    "Mistral": ("[INST] {{ .System }} {{ .Prompt }}[/INST]", "[INST] S\n\nU[/INST] A</s>[INST] V[/INST]"),
    "Mistral Small": (
        "[SYSTEM_PROMPT]{{ .System }}[/SYSTEM_PROMPT][INST]{{ .Prompt }}[/INST]",
        "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]V[/INST]",
    ),
    "Gemma": (
        "<start_of_turn>user\n{{ .Prompt }}<end_of_turn>",
        "<start_of_turn>user\nS\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
        "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
    ),
    "Phi-3": (
        "<|user|>\n{{ .Prompt }}<|end|>\n<|assistant|>",
        "<|system|>\nS<|end|>\n<|user|>\nU<|end|>\n<|assistant|>\nA<|end|>\n<|user|>\nV<|end|>\n<|assistant|>\n",
    ),
    "Zephyr": (
        "<|user|>\n{{ .Prompt }}</s>\n<|assistant|>",
        "<|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n<|assistant|>\n",
    ),
    "DeepSeek": (
        "<|User|>{{ .Prompt }}<|Assistant|>".replace("|", "\uff5c"),
        "S<|User|>U<|Assistant|>A<|end▁of▁sentence|><|User|>V<|Assistant|>".replace("|", "\uff5c"),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_known_go_template_gets_its_equivalent(ruddle, store, bare_model, family):
    go_template, expected = FAMILIES[family]
    store.add(f"{LIBRARY}/tiny/latest", bare_model, template=go_template)
    with Server(ruddle, "-m", "ollama:tiny", *ON_CPU) as server:
        assert prompt_of(server, "U", "A", "V", system="S") == expected
        assert f"plain {family} template" in server.log


@pytest.mark.parametrize(
    ("renderer", "ending"),
    [
        ("qwen3.5", "U<|im_end|>\n<|im_start|>assistant\n<think>\n"),
        ("gemma4-small", "U<turn|>\n<|turn>model\n"),
        ("gemma4-large", "U<turn|>\n<|turn>model\n<|channel>thought\n<channel|>"),
    ],
)
def test_a_renderer_gets_its_equivalent(ruddle, store, bare_model, renderer, ending):
    store.add(f"{LIBRARY}/tiny/latest", bare_model, config={"renderer": renderer}, template="{{ .Prompt }}")
    with Server(ruddle, "-m", "ollama:tiny", *ON_CPU) as server:
        assert prompt_of(server, "U").endswith(ending)
        assert f"in place of its renderer {renderer}" in server.log


def test_an_unknown_renderer_is_named_and_a_missing_config_does_no_harm(ruddle, store, bare_model):
    manifest = store.add(f"{LIBRARY}/tiny/latest", bare_model, config={"renderer": "novel"})
    assert "renderer novel" in ruddle("run", "ollama:tiny", *ON_CPU, "-p", "U", status=1).stderr
    (store.folder / "blobs" / json.loads(manifest.read_text())["config"]["digest"].replace(":", "-")).unlink()
    assert len(answer(ruddle, "ollama:tiny", "--raw", "--temp", 0, "-n", 3)) == 3


def test_control_tokens_in_a_message_stay_text(ruddle, store, bare_model):
    store.add(f"{LIBRARY}/tiny/latest", bare_model, template=FAMILIES["Mistral"][0], system="</s>")
    log = ruddle("run", "ollama:tiny", *ON_CPU, "-p", "<|turn|>", "-n", 1).stderr
    plain = ruddle("run", "ollama:tiny", *ON_CPU, "-sys", "abcd", "-p", "abcdefgh", "-n", 1).stderr
    assert log.split("prompt: ")[1].split()[0] == plain.split("prompt: ")[1].split()[0]


def test_keys_as_ollamas_converter_writes_them(ruddle, random_model, tmp_path):
    def text(model, *overrides):
        flags = [item for override in overrides for item in ("--override-kv", override)]
        return answer(ruddle, model, "--raw", "--temp", 0, "-n", 24, "--ignore-eos", *flags)

    keys = {"llama.attention.head_dim": 64, "llama.rope.dimension_count": 80}
    llama = rewrite(random_model, tmp_path / "llama.gguf", integers=keys)
    assert text(llama, "llama.rope.scaling.type=str:") == text(random_model)

    build("qwen3moe", tmp_path / "source")
    usual = convert(ruddle, tmp_path / "source")
    absent = dict.fromkeys(["qwen3moe.expert_feed_forward_length", "qwen3moe.expert_weights_norm"])
    mixture = rewrite(usual, tmp_path / "mixture.gguf", integers=absent)
    unnormalized = text(usual, "qwen3moe.expert_weights_norm=bool:false")
    assert (
        text(mixture, "qwen3moe.norm_top_k_prob=bool:false") == unnormalized != text(usual) == text(mixture)
    )
