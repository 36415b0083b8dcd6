"""hf:owner/repo, `pull`, `list` and `rm`, against a hub on loopback."""

import json
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf_files import read_tensors, rewrite
from mock_hub import REPOSITORY, MockHub, describe
from serving import wait_until
from tiny_models import make_model, save_model
from trained_models import SMALL_CHAT_MODEL

MODEL = f"hf:{REPOSITORY}"
WEIGHTS = "model.safetensors"
OFFLINE = {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def checkpoint(session_ruddle, tmp_path_factory):
    folder = save_model(make_model(), tmp_path_factory.mktemp("checkpoint"))
    session_ruddle("convert", folder, "-o", folder / "direct.gguf")
    return folder


@pytest.fixture
def hub(ruddle, checkpoint, tmp_path):
    files = {path.name: path.read_bytes() for path in sorted(checkpoint.iterdir()) if path.suffix != ".gguf"}
    server = MockHub({**files, "README.md": b"Notes", "pytorch_model.bin": b"Unused"})
    server.serve_to(ruddle, tmp_path / "hf")
    ruddle.env["HF_ENDPOINT"] += "/"
    ruddle.env["OLLAMA_MODELS"] = str(tmp_path / "ollama")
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


def listed(ruddle):
    """Each model's source and size, and the warnings."""
    result = ruddle("list", "--json")
    return {row["name"]: (row["source"], row["size"]) for row in json.loads(result.stdout)}, result.stderr


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def add_to_cache(tmp_path, repository, files, commit="abc"):
    """Lays the files out as huggingface_hub does, and makes their commit the main branch."""
    cache = tmp_path / "hf/hub" / f"models--{repository.replace('/', '--')}"
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    (cache / "refs/main").write_text(commit)
    for name, data in files.items():
        entry = describe(name, data)
        blob = cache / "blobs" / entry.get("lfs", entry)["oid"]
        blob.write_bytes(data)
        (cache / "snapshots" / commit / name).symlink_to(blob)
    return cache


def test_a_checkpoint_is_downloaded_and_converted_once(ruddle, hub, checkpoint):
    path, log = resolve(ruddle)
    assert weights_of(path) == weights_of(checkpoint / "direct.gguf") and "converting" in log
    assert set(downloaded(hub)) == set(hub.files) - {"README.md", "pytorch_model.bin"}
    hub.files["README.md"] = b"Changed"
    assert resolve(ruddle) == (path, "") and not downloaded(hub)
    assert "Q8_0 gives" in resolve(ruddle, MODEL + ":q8_0")[1] and not downloaded(hub)


def test_an_update_fetches_only_what_changed(ruddle, hub):
    resolve(ruddle)
    downloaded(hub)
    hub.files["generation_config.json"] = b'{"top_k": 3}'
    assert "converting" in resolve(ruddle)[1] and downloaded(hub) == ["generation_config.json"]
    assert len(list(ruddle.home.rglob(WEIGHTS))) == 1


def test_a_stored_model_works_offline(ruddle, hub):
    assert "HF_HUB_OFFLINE is set" in ruddle.error("inspect", MODEL, env=OFFLINE)
    path, _ = resolve(ruddle)
    assert resolve(ruddle, env=OFFLINE) == (path, "")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        again, log = resolve(ruddle, env=down)
        assert again == path and "using the stored copy" in log
        assert "check the network" in ruddle.error("inspect", "hf:owner/other", env=down)


def test_hugging_faces_cache_is_reused_and_left_alone(ruddle, hub, tmp_path):
    cache = add_to_cache(tmp_path, REPOSITORY, hub.files)
    resolve(ruddle, env=OFFLINE)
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
    hub.files["config.json"] = b'{"model_type": "t5"}'
    assert '"t5" is not supported' in ruddle.error("inspect", MODEL)
    assert downloaded(hub) == ["config.json"]
    assert "404 for owner/absent" in ruddle.error("inspect", "hf:owner/absent")


def test_processes_that_start_together_share_one_download(ruddle, hub):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: resolve(ruddle), range(3)))
    assert downloaded(hub).count(WEIGHTS) == 1
    assert sum("converting" in log for _, log in results) == 1


def stall_once(hub, stalled, after):
    def is_first_try(name):
        return name == stalled and [download.name for download in hub.downloads].count(name) == 1

    hub.downloads.clear()
    hub.alter = lambda name, body: body[:after] if is_first_try(name) else body
    hub.stalls = is_first_try


def test_a_stalled_connection_is_given_up_and_resumed(ruddle, hub, random_model):
    hub.files = {"a.gguf": random_model.read_bytes()}
    stall_once(hub, "a.gguf", after=1)
    path, _ = resolve(ruddle, env={"HF_HUB_DOWNLOAD_TIMEOUT": "1"})
    assert [download.first_byte for download in hub.downloads] == [0, 1]
    assert path.read_bytes() == hub.files["a.gguf"]


