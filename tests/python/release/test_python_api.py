"""The Python package, against the server, the command and, if it is installed, llama-cpp-python."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from checkout import ROOT
from gguf_files import read_tensors
from gpu_targets import simulating
from mock_hub import REPOSITORY, MockHub
from random_llama import VOCABULARY_SIZE, token_of
from serving import PATIENCE

HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"temperature": 0, "max_tokens": 12}
# The model never ends an answer by itself, and takes many seconds to fill this context.
ENDLESS = {"temperature": 0, "max_tokens": None}
ON_CPU = {"n_gpu_layers": 0, "n_threads": 1, "n_ctx": 100_000, "verbose": False}


@pytest.fixture
def llm(package, random_model):
    with package.Llama(model_path=random_model, **ON_CPU) as model:
        yield model


def text_of(reply):
    choice = reply["choices"][0]
    return (
        choice["text"] if "text" in choice else (choice.get("message") or choice["delta"]).get("content", "")
    )


def served(server, prompt):
    return text_of(server.post("/v1/completions", {"prompt": prompt, **GREEDY}).json)


def run_python(code, *arguments, **options):
    env = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments], env=env, stdout=subprocess.PIPE, text=True, **options
    )


def test_answers_are_the_servers_whole_and_streamed(llm, random_server):
    expected = served(random_server, "Once")
    assert text_of(llm("Once", **GREEDY)) == expected
    assert text_of(llm.create_completion(llm.tokenize(b"Once"), **GREEDY)) == expected
    assert "".join(map(text_of, llm("Once", stream=True, **GREEDY))) == expected
    assert text_of(llm("Once", echo=True, **GREEDY)) == "Once" + expected
    assert text_of(llm("Once", stop=[expected[5:8]], **GREEDY)) == expected[: expected.index(expected[5:8])]
    assert llm("Once")["usage"] == {"prompt_tokens": 5, "completion_tokens": 16, "total_tokens": 21}

    expected = text_of(random_server.post("/v1/chat/completions", {"messages": HELLO, **GREEDY}).json)
    assert text_of(llm.create_chat_completion(HELLO, **GREEDY)) == expected
    chunks = list(llm.create_chat_completion(messages=HELLO, stream=True, **GREEDY))
    assert "".join(map(text_of, chunks)) == expected
    assert chunks[0]["choices"][0]["delta"] == {"role": "assistant"}
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks[-2:]] == [None, "length"]


def test_tokens_give_their_bytes_back(llm):
    assert (llm.n_vocab(), llm.token_bos(), llm.token_eos()) == (VOCABULARY_SIZE, 1, 2)
    assert llm.tokenize(b"ab") == [1, token_of("a"), token_of("b")]
    assert llm.tokenize(b"</s>", add_bos=False, special=True) == [2] != llm.tokenize(b"</s>", add_bos=False)
    for text in ("", "a\0b", "Grüße, 世界" * 1000):
        assert llm.detokenize(llm.tokenize(text.encode())) == text.encode()
    for token in (-1, VOCABULARY_SIZE, 1 << 32):
        with pytest.raises(ValueError, match="token"):
            llm.detokenize([token])


def test_grammars_and_seeds_apply(package, llm):
    assert text_of(llm("x", grammar=package.LlamaGrammar.from_string('root ::= "yes" | "no"'))) in (
        "yes",
        "no",
    )
    schema = {
        "type": "object",
        "properties": {"a": {"enum": ["b"]}},
        "required": ["a"],
        "additionalProperties": False,
    }
    reply = llm.create_chat_completion(HELLO, response_format={"type": "json_object", "schema": schema})
    assert json.loads(text_of(reply)) == {"a": "b"}
    first, again, other = (text_of(llm("x", temperature=3, top_k=0, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_constructor_takes_llama_cpp_pythons_arguments(package, random_model):
    arguments = {
        "n_ctx": 512,
        "n_gpu_layers": 0,
        "n_threads": 1,
        "n_batch": 64,
        "main_gpu": 0,
        "use_mlock": True,
    }
    arguments |= {
        "type_k": 8,
        "type_v": 8,
        "flash_attn": False,
        "chat_format": "chatml",
        "seed": 7,
        "verbose": False,
    }
    with package.Llama(str(random_model), **arguments) as model:
        assert (model.n_ctx(), model.device) == (512, "cpu")
        prompt = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
        assert text_of(model.create_chat_completion(HELLO, **GREEDY)) == text_of(model(prompt, **GREEDY))
        with pytest.raises(ValueError, match="512"):
            model("a" * 600)


def test_bad_arguments_are_named(package, llm, random_model):
    for arguments, kind, named in [
        ({"model_path": "absent.gguf"}, ValueError, "absent.gguf"),
        ({"model_path": random_model, "chat_format": "unheard"}, ValueError, "unheard"),
        ({"model_path": random_model, "type_k": 99}, ValueError, "99"),
        ({"model_path": random_model, "embedding": True}, NotImplementedError, "embedding"),
    ]:
        with pytest.raises(kind, match=named):
            package.Llama(**arguments)
    with pytest.raises(TypeError, match="max_token'"):
        llm("x", max_token=1)
    with pytest.raises(ValueError, match="top_p"):
        llm("x", top_p="high")
    assert len(text_of(llm("x", **GREEDY))) == 12


def test_the_gpu_is_the_default(package, ruddle, shipped, random_model, monkeypatch):
    shipped("gfx1201")
    for name, value in (simulating(ruddle, "gfx1201") | {"RUDDLE_SELF_TEST": "off"}).items():
        monkeypatch.setenv(name, value)
    code = """import ruddle, sys
