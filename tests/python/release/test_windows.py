"""ruddle.exe under Wine, beside the Linux program."""

import json
import os
import shutil
import signal
import ssl
import subprocess
import threading

import gguf
import pytest
from gguf_files import read_tensors, rewrite
from mock_hub import REPOSITORY, MockHub
from ollama_store import LIBRARY, Store
from outside_tools import reported_divergence
from serving import Server

GREEDY = ["--device", "cpu", "-t", 1, "--temp", 0, "-n", 12]
TEXT = "Radeon cards run language models. Модели, モデル and modèles all fit. " * 20


def test_a_trained_model_gives_linuxs_results(ruddle, exe, smollm_f16, tmp_path):
    question = [
        "run",
        smollm_f16,
        "--device",
        "cpu",
        "--temp",
        0,
        "-n",
        24,
        "-p",
        "What is the capital of France?",
    ]
    answer = exe(*question).stdout
    assert "Paris" in answer and answer == ruddle(*question).stdout

    (text := tmp_path / "text.txt").write_text(TEXT)
    scoring = ["perplexity", "-m", smollm_f16, "--device", "cpu", "--kl-divergence-base", tmp_path / "base"]
    ruddle(*scoring, "-f", text, "-c", 128, "--chunks", 1)
    assert reported_divergence(exe(*scoring, "--kl-divergence").stdout) < 1e-4


def test_it_streams_a_chat_and_ends_on_ctrl_c(exe, random_server, random_model):
    request = {
        "model": "any",
        "messages": [{"role": "user", "content": "Привет"}],
        "temperature": 0,
        "max_tokens": 20,
    }
    expected = random_server.client().chat.completions.create(**request).choices[0].message.content
    with Server(exe, "-m", random_model, "--device", "cpu", "-t", 1) as server:
        chunks = server.client().chat.completions.create(**request, stream=True)
        pieces = [chunk.choices[0].delta.content or "" for chunk in chunks]
        assert len(pieces) > 1 and "".join(pieces) == expected
        assert "--port" in exe.error("serve", "-m", random_model, "--port", server.port)
        server.process.send_signal(signal.SIGINT)  # Wine makes it a console's Ctrl-C.
        assert server.wait() == 0, server.log


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(exe, random_model):
    command = [exe.binary, "run", random_model, "--device", "cpu", "-t", "1", "--temp", "0", "-c", "100000"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=exe.env, bufsize=0, **pipes) as chat:
        chat.stdin.write(b"Hello\r\n")
        chat.stdout.read(1)
        chat.send_signal(signal.SIGINT)
        answer, log = chat.communicate(b"/exit\r\n", timeout=120)
    assert chat.returncode == 0 and len(answer) < 90000, log


@pytest.mark.parametrize("mix", ["q8_0", "q4_k_m", "iq4_xs"])
def test_it_quantizes_to_linuxs_bytes(ruddle, exe, random_model, tmp_path, mix):
    ruddle("quantize", random_model, tmp_path / "linux.gguf", mix)
    (tmp_path / "windows.gguf").write_text("an older result")
    exe("quantize", random_model, tmp_path / "windows.gguf", mix)
    assert (tmp_path / "windows.gguf").read_bytes() == (tmp_path / "linux.gguf").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_it_reads_ollamas_store_in_the_users_profile(ruddle, exe, wine, random_model):
    (profile,) = (folder for folder in (wine.drive / "users").iterdir() if folder.name != "Public")
    exe.env.pop("OLLAMA_MODELS", None)
    store = Store(profile / ".ollama/models")
    store.add(f"{LIBRARY}/tiny/latest", random_model, system="Be brief.")
    before = store.state()
    assert "ollama:tiny:latest" in [row["name"] for row in json.loads(exe("list", "--json").stdout)]
    expected = ruddle("run", random_model, *GREEDY, "-sys", "Be brief.", "-p", "Hi").stdout
    assert exe("run", "ollama:tiny", *GREEDY, "-p", "Hi").stdout == expected
    assert store.state() == before


