"""The server over time: clients that leave, a full queue, shutting down, restarts and a lost GPU."""

import contextlib
import random
import re
import signal
from pathlib import Path

import openai
import pytest
from random_llama import write_random_llama
from serving import Server, read_answer, wait_until

ROUTE = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 2, "temperature": 0}
# On the reference device, filling this context would take many minutes.
SLOW = ["--device", "reference", "-c", 65536, "-ub", 32]
ENDLESS = {"prompt": "a", "temperature": 0}


def long_prompt(seed, letters=60000):
    return "".join(random.Random(seed).choices("abcdefgh", k=letters))


@pytest.fixture(scope="module")
def slow_server(session_ruddle, random_model):
    flags = ["-np", 1, "--max-queue", 2, "--sse-ping-interval", 0.02]
    with Server(session_ruddle, random_model, *SLOW, *flags) as server:
        yield server


def wait_for_more(server, metric, before, more):
    wait_until(lambda: server.metrics()[metric] >= before[metric] + more, f"{metric} to grow")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_while_queued_or_decoding_frees_its_place(slow_server, stream):
    before = slow_server.wait_for_requests(0)
    with slow_server.send({**ENDLESS, "stream": stream}):
        wait_for_more(slow_server, "llamacpp:tokens_predicted_total", before, 5)
        with slow_server.send({**ENDLESS, "prompt": long_prompt(0), "stream": stream}):
            slow_server.wait_for_requests(1, waiting=1)
        slow_server.wait_for_requests(1)
    after = slow_server.wait_for_requests(0)
    assert after["ruddle:pages_used"] == 0
    assert after["llamacpp:prompt_tokens_total"] - before["llamacpp:prompt_tokens_total"] <= 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_reuses_the_prefill_of_a_client_that_left(slow_server, stream):
    prompt, before = long_prompt(1 + stream), slow_server.wait_for_requests(0)
    with slow_server.send({**ENDLESS, "prompt": prompt, "stream": stream}):
        wait_for_more(slow_server, "llamacpp:prompt_tokens_total", before, 256)
    after = slow_server.wait_for_requests(0)
    done = int(after["llamacpp:prompt_tokens_total"] - before["llamacpp:prompt_tokens_total"])
    assert after["ruddle:pages_used"] == 0 and done < 10000
    retry = slow_server.post(ROUTE, {**SHORT, "prompt": prompt[: done + 40]}).json
    assert retry["usage"]["prompt_tokens_details"]["cached_tokens"] >= done - 32


def test_headers_and_comments_come_during_a_long_prefill(slow_server):
    with slow_server.send({**ENDLESS, "prompt": long_prompt(3), "stream": True}) as connection:
        received = b""
        while received.count(b":\n\n") < 5:
            received += connection.recv(4096)
    assert received.startswith(b"HTTP/1.1 200 ") and b"data:" not in received


def test_the_official_client_reads_past_comments(slow_server):
    fields = {"model": "any", **SHORT, "prompt": long_prompt(4, 600)}
    create = slow_server.client().completions.create
    streamed = "".join(chunk.choices[0].text for chunk in create(stream=True, **fields))
    assert streamed == create(**fields).choices[0].text


def test_a_full_queue_refuses_at_once_and_recovers(slow_server):
    slow_server.wait_for_requests(0)
    with slow_server.send(ENDLESS) as first:
        slow_server.wait_for_requests(1)
        with slow_server.send(SHORT) as second, slow_server.send(SHORT) as third:
            slow_server.wait_for_requests(1, waiting=2)
            refusal = slow_server.post(ROUTE, {**SHORT, "stream": True}, 503)
            assert refusal.json["error"]["code"] == "queue_full" and refusal.headers["Retry-After"]
            assert slow_server.get("/health").status == 200
            first.close()
            assert read_answer(second).status == read_answer(third).status == 200
    slow_server.post(ROUTE, SHORT)


