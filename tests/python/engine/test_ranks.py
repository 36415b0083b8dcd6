"""One model over the ranks of a real mpirun, against the same model in one process."""

import mmap
import os
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from random_llama import write_random_llama
from ranks import Job, needs_mpirun, refusal
from serving import Server, read_answer, wait_until

pytestmark = needs_mpirun
PROMPT = "A prompt that is long enough to fill several pages of the cache. " * 3
TWO = [[], []]
LONG = {"prompt": "a", "max_tokens": 4000, "temperature": 0, "ignore_eos": True}
REQUESTS = {
    "greedy": {"temperature": 0},
    "seeded": {"seed": 3, "top_k": 9, "repeat_penalty": 1.3, "logit_bias": {"110": 2}},
    "grammar": {"seed": 4, "grammar": 'root ::= [a-f]{3} " " [x-z]+'},
}


def complete(server, prompt=PROMPT, **fields):
    """The tokens with their log-probabilities and alternatives, and how much of the prompt was reused."""
    body = {"prompt": prompt, "n_predict": 12, "n_probs": 4, "temperature": 0.9, **fields}
    answer = server.post("/completion", body).json
    assert len(answer["completion_probabilities"]) > 3
    return answer["completion_probabilities"], answer["timings"]["cache_n"]


def matrices_of(path, layer, mode="r"):
    tensors = gguf.GGUFReader(path, mode).tensors
    return [tensor for tensor in tensors if tensor.name.startswith(f"blk.{layer}.") and tensor.data.ndim == 2]


@pytest.fixture(scope="module")
def copies(random_model, tmp_path_factory):
    """One for each rank, where the other's layer would make every result NaN."""
    paths = [Path(shutil.copy(random_model, tmp_path_factory.mktemp("copy"))) for _ in range(2)]
    for rank, path in enumerate(paths):
        for matrix in matrices_of(path, 1 - rank, "r+"):
            matrix.data[:8] = np.nan
            matrix.data.flush()
    return paths


@pytest.fixture(scope="module")
def job(session_ruddle, copies):
    with Job(session_ruddle, [["-m", path] for path in copies]) as running:
        yield running


@pytest.mark.parametrize("name", REQUESTS)
def test_two_ranks_give_one_processs_results(job, random_server, name):
    fields = {"cache_prompt": False, **REQUESTS[name]}
    assert complete(job, **fields) == complete(random_server, **fields)


def test_requests_are_batched_and_their_prefix_is_reused(job, random_server):
    prompts = [f"{PROMPT}shared, then {'xyz'[index] * 5}" for index in range(3)]
    complete(job, temperature=0)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda prompt: complete(job, prompt, temperature=0), prompts))
    for prompt, (tokens, reused) in zip(prompts, answers, strict=True):
        expected = complete(random_server, prompt, temperature=0)[0]
        assert reused >= len(PROMPT) - 32
        assert [token["id"] for token in tokens] == [token["id"] for token in expected]
        assert [token["logprob"] for token in tokens] == pytest.approx(
            [token["logprob"] for token in expected], abs=1e-3
        )


