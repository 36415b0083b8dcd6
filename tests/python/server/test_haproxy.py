"""Two replicas behind the HAProxy configuration in packaging/."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from chatting import CHAT, message
from checkout import ROOT
from serving import PATIENCE, Server, raw_request, wait_until

PACKAGED = ROOT / "packaging" / "haproxy"
HAPROXY = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not HAPROXY, reason="HAProxy isn't installed")

SYSTEM = "You are one assistant for everybody. " * 2
PAGE = 32
ENDLESS = {"prompt": "a", "temperature": 0, "ignore_eos": True}
# On the reference device, filling this context would take many minutes.
SLOW = ["--device", "reference", "-c", 65536, "-ub", 32]


class Proxy(Server):
    """The packaged configuration, with the test's own addresses and folders, and faster health checks."""

    def __init__(self, folder, listener, replicas):
        self.folder, self.listener, self.replicas = Path(folder), listener, replicas
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        text = (PACKAGED / "haproxy.cfg").read_text()
        for old, new in {
            "/run/haproxy": folder,
            "/etc/haproxy": str(PACKAGED),
            "127.0.0.1:8080": f"fd@{listener.fileno()}",
            "127.0.0.1:8081": f"127.0.0.1:{replicas[0].port}",
            "127.0.0.1:8082": f"127.0.0.1:{replicas[1].port}",
            "inter 1s": "inter 200ms",
        }.items():
            text, count = re.subn(old, new, text)
            assert count, old
        # Only root can become HAProxy's own user, who must then reach the sockets.
        if os.geteuid() != 0:
            text = re.sub(" (user|group) haproxy", "", text)
        self.folder.chmod(0o755)
        (self.folder / "haproxy.cfg").write_text(text)
        self.start()

    def start(self, *flags):
        command = [HAPROXY, "-db", "-f", self.folder / "haproxy.cfg", *flags]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, pass_fds=[self.listener.fileno()], stdout=log, stderr=log
            )

    def command(self, line):
        assert self.process.poll() is None
        with socket.socket(socket.AF_UNIX) as admin, suppress(FileNotFoundError, ConnectionError):
            admin.settimeout(PATIENCE)
            admin.connect(str(self.folder / "admin.sock"))
            admin.sendall(f"{line}\n".encode())
            with admin.makefile() as answer:
                return answer.read()
        return ""

    def wait_for_states(self, *states):
        def current():
            rows = csv.DictReader(self.command("show stat replicas 4 -1").splitlines())
            return tuple(row["status"] for row in rows if row["check_status"].lstrip("* ") != "INI")

        wait_until(lambda: current() == states, f"the replicas to be {states}")

    def served(self):
        """How many requests each replica has finished."""
        return [replica.metrics()["ruddle:requests_total"] for replica in self.replicas]

    def replica_for(self, path, body):
        before = self.served()
        self.post(path, body)
        after = wait_until(lambda: (now := self.served()) != before and now, "the request to be counted")
        return [new > old for old, new in zip(before, after, strict=True)].index(True)


@contextmanager
def cluster(ruddle, model, *flags):
    with ExitStack() as stack:
        replicas = [stack.enter_context(Server(ruddle, "-m", model, "-t", 1, *flags)) for _ in range(2)]
        # A socket's path has at most 107 bytes, which pytest's folders may exceed.
        folder = stack.enter_context(TemporaryDirectory())
        proxy = Proxy(folder, stack.enter_context(socket.create_server(("127.0.0.1", 0))), replicas)
        try:
            proxy.wait_for_states("UP", "UP")
            yield proxy
        finally:
            proxy.process.kill()
            proxy.process.wait()
            print(log := (proxy.folder / "log").read_text(errors="replace"))
        assert "Lua" not in log


@pytest.fixture(scope="module")
def proxy(session_ruddle, random_model):
    with cluster(session_ruddle, random_model, "--device", "cpu", "-c", 8192) as running:
        yield running


@pytest.fixture(scope="module")
def slow_proxy(session_ruddle, random_model):
    with cluster(session_ruddle, random_model, *SLOW, "-np", 5, "--max-queue", 0) as running:
        yield running


def chat(messages, **fields):
    return {"messages": messages, "max_tokens": 4, "temperature": 0, **fields}