llm = ruddle.Llama(sys.argv[1], n_ctx=256)
print(llm.device, llm("Hi", max_tokens=4, temperature=0)["choices"][0]["text"], "torch" in sys.modules)"""
    with (
        package.Llama(random_model, device="reference", verbose=False) as reference,
        run_python(code, random_model) as child,
    ):
        assert child.stdout.read().split() == [
            "hip:0",
            text_of(reference("Hi", max_tokens=4, temperature=0)),
            "False",
        ]
    assert child.returncode == 0


def test_threads_share_a_model_and_a_long_call_holds_up_no_other(llm, random_server):
    prompts = [f"Question {i}" for i in range(16)]
    endless = llm("x", stream=True, **ENDLESS)
    next(endless)
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda prompt: text_of(llm(prompt, **GREEDY)), prompts))
    assert answers == [served(random_server, prompt) for prompt in prompts]
    assert next(endless)["choices"][0]["finish_reason"] is None


def test_a_dropped_stream_or_a_timeout_frees_its_place(package, random_model):
    with package.Llama(random_model, flags=["-np", "1"], **ON_CPU | {"n_ctx": 1_000_000}) as model:
        for _ in range(5):
            stream = model("x", stream=True, **ENDLESS)
            next(stream)
            cycle = [stream]
            cycle.append(cycle)
            del stream, cycle
            model("y", stream=True, **ENDLESS)  # Never read at all.
            gc.collect()
        with pytest.raises(TimeoutError):
            model("z", timeout=0.1, **ENDLESS)
        assert len(text_of(model("x", timeout=PATIENCE, **GREEDY))) == 12


def test_closing_ends_the_calls_of_other_threads(package, llm):
    started = threading.Barrier(9)

    def use(number):
        stream = llm(f"{number}", stream=True, **ENDLESS)
        next(stream)
        started.wait(PATIENCE)
        while number % 2:
            llm.tokenize(b"more")
            llm("x", max_tokens=1)
        list(stream)

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(use, number) for number in range(8)]
        started.wait(PATIENCE)
        llm.close()
        for call in calls:
            with pytest.raises(package.RuddleError, match="closed"):
                call.result(PATIENCE)


def test_ctrl_c_interrupts_a_call_and_exit_needs_no_close(package, random_model):
    code = """import ruddle, sys, threading
llm = ruddle.Llama(sys.argv[1], n_gpu_layers=0, n_threads=1, n_ctx=1_000_000, verbose=False)
try:
    threading.Timer(0.2, lambda: print("calling", flush=True)).start()  # Needs the GIL during the call.
    llm("x", max_tokens=None, temperature=0)