def test_tensors_beyond_4_gib_are_read(ruddle, exe, tmp_path):
    """They move behind one that conversion skips, and that takes no disk space."""
    tiny_models = pytest.importorskip("tiny_models")
    folder = tiny_models.save_model(tiny_models.make_model(), tmp_path / "source")
    ruddle("convert", folder, "-o", tmp_path / "small.gguf")
    hole, data = 5 << 30, (weights := folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    table = {name: entry for name, entry in json.loads(data[8:start]).items() if "shape" in entry}
    for entry in table.values():
        entry["data_offsets"] = [offset + hole for offset in entry["data_offsets"]]
    table["model.rotary_emb.inv_freq"] = {"dtype": "F32", "shape": [hole // 4], "data_offsets": [0, hole]}
    with weights.open("wb") as file:
        file.write(len(header := json.dumps(table).encode()).to_bytes(8, "little") + header)
        file.seek(hole, os.SEEK_CUR)
        file.write(data[start:])
    exe("convert", folder, "-o", tmp_path / "large.gguf")
    assert (tmp_path / "large.gguf").read_bytes() == (tmp_path / "small.gguf").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_notepad_and_powershell_read_like_clean_ones(
    ruddle, exe, random_model, tmp_path, encoding
):
    files = {
        "-f": "Grüße\nund 模型\n",
        "-sysf": "Be\nbrief.\n",
        "--chat-template-file": "{% for m in messages %}\n{{ m.role }}é\n{{ m.content }}\n{% endfor %}\n",
        "--rules": '- match:\n    name: "^model"\n  replace:\n'
        "    class: default\n    kwargs:\n      generate_device: cpu\n",
    }

    def answer(program, save):
        flags = []
        for flag, text in files.items():
            (path := tmp_path / flag.strip("-")).write_bytes(save(text))
            flags += [flag, path]
        return program("run", random_model, *GREEDY, *flags).stdout

    clean = answer(ruddle, str.encode)
    assert answer(exe, lambda text: text.replace("\n", "\r\n").encode(encoding)) == clean


def test_every_command_works_under_a_unicode_path(ruddle, exe, wine, windows_build, tmp_path):
    tiny_models = pytest.importorskip("tiny_models")
    folder = wine.drive / "模型 тест é"
    tiny_models.save_model(tiny_models.make_model(), folder / "источник")
    (folder / "临时").mkdir()
    exe.binary = wine.launcher(folder / shutil.copy(windows_build / "ruddle.exe", folder), tmp_path)

    def at(name):
        return wine.path(folder / name)

    exe.env |= {"RUDDLE_HOME": at("дом"), "WINETEMP": at("临时"), "WINETMP": at("临时")}
    (folder / "шаблон.jinja").write_text("{{ messages[-1].content }} →")
    (folder / "文.txt").write_text(TEXT)
    exe("convert", at("источник"), "-o", at("模型.gguf"), "--split-max-size", "400K", "--verify")
    shards = sorted(folder.glob("模型-*.gguf"))
    model = ["-m", wine.path(shards[0]), "--device", "cpu", "-t", 1]
    assert len(shards) > 1 and json.loads(exe("inspect", model[1], "--json").stdout)["files"][0] == model[1]

    chat = [*GREEDY, "-p", "Привет, 世界", "--chat-template-file"]
    expected = ruddle("run", shards[0], *chat, folder / "шаблон.jinja").stdout
    assert exe("run", model[1], *chat, at("шаблон.jinja")).stdout == expected
    assert exe("run", at("источник"), *chat, at("шаблон.jinja")).stdout == expected
    assert (
        exe("tokenize", *model[:2], "-p", "é世").stdout == ruddle("tokenize", shards[0], "-p", "é世").stdout
    )

    exe("imatrix", *model, "-f", at("文.txt"), "-c", 64, "-o", at("важность.gguf"))
    exe("quantize", "--imatrix", at("важность.gguf"), model[1], at("出力.gguf"), "q4_0")
    assert gguf.GGMLQuantizationType.Q4_0 in [kind for _, kind in read_tensors(folder / "出力.gguf").values()]
    exe("perplexity", *model, "-f", at("文.txt"), "-c", 64)
    exe("bench", *model, "-p", 8, "-n", 2, "-r", 1)
    exe("plan", *model)
    exe("doctor")
    with Server(exe, *model, "--cache-dir", at("кэш")) as server:
        server.post("/v1/completions", {"prompt": TEXT[:80], "max_tokens": 1})
        server.process.send_signal(signal.SIGINT)
        assert server.wait() == 0 and list((folder / "кэш").glob("*.page"))
    (name,) = (row["name"] for row in json.loads(exe("list", "--json").stdout) if row["source"] == "ruddle")
    assert name.startswith(at("дом/converted/источник"))
    exe("rm", name)
    assert not list((folder / "дом").rglob("*.gguf"))
    assert at("нет.gguf") in exe.error("run", at("нет.gguf"))


@pytest.fixture
def hub(exe, wine, random_model, tmp_path):
    server = MockHub({"tiny-Q8_0.gguf": rewrite(random_model, tmp_path / "tiny.gguf").read_bytes()})
    server.serve_to(exe, wine.path(tmp_path / "hf"))
    yield server
    server.stop()


def test_a_download_resumes_and_keeps_the_token_from_a_redirects_host(exe, hub):
    hub.token, hub.redirect_to = "secret", (mirror := MockHub(hub.files))
    mirror.alter = lambda name, body: body[: len(body) // 2] if len(mirror.downloads) == 1 else body
    try:
        assert "HF_TOKEN" in exe.error("pull", f"hf:{REPOSITORY}", env={"HF_TOKEN": "wrong"})
        exe("pull", f"hf:{REPOSITORY}", env={"HF_TOKEN": "secret"})
    finally:
        mirror.stop()
    (data,) = hub.files.values()
    assert [(download.first_byte, download.authorization) for download in mirror.downloads] == [
        (0, None),
        (len(data) // 2, None),
    ]
    assert [path.read_bytes() for path in exe.home.rglob("*.gguf")] == [data]


def test_planning_from_the_hub_downloads_no_weights(exe, hub):
    assert "cpu" in exe("plan", f"hf:{REPOSITORY}", "--device", "cpu").stdout
    assert hub.sent_bytes < sum(map(len, hub.files.values())) / 2


def test_a_certificate_that_the_system_doesnt_trust_is_refused(exe, hub, tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl isn't installed")
    key = tmp_path / "key.pem"
    making = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*making.split(), "-keyout", key, "-out", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    accept, greeted = hub.get_request, threading.Event()

    def accept_securely():
        connection, address = accept()
        greeted.set()
        return context.wrap_socket(connection, server_side=True), address

    hub.get_request = accept_securely
    exe.error("pull", f"hf:{REPOSITORY}", env={"HF_ENDPOINT": hub.url.replace("http:", "https:")})
    assert greeted.is_set() and hub.sent_bytes == 0