@pytest.mark.parametrize("mishap", ["kill", "full disk"])
def test_a_broken_off_update_keeps_the_old_model_and_resumes(ruddle, hub, random_model, mishap):
    old, room = random_model.read_bytes(), 100_000
    hub.files = {"a.gguf": old}
    path, _ = resolve(ruddle)
    hub.files = {"a.gguf": old[:-4] + b"\0\0\1\0"}
    command = [ruddle.binary, "pull", MODEL]
    if mishap == "kill":
        stall_once(hub, "a.gguf", after=room)
        with subprocess.Popen(command, env=ruddle.env) as process:
            try:
                partial = wait_until(lambda: next(ruddle.home.rglob("*.partial"), None), "the download")
                wait_until(lambda: partial.stat().st_size == room, "the first bytes")
            finally:
                process.kill()
    else:
        assert "free some space" in fail_on_full_disk(ruddle, room, "pull", MODEL)
    assert list(ruddle.home.rglob("a.gguf")) == [path] and path.read_bytes() == old
    assert resolve(ruddle, env=OFFLINE)[0] == path
    models, warnings = listed(ruddle)
    assert MODEL in models and f"finish it with `ruddle pull {MODEL}`" in warnings

    new_path, _ = resolve(ruddle)
    assert hub.downloads[-1].first_byte == room and new_path.read_bytes() == hub.files["a.gguf"]
    assert list(ruddle.home.rglob("a.gguf*")) == [new_path] and listed(ruddle)[1] == ""