def test_conversations_that_share_a_system_prompt_spread_out_and_keep_their_prefixes(proxy):
    # With an odd number, taking turns would send each conversation to the other replica next time.
    histories = [[message("system", SYSTEM)] for _ in range(5)]
    lengths = [0] * len(histories)
    before = proxy.served()
    for turn in range(3):
        for index, history in enumerate(histories):
            history.append(message("user", f'Topic {index}, "turn" {turn} \\ [{{ ' * 4))
            reply = proxy.post(CHAT, chat(history)).json
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > lengths[index] - PAGE
            lengths[index] = reply["usage"]["prompt_tokens"]
            history.append(reply["choices"][0]["message"])
    assert min(after - old for old, after in zip(before, proxy.served(), strict=True)) >= 3


def openai_turns(topic):
    start = [message("system", SYSTEM), message("assistant", "Welcome!"), message("user", topic)]
    later = [*start, message("assistant", "Yes"), message("user", "Go on")]
    # HAProxy sees only the start of the last one.
    return CHAT, [chat(start), chat(later), chat(later, metadata={"padding": "x" * 1_500_000})]


def ollama_turns(topic):
    start = [{"content": topic, "role": "user"}]
    later = [*start, message("assistant", "Yes"), message("user", "Go on")]
    return "/api/chat", [{"options": {"num_predict": 2}, "messages": each} for each in [start, later]]


def claude_code_turns(topic):
    """The system prompt changes each time, and the cache mark moves to the last message."""

    def turn(number, messages):
        system = [{"type": "text", "text": f"x-anthropic-billing-header: cch={number};"}]
        return {"system": system, "messages": messages, "max_tokens": 2}

    marked = [{"type": "text", "text": topic, "cache_control": {"type": "ephemeral"}}]
    later = [message("user", topic), message("assistant", "Yes"), message("user", marked)]
    return "/v1/messages?beta=true", [turn(1, [message("user", marked)]), turn(2, later)]


def codex_turns(topic):
    """The first message from the user is the same in every conversation."""
    said = [("developer", SYSTEM), ("user", "<environment_context/>"), ("user", topic)]
    start = [message(role, [{"type": "input_text", "text": text}], type="message") for role, text in said]
    call = {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}
    later = [
        *start,
        call,
        {"type": "function_call_output", "call_id": "a", "output": "x"},
        message("user", "?"),
    ]
    return "/v1/responses", [{"input": each, "max_output_tokens": 16} for each in [start, later]]


def plain_turns(topic):
    start = f"{topic}: " + "text " * 210
    return "/v1/completions", [{"prompt": each, "max_tokens": 1} for each in [start, start + "more"]]


@pytest.mark.parametrize("turns", [openai_turns, ollama_turns, claude_code_turns, codex_turns, plain_turns])
def test_each_apis_conversations_are_told_apart_and_stay(proxy, turns):
    homes = []
    for number in range(2):
        path, bodies = turns(f"{turns.__name__} {number}")
        homes.append(proxy.replica_for(path, bodies[0]))
    assert sorted(homes) == [0, 1]
    # The order is reversed, as taking turns would otherwise give the same replicas again.
    for number in [1, 0]:
        path, bodies = turns(f"{turns.__name__} {number}")
        assert {proxy.replica_for(path, body) for body in bodies[1:]} == {homes[number]}


@pytest.mark.parametrize("stream", [False, True])
def test_stored_responses_are_asked_of_the_replica_that_has_them(proxy, stream):
    with proxy.client() as client:
        previous = None
        for turn in range(4):
            fields = {
                "input": f"Turn {turn} {stream}",
                "previous_response_id": previous,
                "max_output_tokens": 16,
            }
            reply = client.responses.create(model="any", **fields, stream=stream)
            previous = ([*reply][-1].response if stream else reply).id
        assert [client.responses.retrieve(previous).id for _ in range(2)] == [previous] * 2


def test_requests_without_an_opening_are_spread_and_malformed_ones_reach_a_replica(proxy):
    body = {"prompt": [5, 6], "max_tokens": 1}
    assert {proxy.replica_for("/v1/completions", body) for _ in range(2)} == {0, 1}
    for text in [b"", b"]]}", b'{"messages": [{"role": "user", "content": "cut \\', b'"\\"', b"\xff\x00{"]:
        assert proxy.refusal(CHAT, text)["type"] == "invalid_request_error"