except KeyboardInterrupt:
    left_running = llm("x", max_tokens=None, temperature=0, stream=True)
    print(llm("x", max_tokens=3)["usage"]["completion_tokens"])"""
    with run_python(
        code, random_model, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as child:
        assert child.stdout.readline() == "calling\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=PATIENCE)[0] == "3\n" and child.returncode == 0


def test_the_asyncio_form_answers_streams_and_cancels(package, random_model, random_server):
    async def use(model):
        cancelled = asyncio.create_task(model("x", **ENDLESS))
        await asyncio.sleep(0.05)
        cancelled.cancel()
        replies = await asyncio.gather(*(model(prompt, timeout=PATIENCE, **GREEDY) for prompt in "ab"))
        pieces = [text_of(chunk) async for chunk in await model("c", stream=True, **GREEDY)]
        return [*map(text_of, replies), "".join(pieces)]

    with package.AsyncLlama(random_model, flags=["-np", "1"], **ON_CPU | {"n_ctx": 1_000_000}) as model:
        assert asyncio.run(use(model)) == [served(random_server, prompt) for prompt in "abc"]


def test_from_pretrained_picks_a_file_by_its_pattern(
    package, random_model, random_server, tmp_path, monkeypatch
):
    hub = MockHub({"tiny-Q4_K_M.gguf": b"another", "tiny-F32.gguf": random_model.read_bytes()})
    for name, value in {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": tmp_path,
        "RUDDLE_HOME": tmp_path,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    try:
        with package.Llama.from_pretrained(repo_id=REPOSITORY, filename="*f32.gguf", **ON_CPU) as model:
            assert text_of(model("a", **GREEDY)) == served(random_server, "a")
    finally:
        hub.stop()


def test_export_gguf_writes_what_convert_does(package, ruddle, tmp_path):
    tiny_models, peft = pytest.importorskip("tiny_models"), pytest.importorskip("peft")
    base = tiny_models.save_model(model := tiny_models.make_model(), tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(model, config).save_pretrained(adapter := tmp_path / "adapter")
    ruddle("convert", base, "--lora", adapter, "-o", tmp_path / "direct.gguf", "--type", "q4_k_m")
    merged = package.export_gguf(base, tmp_path / "new folder/-tuned.gguf", lora=adapter)
    assert merged.read_bytes() == (tmp_path / "direct.gguf").read_bytes()
    plain = package.export_gguf(base, tmp_path / "plain.gguf", quantization="q8_0")
    assert read_tensors(plain)["blk.0.attn_q.weight"][1].name == "Q8_0"
    with pytest.raises(ValueError, match="q9"):
        package.export_gguf(base, plain, quantization="q9")
    with pytest.raises(package.RuddleError, match="absent"):
        package.export_gguf(tmp_path / "absent", plain)


CALLS_IN_BOTH = """import json, sys
llm = __import__(sys.argv[1]).Llama(sys.argv[2], n_ctx=512, n_gpu_layers=0, verbose=False)
chat = [{"role": "user", "content": "What is the capital of France?"}]
results = [llm.tokenize("Hello, wörld <|im_end|>".encode(), special=special) for special in (False, True)]
results += [llm.detokenize(results[1], special=special).decode() for special in (False, True)]
for stream in (False, True):
    for reply in (llm("The capital of France is", max_tokens=3, temperature=0, stream=stream),
                  llm.create_chat_completion(chat, temperature=0, stream=stream)):
        results.append([part | {"id": "", "created": 0} for part in (reply if stream else [reply])])
print(json.dumps(results))"""


def test_the_dictionaries_are_llama_cpp_pythons(package, smollm_f16):
    if not (python := os.environ.get("RUDDLE_LLAMA_CPP_PYTHON")):
        pytest.skip("RUDDLE_LLAMA_CPP_PYTHON is not set")
    theirs = subprocess.check_output([python, "-c", CALLS_IN_BOTH, "llama_cpp", smollm_f16])
    with run_python(CALLS_IN_BOTH, "ruddle", smollm_f16) as child:
        assert json.load(child.stdout) == json.loads(theirs)