def resident_share(pid, path, layer):
    """Of the layer's pages in that process's mapping of the file, by the kernel's page tables."""
    line = next(line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if str(path) in line)
    start, present = int(line.split("-")[0], 16), []
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as table:
        for matrix in matrices_of(path, layer):
            table.seek((start + matrix.data_offset) // mmap.PAGESIZE * 8)
            present += list(np.frombuffer(table.read(matrix.n_bytes // mmap.PAGESIZE * 8), np.uint64) >> 63)
    return np.mean(present)


def test_each_rank_holds_only_its_own_layer(job, copies):
    complete(job)
    for rank, (pid, path) in enumerate(zip(job.pids, copies, strict=True)):
        assert resident_share(pid, path, rank) == 1
        # The kernel maps 64 KiB around each page that is read, which reaches into the neighbours.
        assert resident_share(pid, path, 1 - rank) < 0.4


def test_idle_ranks_sleep(job):
    def seconds_on_a_core(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = list(map(seconds_on_a_core, job.pids))
    time.sleep(1)
    assert all(seconds_on_a_core(pid) - used < 0.15 for pid, used in zip(job.pids, before, strict=True))


def test_a_compressed_cache_is_saved_and_restored_and_a_draft_model_guesses(ruddle, random_model, tmp_path):
    flags = ["-m", random_model, "-ct", "turbo4", "--draft-fixed"]
    # Rank 1 has no layer, so the steps pass it by, and only rank 0 has the draft model's file.
    each = [["-md", random_model], ["-md", tmp_path / "absent.gguf"], ["-md", tmp_path / "absent.gguf"]]
    for restarted in (False, True):
        own = ["--device", "cpu", "-t", 1, "-md", random_model, "--cache-dir", tmp_path / "alone"]
        with Server(ruddle, *flags, *own) as alone:
            expected = complete(alone, temperature=0)
        assert (expected[1] > 0) == restarted
        with Job(ruddle, each, *flags, "-ts", "1,0,1", "--cache-dir", tmp_path / "job") as job:
            assert complete(job, temperature=0) == expected
            assert job.metrics()["llamacpp:spec_decode_num_accepted_tokens_total"] > 0
        assert "cpu@2" in job.log and "cpu@1" not in job.log


def test_a_rank_lends_simulated_cards_that_copy_to_each_other(machine, random_model):
    for target in ("gfx1201", "gfx906"):
        machine.add_card(machine.built(target))
    flags, cards = ["-m", random_model, "-c", 64, "-np", 1], ["--device", "hip:0,hip:1"]
    with Server(machine.ruddle, *flags, *cards, "-t", 1, "-ts", "1,1") as alone:
        expected = complete(alone, "hi", temperature=0, n_predict=4)
    (machine.root / "report.json").unlink()
    with Job(machine.ruddle, [[], cards], *flags, "-ts", "0,1,1") as job:
        assert complete(job, "hi", temperature=0, n_predict=4) == expected
    first, second = (card["calls"].get("hipMemcpyPeerAsync", 0) for card in machine.report()["devices"])
    assert second > first > 0  # Both copy at load, as a check.


@pytest.mark.parametrize(
    ("rank", "how", "reason"),
    [
        (1, signal.SIGKILL, "signal 9"),
        (1, signal.SIGTERM, "was told to stop"),
        (1, signal.SIGSTOP, "error: rank 1 on"),
        (0, signal.SIGSTOP, "error: rank 0 on"),
    ],
    ids=["killed", "terminated", "stopped", "first stopped"],
)
def test_a_lost_rank_ends_the_job_with_an_error(ruddle, random_model, rank, how, reason):
    flags = ["-m", random_model, "-np", 1, "--rank-timeout", 3 if how == signal.SIGSTOP else 60]
    with Job(ruddle, TWO, *flags) as job, job.send({**LONG, "n": 8}) as connection:
        wait_until(lambda: job.metrics()["llamacpp:requests_processing"], "the request to start")
        os.kill(job.pids[rank], how)
        assert job.wait() != 0
        assert reason in job.log
        try:
            assert read_answer(connection).status >= 500
        except ConnectionError:
            assert (rank, how) != (1, signal.SIGSTOP), "there was time for an answer"


def test_sigterm_to_all_ranks_lets_an_open_request_finish(ruddle, random_model):
    body = {**LONG, "max_tokens": 2000, "stream": True, "stream_options": {"include_usage": True}}
    with Job(ruddle, TWO, "-m", random_model) as job, job.send(body) as connection:
        connection.recv(1, socket.MSG_PEEK)
        for pid in reversed(job.pids):
            os.kill(pid, signal.SIGTERM)
        assert read_answer(connection).events[-1]["usage"]["completion_tokens"] == 2000
        assert job.wait() == 0, job.log


def test_sigterm_to_mpirun_ends_all_ranks(ruddle, random_model):
    with Job(ruddle, TWO, "-m", random_model, grace=1) as job:
        job.process.terminate()
        job.wait()  # Its status is 1 whatever the ranks do.
        assert "error: " not in job.log


def test_a_rank_with_other_weights_is_refused(ruddle, random_model, tmp_path):
    tuned = write_random_llama(tmp_path / "tuned.gguf", seed=1)
    error = refusal(ruddle, [["-m", random_model], ["-m", tuned]])
    assert "rank 1" in error and f"another model in {tuned}" in error


def test_a_rank_with_another_build_is_refused(ruddle, random_model, tmp_path):
    other = shutil.copy(ruddle.binary, tmp_path)
    with open(other, "ab") as binary:
        binary.write(b"\0")
    assert "another build" in refusal(ruddle, TWO, "-m", random_model, binaries=[ruddle.binary, other])


def test_a_rank_without_the_file_ends_the_job(ruddle, random_model, tmp_path):
    assert "absent.gguf" in refusal(ruddle, [["-m", random_model], ["-m", tmp_path / "absent.gguf"]])


def test_what_ranks_cannot_do_is_refused_before_they_meet(ruddle, random_model, tmp_path):
    launched = {"OMPI_COMM_WORLD_SIZE": "2"}
    serve = ["serve", "-m", random_model, "--device", "cpu"]
    assert "whole model" in ruddle.error(*serve, "--no-mmap", env=launched, status=2)
    assert "one model" in ruddle.error("serve", "--models-dir", tmp_path, env=launched, status=2)
    (tmp_path / "libmpi.so.40").touch()
    assert "can't use Open MPI" in ruddle.error(*serve, env={**launched, "LD_LIBRARY_PATH": str(tmp_path)})


def test_one_process_never_opens_the_library(random_server):
    assert "libmpi" not in Path(f"/proc/{random_server.process.pid}/maps").read_text()