def test_a_conversation_moves_off_a_replica_in_maintenance_and_stays_through_a_reload(proxy):
    body = chat([message("user", "Where am I?")])
    home = proxy.replica_for(CHAT, body)
    name = ["one", "two"][home]
    proxy.command(f"set server replicas/{name} state drain")
    assert proxy.replica_for(CHAT, body) == home
    assert {proxy.replica_for(CHAT, chat([message("user", text)])) for text in "ab"} == {1 - home}
    proxy.command(f"set server replicas/{name} state maint")
    assert proxy.replica_for(CHAT, body) != home
    proxy.command(f"set server replicas/{name} state ready")
    proxy.wait_for_states("UP", "UP")
    assert [proxy.replica_for(CHAT, body) for _ in range(2)] == [1 - home] * 2

    def conversations():
        return set(re.findall(r"key=(\w+) .* server_id=([12])", proxy.command("show table replicas")))

    known, old = conversations(), proxy.process
    # HAProxy hands over only a table that it takes for complete, which is some seconds after its start.
    wait_until(lambda: int(re.search(r"flags=(\w+)", proxy.command("show peers"))[1], 16) & 3 == 3, "peers")
    proxy.start("-sf", str(old.pid))
    assert old.wait(PATIENCE) == 0
    assert known and conversations() == known


@pytest.mark.parametrize("stream", [False, True])
def test_tokens_come_at_once_and_a_client_that_leaves_cancels_its_request(slow_proxy, stream):
    def running():
        return sum(replica.metrics()["llamacpp:requests_processing"] for replica in slow_proxy.replicas)

    with slow_proxy.send({**ENDLESS, "stream": stream}) as connection:
        wait_until(running, "the request to start")
        received = b""
        while stream and b"data: " not in received:
            received += connection.recv(4096)
            assert 0 < len(received) < 1 << 16
    wait_until(lambda: not running(), "the request to be cancelled")


def test_a_batch_with_one_opening_uses_both_replicas(slow_proxy):
    slow_proxy.post("/v1/completions", {**ENDLESS, "max_tokens": 1})
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(slow_proxy.send(raw_request(ENDLESS)))
        for replica in slow_proxy.replicas:
            replica.wait_for_requests(4)


def test_a_replica_with_a_full_queue_passes_a_request_on(slow_proxy):
    for replica in slow_proxy.replicas:
        replica.wait_for_requests(0)
    body = chat([message("user", "Is there room?")])
    home = slow_proxy.replica_for(CHAT, body)
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(slow_proxy.replicas[home].send(ENDLESS))
        slow_proxy.replicas[home].wait_for_requests(5)
        assert slow_proxy.replica_for(CHAT, body) != home


@pytest.mark.parametrize("delay", [0, 1])
def test_stopping_a_replica_under_load_loses_no_request(ruddle, random_model, delay):
    done, finished = threading.Event(), []

    def converse(user):
        while not done.is_set():
            for stream in [True, False]:
                # Most go on with a conversation, and so head for the replica that has gone.
                opening = f"User {user}" if stream or user % 2 else f"New {len(finished)}"
                body = chat([message("user", opening)], max_tokens=24, ignore_eos=True, stream=stream)
                answer = proxy.post(CHAT, body)
                assert not stream or answer.text.endswith("data: [DONE]\n\n")
                last = answer.events[-1] if stream else json.loads(answer.text)
                finished.append(last["timings"]["predicted_n"])

    def wait_for_more(count):
        goal = len(finished) + count
        wait_until(lambda: len(finished) >= goal or any(user.done() for user in users), "more replies")

    flags = ["--device", "reference", "--drain-delay", delay]
    with cluster(ruddle, random_model, *flags) as proxy, ThreadPoolExecutor(8) as pool:
        leaving = proxy.replicas[0]
        users = [pool.submit(converse, user) for user in range(8)]
        try:
            wait_for_more(16)
            wait_until(lambda: leaving.metrics()["llamacpp:requests_processing"], "work on the replica")
            leaving.process.send_signal(signal.SIGTERM)
            assert leaving.wait() == 0
            wait_for_more(24)
            proxy.wait_for_states("DOWN", "UP")
        finally:
            done.set()
        for user in users:
            user.result()
        assert set(finished) == {24}

        assert proxy.replicas[1].stop() == 0
        assert proxy.refusal(CHAT, chat([message("user", "Hi")]), 503)["message"] == "no replica is available"


def test_a_request_whose_replica_dies_before_answering_goes_to_the_other(ruddle, random_model):
    with cluster(ruddle, random_model, *SLOW) as proxy, proxy.send(ENDLESS):
        dying = wait_until(
            lambda: next((r for r in proxy.replicas if r.metrics()["llamacpp:requests_processing"]), None),
            "the request",
        )
        dying.process.kill()
        dying.wait()
        next(replica for replica in proxy.replicas if replica is not dying).wait_for_requests(1)
