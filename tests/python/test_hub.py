"""hf:owner/repo, against a hub on loopback."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf_files import read_tensors, rewrite
from mock_hub import REPOSITORY, MockHub, describe
from tiny_models import make_model, save_model

MODEL = f"hf:{REPOSITORY}"
WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def checkpoint(session_ruddle, tmp_path_factory):
    folder = save_model(make_model(), tmp_path_factory.mktemp("checkpoint"))
    session_ruddle("convert", folder, "-o", folder / "direct.gguf")
    return folder


@pytest.fixture
def hub(ruddle, checkpoint, tmp_path):
    files = {path.name: path.read_bytes() for path in sorted(checkpoint.iterdir()) if path.suffix != ".gguf"}
    server = MockHub({**files, "README.md": b"Notes", "pytorch_model.bin": b"Unused"})
    ruddle.env = {name: value for name, value in ruddle.env.items() if not name.startswith("HF_")}
    ruddle.env |= {"HF_ENDPOINT": server.url + "/", "HF_HOME": str(tmp_path / "hf"), "no_proxy": "127.0.0.1"}
    yield server
    server.stop()


def resolve(ruddle, name=MODEL, **options):
    """The GGUF file that the name leads to, and the log."""
    result = ruddle("inspect", name, "--json", **options)
    report = json.loads(result.stdout)
    assert report["runs"]
    return Path(report["files"][0]), result.stderr


def weights_of(path):
    return {name: data.tobytes() for name, (data, _) in read_tensors(path).items()}


def downloaded(hub):
    names = [download.name for download in hub.downloads]
    hub.downloads.clear()
    return names


def test_a_checkpoint_is_downloaded_and_converted_once(ruddle, hub, checkpoint):
    path, log = resolve(ruddle)
    assert weights_of(path) == weights_of(checkpoint / "direct.gguf") and "converting" in log
    assert set(downloaded(hub)) == set(hub.files) - {"README.md", "pytorch_model.bin"}
    hub.files["README.md"] = b"Changed"
    assert resolve(ruddle) == (path, "") and not downloaded(hub)
    assert "to Q8_0" in resolve(ruddle, MODEL + ":q8_0")[1] and not downloaded(hub)


def test_an_update_fetches_only_what_changed(ruddle, hub):
    resolve(ruddle)
    downloaded(hub)
    hub.files["generation_config.json"] = b'{"top_k": 3}'
    assert "converting" in resolve(ruddle)[1] and downloaded(hub) == ["generation_config.json"]
    assert len(list(ruddle.home.rglob(WEIGHTS))) == 1


def test_a_stored_model_works_offline(ruddle, hub):
    assert "HF_HUB_OFFLINE is set" in ruddle.error("inspect", MODEL, env={"HF_HUB_OFFLINE": "1"})
    path, _ = resolve(ruddle)
    assert resolve(ruddle, env={"HF_HUB_OFFLINE": "1"}) == (path, "")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        again, log = resolve(ruddle, env=down)
        assert again == path and "using the stored copy" in log
        assert "check the network" in ruddle.error("inspect", "hf:owner/other", env=down)


def test_hugging_faces_cache_is_reused_and_left_alone(ruddle, hub, tmp_path):
    cache = tmp_path / "hf/hub/models--owner--repo"
    for folder in ("blobs", "refs", "snapshots/abc"):
        (cache / folder).mkdir(parents=True)
    (cache / "refs/main").write_text("abc")
    for name, data in hub.files.items():
        entry = describe(name, data)
        blob = cache / "blobs" / entry.get("lfs", entry)["oid"]
        blob.write_bytes(data)
        (cache / "snapshots/abc" / name).symlink_to(blob)
    resolve(ruddle, env={"HF_HUB_OFFLINE": "1"})
    (cache / "snapshots/abc/config.json").write_bytes(hub.files["config.json"].upper())
    before = {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}
    resolve(ruddle)
    assert downloaded(hub) == ["config.json"]
    assert before == {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}


def test_gguf_shards_are_chosen_by_type(ruddle, hub, checkpoint, tmp_path):
    rewrite(checkpoint / "direct.gguf", tmp_path / "a b#-F16.gguf", split_max_tensors=12)
    shards = {f"F16/{path.name}": path.read_bytes() for path in sorted(tmp_path.glob("*.gguf"))}
    hub.files = {**shards, "a-Q4_K_M.gguf": (checkpoint / "direct.gguf").read_bytes()}
    resolve(ruddle, MODEL + ":f16")
    assert downloaded(hub) == list(shards) and len(shards) == 2
    assert resolve(ruddle)[0].name == "a-Q4_K_M.gguf"
    assert "no Q6_K file" in ruddle.error("inspect", MODEL + ":Q6_K")
    assert "original model" in ruddle.error("convert", MODEL, "-o", tmp_path / "out")


def test_the_token_goes_to_the_hub_alone(ruddle, hub):
    hub.token, hub.redirect_to = "test-token", MockHub(hub.files)
    try:
        message = ruddle.error("inspect", MODEL)
        assert "401" in message and "set HF_TOKEN" in message
        resolve(ruddle, env={"HF_TOKEN": "test-token\n"})
        assert {download.authorization for download in hub.redirect_to.downloads} == {None}
    finally:
        hub.redirect_to.stop()


def test_dropped_connections_resume(ruddle, hub):
    hub.alter = lambda name, body: body[:600_000]
    resolve(ruddle)
    starts = [download.first_byte for download in hub.downloads if download.name == WEIGHTS]
    assert starts == list(range(0, len(hub.files[WEIGHTS]), 600_000))


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_failed_download_resumes_in_the_next_run(ruddle, hub, honours_ranges):
    hub.alter = lambda name, body: body[: 1000 - hub.downloads[-1].first_byte] if name == WEIGHTS else body
    assert "connection" in ruddle.error("inspect", MODEL)
    assert not list(ruddle.home.rglob(WEIGHTS))
    downloaded(hub)
    hub.alter, hub.honours_ranges = lambda name, body: body, honours_ranges
    resolve(ruddle)
    assert (hub.downloads[0].name, hub.downloads[0].first_byte) == (WEIGHTS, 1000)


@pytest.mark.parametrize("damaged", [WEIGHTS, "tokenizer.json"])
def test_a_corrupt_download_is_discarded(ruddle, hub, damaged):
    hub.alter = lambda name, body: body[::-1] if name == damaged else body
    assert f"{damaged} arrived with the wrong checksum" in ruddle.error("inspect", MODEL)
    assert not list(ruddle.home.rglob(damaged + "*"))
    hub.alter = lambda name, body: body
    resolve(ruddle)


def test_a_file_name_cannot_leave_the_store(ruddle, hub, tmp_path):
    for name in ("a/../../outside.gguf", str(tmp_path / "outside.gguf"), "a\\..\\outside.gguf"):
        hub.files = {name: b"GGUF"}
        assert "leads outside" in ruddle.error("inspect", MODEL)
    assert not downloaded(hub) and not list(ruddle.home.iterdir())


def test_an_unsupported_model_is_refused_before_its_weights_download(ruddle, hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    assert '"bert" is not supported' in ruddle.error("inspect", MODEL)
    assert downloaded(hub) == ["config.json"]
    assert "404 for owner/absent" in ruddle.error("inspect", "hf:owner/absent")


def test_processes_that_start_together_share_one_download(ruddle, hub):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: resolve(ruddle), range(3)))
    assert downloaded(hub).count(WEIGHTS) == 1
    assert sum("converting" in log for _, log in results) == 1