def fail_on_full_disk(ruddle, room, *args):
    """The log of a command whose files can't grow past `room` bytes."""
    result = subprocess.run(
        [ruddle.binary, *args],
        env=ruddle.env,
        capture_output=True,
        text=True,
        restore_signals=False,  # Python ignores SIGXFSZ, so that a write fails as on a full disk.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_conversion_on_a_full_disk_leaves_no_file(ruddle, hub):
    resolve(ruddle)
    before = contents(ruddle.home)
    assert "free some space" in fail_on_full_disk(ruddle, 100_000, "pull", MODEL + ":F32")
    after = contents(ruddle.home)
    assert before.items() <= after.items() and [path.name for path in after.keys() - before] == ["F32.json"]


def test_rm_keeps_what_another_name_needs(ruddle, hub, random_model):
    data = random_model.read_bytes()
    hub.files = {"a-Q4_K_M.gguf": data, "a-Q8_0.gguf": data}
    names = [ruddle("pull", MODEL + quant).stdout.strip() for quant in ("", ":q4_k_m", ":Q8_0")]
    assert names == [MODEL, MODEL + ":Q4_K_M", MODEL + ":Q8_0"]
    assert listed(ruddle) == (dict.fromkeys(names, ("ruddle", len(data))), "")
    table = [line.split() for line in ruddle("list").stdout.splitlines()]
    assert (
        table[0] == ["NAME", "SIZE", "SOURCE"]
        and [MODEL, f"{len(data) / 2**20:.1f}", "MiB", "ruddle"] in table
    )

    assert f"{MODEL}:Q6_K is not in the store" in ruddle.error("rm", MODEL, MODEL + ":Q6_K")
    assert len(listed(ruddle)[0]) == 3
    ruddle("rm", MODEL, MODEL + ":q8_0")
    assert list(ruddle.home.rglob("*.gguf")) == [resolve(ruddle, names[1], env=OFFLINE)[0]]
    assert "free some space" in fail_on_full_disk(ruddle, 100_000, "pull", names[2])
    ruddle("rm", names[2])
    assert not list(ruddle.home.rglob("*.partial")) and listed(ruddle) == (
        {names[1]: ("ruddle", len(data))},
        "",
    )
    ruddle("rm", names[1])
    assert not contents(ruddle.home)


def test_pull_takes_only_names_on_the_hub(ruddle, hub):
    assert "write hf:owner/repo" in ruddle.error("pull", REPOSITORY, status=2)
    assert "`ollama pull mistral`" in ruddle.error("pull", "ollama:mistral", status=2)
    hub.files = {"a.gguf": b"Only a text, though its checksum is right."}
    assert "a.gguf" in ruddle.error("pull", MODEL)


def test_rm_removes_a_conversion_but_never_its_source(ruddle, hub, checkpoint):
    before = contents(checkpoint)
    path, _ = resolve(ruddle, checkpoint)
    assert listed(ruddle)[0] == {str(path): ("ruddle", path.stat().st_size)}
    for outside in (checkpoint, checkpoint / "direct.gguf"):
        assert "not in the store" in ruddle.error("rm", outside)
    ruddle("rm", path)
    assert not contents(ruddle.home) and contents(checkpoint) == before


@pytest.mark.parametrize("moved", ["repository", "conversions", "files"])
def test_rm_follows_no_link(ruddle, hub, tmp_path, moved):
    conversions = resolve(ruddle)[0].parent
    files = next(ruddle.home.rglob(WEIGHTS)).parent
    folder = {"repository": files.parent, "conversions": conversions, "files": files}[moved]
    elsewhere = folder.rename(tmp_path / "elsewhere")
    folder.symlink_to(elsewhere)
    before = contents(elsewhere)
    if moved == "files":
        ruddle("rm", MODEL)
        assert not folder.is_symlink()
    else:
        assert f"{folder} is a link" in ruddle.error("rm", MODEL)
    assert contents(elsewhere) == before != {}


def test_hugging_faces_cache_is_listed_and_runs_in_place(ruddle, hub, random_model, tmp_path):
    data = random_model.read_bytes()
    add_to_cache(tmp_path, REPOSITORY, hub.files)
    add_to_cache(tmp_path, "a/ggufs", {"x.Q8_0.gguf": data}, commit="older")
    files = dict.fromkeys(["x-Q4_0.gguf", "y-Q4_0.gguf", "x-UD-Q4_K_XL.gguf", "mmproj-F16.gguf"], data)
    cache = add_to_cache(tmp_path, "a/ggufs", {**files, "x-F16-00001-of-00002.gguf": data})
    (cache / "snapshots/abc/x-Q6_K.gguf").symlink_to(cache / "blobs/gone")
    add_to_cache(tmp_path, "a/t5", {"config.json": b'{"model_type": "t5"}', WEIGHTS: b""})
    add_to_cache(tmp_path, "a/half", {name: hub.files[name] for name in ("config.json", WEIGHTS)})
    before = contents(tmp_path / "hf")

    models, warnings = listed(ruddle)
    assert models.pop(MODEL)[0] == "huggingface"
    quants = {"Q8_0": "x.Q8_0", "X-Q4_0": "x-Q4_0", "Y-Q4_0": "y-Q4_0", "UD-Q4_K_XL": "x-UD-Q4_K_XL"}
    assert models == {f"hf:a/ggufs:{quant}": ("huggingface", len(data)) for quant in quants}
    for problem in ("x-F16-00001-of-00002.gguf lacks", "x-Q6_K.gguf is missing", "tokenizer.json is missing"):
        assert problem in warnings
    assert len(warnings.splitlines()) == 3
    for quant, stem in quants.items():
        path, _ = resolve(ruddle, f"hf:a/ggufs:{quant}", env=OFFLINE)
        assert path.is_relative_to(cache) and path.stem == stem
    assert "hf cache rm model/a/ggufs" in ruddle.error("rm", "hf:a/ggufs:Q8_0")
    assert not contents(ruddle.home)

    ruddle("pull", MODEL)
    assert not downloaded(hub) and "cache stays" in ruddle("rm", MODEL).stderr
    assert contents(tmp_path / "hf") == before and not contents(ruddle.home)


def test_a_stored_file_that_left_the_hub_still_runs(ruddle, hub, random_model):
    hub.files = {"a-Q8_0.gguf": random_model.read_bytes()}
    path, _ = resolve(ruddle, MODEL + ":Q8_0")
    hub.files = {"a-Q4_0.gguf": b"GGUF"}
    again, log = resolve(ruddle, MODEL + ":Q8_0")
    assert again == path and "using the stored copy" in log and "no Q8_0 file" in log


def test_pull_list_and_rm_with_the_real_hub(ruddle, smollm_folder, tmp_path):
    """Only the small files are downloaded, as the weights are lent to an otherwise empty cache."""
    name, weights = f"hf:{SMALL_CHAT_MODEL}", (smollm_folder / WEIGHTS).resolve()
    blobs = tmp_path / f"models--{SMALL_CHAT_MODEL.replace('/', '--')}" / "blobs"
    blobs.mkdir(parents=True)
    (blobs / weights.name).symlink_to(weights)
    ruddle.env |= {"HF_HUB_CACHE": str(tmp_path), "OLLAMA_MODELS": str(tmp_path)}
    pulled = ruddle("pull", name, status=None)
    if any(words in pulled.stderr for words in ("check the network", "HF_HUB_OFFLINE", "try again later")):
        pytest.skip(pulled.stderr)
    assert pulled.stdout == name + "\n" and "downloading tokenizer.json" in pulled.stderr, pulled.stderr
    assert (
        next(ruddle.home.rglob("tokenizer.json")).read_bytes()
        == (smollm_folder / "tokenizer.json").read_bytes()
    )
    assert list(listed(ruddle)[0]) == [name]
    answer = ruddle(
        "run", name, "--device", "cpu", "--raw", "-p", "One, two, three,", "-n", 1, "--temp", 0, env=OFFLINE
    )
    assert answer.stdout.strip() == "four"
    ruddle("rm", name)
    assert listed(ruddle) == ({}, "") and not contents(ruddle.home) and weights.exists()