def test_sigterm_lets_open_requests_finish(ruddle, random_model):
    server = Server(ruddle, random_model, *SLOW, "-np", 1)
    with server, server.send(ENDLESS) as blocker, server.connect() as idle:
        server.wait_for_requests(1)
        with server.send({**SHORT, "stream": True}) as queued:
            server.wait_for_requests(1, waiting=1)
            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            assert server.process.poll() is None
            blocker.close()
            assert read_answer(queued).text.endswith("data: [DONE]\n\n")
        assert server.wait() == 0


@pytest.mark.parametrize("flags", [["--drain-timeout", 0.1], []])
def test_a_drain_ends_at_its_limit_or_on_a_second_signal(ruddle, random_model, flags):
    with Server(ruddle, random_model, *SLOW, "--drain-timeout", 9999, *flags) as server, server.send(ENDLESS):
        server.wait_for_requests(1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "stopping" in server.log, "the drain")
        assert (server.wait() if flags else server.stop()) == 0


def test_an_idle_server_never_wakes(ruddle, random_model):
    def activity():
        threads = Path(f"/proc/{server.process.pid}/task").iterdir()
        with contextlib.suppress(OSError):  # A handler's thread has just ended.
            status = "".join((thread / "status").read_text() for thread in threads)
            return re.findall(r"^(?:State|\w+_ctxt_switches):.*", status, re.MULTILINE)

    def sleeps_for_half_a_second():
        before = activity()
        with contextlib.suppress(TimeoutError):
            connection.recv(1)
        return before and before == activity() and not any("running" in line for line in before)

    with Server(ruddle, random_model, "--device", "cpu", "-t", 2) as server, server.send(SHORT) as connection:
        assert read_answer(connection).status == 200
        connection.settimeout(0.5)
        assert any(sleeps_for_half_a_second() for _ in range(10))


def test_prefixes_survive_a_restart(ruddle, random_model, tmp_path):
    replies = []
    for _ in range(2):
        flags = ["--device", "cpu", "--cache-dir", tmp_path / "prefixes", "--cache-dir-size", "64M"]
        with Server(ruddle, random_model, *flags) as server:
            replies.append(
                server.post(ROUTE, {**SHORT, "prompt": long_prompt(5, 1000), "max_tokens": 8}).json
            )
    assert replies[0]["choices"] == replies[1]["choices"]
    assert replies[0]["timings"]["cache_n"] == 0 and replies[1]["timings"]["cache_n"] > 700


def test_a_request_that_fails_leaves_the_server_healthy(ruddle, tmp_path):
    with Server(ruddle, write_random_llama(tmp_path / "nan.gguf", broken=True), "--device", "cpu") as server:
        assert "NaN" in server.refusal(ROUTE, SHORT, 500)["message"]
        with pytest.raises(openai.APIError, match="NaN"):
            list(server.client().completions.create(model="any", stream=True, **SHORT))
        assert server.get("/health").status == 200


def test_a_lost_gpu_fails_the_request_and_health_and_ends_the_server(ruddle, machine, shipped, random_model):
    shipped("gfx1201")
    machine.add_card("gfx1201")
    flags = ["--device", "hip:0", "-c", 256, "-np", 2, "--no-graphs"]
    with Server(
        ruddle, random_model, *flags, env={"HIPSIM_FAIL": "hipModuleLaunchKernel@100+=719"}
    ) as server:
        assert server.get("/health").status == 200
        assert server.refusal(ROUTE, ENDLESS, 500)["type"] == "server_error"
        wait_until(lambda: server.get("/health").status == 503, "the health check to fail")
        assert server.get("/v1/models").status == 503
        assert server.refusal(ROUTE, SHORT, 503)["code"] == "device_lost"
        assert server.wait() == 1


def test_in_the_drain_delay_health_fails_but_requests_are_answered(ruddle, random_model):
    with Server(ruddle, random_model, *SLOW, "--drain-delay", 9999) as server:
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in server.log, "the signal to arrive")
        assert [server.get(path).status for path in ["/health", "/v1/health"]] == [503, 503]
        assert server.post(ROUTE, SHORT).json["usage"]["completion_tokens"] == 2
