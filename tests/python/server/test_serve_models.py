"""Several models in one server: their names and flags, and which of them are in memory."""

import os
import random
import select
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import openai
import pytest
from ollama_store import LIBRARY, Store
from random_llama import TEMPLATE, write_random_llama
from serving import Server, read_answer, wait_until

ROUTE = "/v1/completions"
SHORT = {"prompt": "hello", "max_tokens": 12, "temperature": 0}
ENDLESS = {"prompt": "a", "temperature": 0}
CPU = ["--device", "cpu", "-t", 1]
ODD_NAME = 'odd "name" é+1'


def listing(server):
    return {model["id"]: model for model in server.get("/v1/models").json["data"]}


def with_status(server, value):
    return {name for name, model in listing(server).items() if model["status"]["value"] == value}


def loaded(server):
    return with_status(server, "loaded")


def text_of(server, model, **fields):
    return server.post(ROUTE, {**SHORT, "model": model, **fields}).json["choices"][0]["text"]


def tokens_of(server, model):
    return server.metrics().get(f'llamacpp:tokens_predicted_total{{model="{model}"}}', 0)


def wait_for_tokens(server, model):
    before = tokens_of(server, model)
    wait_until(lambda: tokens_of(server, model) > before, f"{model} to generate")


def is_unanswered(connection):
    return not select.select([connection], [], [], 0)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three models that write different texts, of which `a` is the `random_model`."""
    path = tmp_path_factory.mktemp("models")
    (path / "c").mkdir()
    for seed, name in enumerate(["a.gguf", "b.gguf", "c/any-name.gguf"]):
        write_random_llama(path / name, seed)
    (path / "broken.gguf").write_bytes((path / "a.gguf").read_bytes()[:50000])
    for ignored in ["notes.txt", "mmproj-f16.gguf", "c/mmproj-f16.gguf"]:
        (path / ignored).write_text("not a model")
    os.mkfifo(path / "template")
    return path


@pytest.fixture(scope="module")
def shared_server(session_ruddle, folder):
    # Filling a context would take many minutes. `gated` loads once its template has been written.
    presets = folder / "presets.ini"
    presets.write_text(
        f"[gated]\nmodel = {folder / 'b.gguf'}\nchat-template-file = {folder / 'template'}\n"
        "[*]\ndevice = reference\nc = 65536\nub = 32\n"
    )
    with Server(
        session_ruddle, "--models-dir", folder, "--models-preset", presets, "--models-max", 2
    ) as server:
        assert loaded(server) == set()
        yield server


@pytest.fixture
def server(shared_server):
    """With no model loaded, and an empty log."""
    for name in loaded(shared_server):
        shared_server.post("/models/unload", {"model": name})
    wait_until(lambda: not loaded(shared_server), "the models to go")
    shared_server.get("/v1/models/end-of-log")
    wait_until(lambda: "end-of-log" in shared_server.log, "the log")
    shared_server.log = ""
    return shared_server


def test_listing_loads_nothing(server):
    client = server.client()
    assert {model.id for model in client.models.list()} == {"a", "b", "c", "broken", "gated"}
    model = client.models.retrieve("c")
    assert (model.id, model.kind, model.meta["n_ctx_train"]) == ("c", "chat", 4096)
    assert server.get("/metrics?model=a").text.endswith("ruddle:model_loaded 0\n")
    assert server.get("/props?model=a&autoload=false").status == 400
    assert server.get("/health").status == 200
    assert loaded(server) == set()


def test_each_route_takes_its_model_by_name(server, random_server):
    assert text_of(server, "a") == text_of(random_server, "any") != text_of(server, "b")
    assert server.post("/completion", {**SHORT, "model": "b"}).json["content"] == text_of(server, "b")
    chat = {"model": "B:latest", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert server.post("/v1/chat/completions", chat).json["model"] == "b"
    assert server.get("/props?model=b").json["model_path"].endswith("b.gguf")
    assert "\nllamacpp:tokens_predicted_total 12\n" in server.get("/metrics?model=a").text
    assert server.get("/metrics").text.count("# TYPE llamacpp:tokens_predicted_total") == 1

    posts = [ROUTE, "/completion", "/tokenize", "/detokenize", "/apply-template", "/v1/chat/completions"]
    answers = [server.post(path, {"model": "z"}, 404) for path in [*posts, "/models/load", "/models/unload"]]
    answers += [server.get(path) for path in ["/props?model=z", "/metrics?model=z", "/v1/models/z"]]
    for answer in answers:
        assert (answer.status, answer.json["error"]["code"]) == (404, "model_not_found")
        assert "gated, a, b, broken, c" in answer.json["error"]["message"]
    assert "gated, a, b" in server.refusal(ROUTE, SHORT)["message"]


def test_two_resident_models_answer_at_once(server):
    with server.send({**ENDLESS, "model": "a"}) as first, server.send({**ENDLESS, "model": "b"}) as second:
        for model in "abab":
            wait_for_tokens(server, model)
        assert is_unanswered(first) and is_unanswered(second)


def test_the_least_recently_used_model_makes_way(server):
    texts = {model: text_of(server, model) for model in "aba"}
    server.get("/metrics?model=b")
    text_of(server, "c")
    assert loaded(server) == {"a", "c"}
    assert text_of(server, "b") == texts["b"]
    assert loaded(server) == {"c", "b"}


def test_a_busy_model_stays_and_a_request_waits_for_room(server):
    with server.send({**ENDLESS, "model": "a"}) as oldest:
        wait_for_tokens(server, "a")
        text_of(server, "b")
        with server.send({**ENDLESS, "model": "c"}):
            wait_for_tokens(server, "c")
            assert loaded(server) == {"a", "c"}
            with server.send({**SHORT, "model": "b"}):
                wait_until(lambda: with_status(server, "loading") == {"b"}, "the request to wait")
            wait_until(lambda: not with_status(server, "loading"), "the request to be given up")
            text_of(server, "a")

            with server.send({**SHORT, "model": "b"}) as waiting:
                wait_until(lambda: with_status(server, "loading") == {"b"}, "the request to wait")
                server.post("/models/unload", {"model": "a"})
                wait_for_tokens(server, "a")
                assert is_unanswered(waiting) and is_unanswered(oldest)
                oldest.close()
                assert read_answer(waiting).json["model"] == "b"
            assert loaded(server) == {"b", "c"}


def test_a_load_holds_up_only_its_own_requests_and_happens_once(server, folder):
    expected = text_of(server, "b")
    body = {**SHORT, "model": "gated"}
    with server.send(body) as first, server.send(body) as second:
        with open(folder / "template", "w") as template:
            assert with_status(server, "loading") == {"gated"}
            assert server.get("/health").status == 200
            assert text_of(server, "b") == expected
            template.write(TEMPLATE)
        assert [read_answer(one).json["choices"][0]["text"] for one in (first, second)] == [expected] * 2
    assert server.log.count("loading gated") == 1


def test_a_failed_load_harms_nothing_and_a_mended_file_works(server, folder):
    texts = {model: text_of(server, model) for model in "ab"}
    with pytest.raises(openai.InternalServerError, match=r"broken can't be loaded: .*broken\.gguf"):
        server.client().completions.create(model="broken", stream=True, **SHORT)
    assert listing(server)["broken"]["status"]["failed"]
    assert loaded(server) == {"a", "b"} and server.get("/health").status == 200
    shutil.copy(folder / "a.gguf", folder / "broken.gguf")
    assert text_of(server, "broken") == texts["a"]


def test_files_that_come_and_go_are_noticed(server, folder):
    path = shutil.copy(folder / "b.gguf", folder / f"{ODD_NAME}.gguf")
    assert server.post("/models/load", {"model": ODD_NAME}).json == {"success": True}
    path.unlink()
    assert loaded(server) == {ODD_NAME} and text_of(server, ODD_NAME) == text_of(server, "b")
    assert server.client().models.retrieve(ODD_NAME).id == ODD_NAME
    assert server.get(f"/props?model={quote(ODD_NAME)}").json["model_alias"] == ODD_NAME
    assert 'ruddle:model_loaded{model="odd \\"name\\" é+1"} 1' in server.get("/metrics").text
    server.post("/models/unload", {"model": ODD_NAME})
    assert ODD_NAME not in listing(server)


def test_each_model_has_its_own_flags(ruddle, folder, tmp_path):
    presets = tmp_path / "presets.ini"
    lines = ["version = 1", "[*]", "c = 512 ; for all", "temp = 0.25", "no-mmap = true", "", "# One model"]
    lines += ["[second]", "LLAMA_ARG_CTX_SIZE = 1024", "top-k = 9", "ctk=q8_0", "mmap = on"]
    lines += ["load-on-startup = true", "[misspelled]"]
    lines += ["[vectors]", f"model = {folder / 'c'}", "pooling = last"]
    presets.write_text("\r\n".join(lines), encoding="utf-8-sig")
    models = ["-m", folder / "a.gguf", "-m", folder / "b.gguf", "-a", "first,second"]
    with Server(ruddle, *models, "--models-preset", presets, "--top-k", 7, *CPU) as server:
        assert loaded(server) == {"second"} and "no model is called misspelled" in server.log
        for name, context, keys in [("first", 512, "f16"), ("second", 1024, "q8_0")]:
            settings = server.get(f"/props?model={name}").json["default_generation_settings"]
            params = settings["params"]
            assert (settings["n_ctx"], params["temperature"], params["top_k"]) == (context, 0.25, 7)
            assert listing(server)[name]["memory"]["cache_type_k"] == keys
        assert server.post(ROUTE, {**SHORT, "model": str(folder / "a.gguf")}).json["model"] == "first"
        assert [model["kind"] for model in listing(server).values()] == ["embedding", "chat", "chat"]
        assert server.post("/v1/embeddings", {"model": "vectors", "input": "hi"}).json["model"] == "vectors"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[a]\nc = many", "line 2: c: 'many' is not a whole number"),
        ("[a]\nport = 1", "line 2: port: no flag"),
        ("[a\nc = 1", "line 1: '[a' is neither"),
        ("version = 2", "version 1"),
        ("model = x.gguf", "a section of its own"),
        ("[a]\nnp = 0", "[a]: -np is 0"),
    ],
)
def test_a_mistake_in_the_presets_is_reported_at_the_start(ruddle, folder, tmp_path, text, problem):
    presets = tmp_path / "presets.ini"
    presets.write_text(text)
    assert problem in ruddle.error("serve", "--models-dir", folder, "--models-preset", presets, status=2)


def test_a_wrong_choice_of_models_is_reported_at_the_start(ruddle, folder, tmp_path):
    first = ["serve", "-m", folder / "a.gguf"]
    assert "typo.gguf doesn't exist" in ruddle.error(*first, "-m", tmp_path / "typo.gguf")
    assert "typo" in ruddle.error(*first, "--models-dir", tmp_path / "typo")
    assert "one for each" in ruddle.error(*first, "-m", folder / "b.gguf", "-a", "x", status=2)
    assert "no model" in ruddle.error("serve", "--models-dir", tmp_path, status=2)


def test_by_default_it_offers_what_list_shows_and_idle_models_may_sleep(ruddle, folder, tmp_path):
    store = Store(tmp_path / "ollama")
    store.add(f"{LIBRARY}/tiny/latest", folder / "a.gguf", params={"num_ctx": 768})
    store.add("registry.ollama.ai/someone/tiny/v2", folder / "b.gguf")
    ruddle.env |= {"OLLAMA_MODELS": str(store.folder), "HF_HUB_CACHE": str(tmp_path), "HOME": str(tmp_path)}
    names = [line.split()[0] for line in ruddle("list").stdout.splitlines()[1:]]
    with Server(ruddle, *CPU, "--sleep-idle-seconds", 0) as server:
        assert list(listing(server)) == names and len(names) == 2
        assert server.get("/v1/models/someone/tiny:v2").json["id"] == "ollama:someone/tiny:v2"
        assert server.get("/props?model=tiny").json["default_generation_settings"]["n_ctx"] == 768
        wait_until(lambda: "unloading ollama:tiny:latest" in server.log, "the idle model to go")


def test_a_single_model_stays_loaded(random_server):
    assert random_server.post("/models/load", {"model": "any"}).json == {"success": True}
    assert "single -m" in random_server.refusal("/models/unload", {"model": "any"})["message"]
    assert len(loaded(random_server)) == 1


def test_a_crowd_gets_each_models_own_text_while_models_come_and_go(server):
    texts = {model: text_of(server, model, max_tokens=3) for model in "abc"}

    def visit(seed):
        choose = random.Random(seed)
        for _ in range(12):
            model, roll = choose.choice("abc"), choose.random()
            if roll < 0.15:
                server.send({**ENDLESS, "model": model}).close()
            elif roll < 0.3:
                server.post("/models/unload", {"model": model})
            else:
                assert text_of(server, model, max_tokens=3) == texts[model]
            assert len(loaded(server)) <= 2

    with ThreadPoolExecutor(6) as crowd:
        list(crowd.map(visit, range(6)))
