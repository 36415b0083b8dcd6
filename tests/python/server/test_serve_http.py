"""The server's HTTP: the protocol, who may use it, and the limits."""

import contextlib
import json
import socket
import time

import openai
import pytest
from serving import Server, raw_request, read_answer, wait_until

ROUTE = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 2, "temperature": 0}
HEAD = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\n".encode()


@pytest.fixture(scope="module")
def strict_server(session_ruddle, random_model):
    flags = ["--max-body", "4K", "--timeout", 0.5, "-c", 65536, "--device", "cpu"]
    with Server(session_ruddle, random_model, *flags, "-t", 1) as server:
        yield server


def test_it_listens_on_loopback_by_default(random_server):
    assert "ready at http://127.0.0.1:" in random_server.log


def test_one_connection_serves_many_requests_in_order(random_server):
    limits = range(1, 6)
    bodies = [{**SHORT, "max_tokens": limit, "stream": limit % 2 == 0} for limit in limits]
    with random_server.send(b"".join(map(raw_request, bodies))) as connection:
        answers = [read_answer(connection) for _ in bodies]
        connection.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + raw_request(SHORT))
        assert [read_answer(connection, method).status for method in ("HEAD", "POST")] == [200, 200]
    finals = [answer.events[-1] if answer.events else answer.json for answer in answers]
    assert [final["timings"]["predicted_n"] for final in finals] == list(limits)


def test_a_chunked_body_sent_a_byte_at_a_time(random_server):
    body = json.dumps(SHORT).encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:7], body[7:], b""))
    with random_server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + chunks:
            connection.sendall(bytes([byte]))
            time.sleep(0.0005)
        assert read_answer(connection).json["usage"]["completion_tokens"] == 2


def test_expect_continue(strict_server):
    head, body = raw_request(SHORT, headers="Expect: 100-continue\r\n").split(b"\r\n\r\n")
    with strict_server.send(head + b"\r\n\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_answer(connection).status == 200
    with strict_server.send(HEAD + b"Expect: 100-continue\r\nContent-Length: 5000\r\n\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413 ")


def test_http_1_0_gets_a_stream_without_chunks(random_server):
    with random_server.send(raw_request({**SHORT, "stream": True}).replace(b"1.1", b"1.0", 1)) as connection:
        answer = read_answer(connection)
    assert "Transfer-Encoding" not in answer.headers and answer.text.endswith("data: [DONE]\n\n")


def test_routes(random_server):
    assert random_server.get("//v1//models/?x=1").status == 200
    assert random_server.refusal("/v1/nothing", {}, 404)["type"] == "not_found_error"
    wrong_method = random_server.get(ROUTE)
    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
        (HEAD + b"Content-Length: -1\r\n\r\n", 400),
        (HEAD + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (HEAD + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}", 415),
        (HEAD + b"Cookie: " + b"a" * 70000 + b"\r\n\r\n", 431),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n1;" + b"a" * 99000, 431),
        (HEAD + b"Content-Length: 3000000\r\n\r\n" + b" " * 3000000, 413),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + (b"800\r\n" + b" " * 0x800 + b"\r\n") * 3, 413),
        (HEAD, 408),
        (HEAD + b"Content-Length: 10\r\n\r\n{", 408),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_broken_or_oversized_request_is_refused(strict_server, data, status):
    with strict_server.send(data) as connection:
        answer = read_answer(connection)
        assert answer.status == status and answer.json["error"]["message"]
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b"[]", "an array"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "a"} {}', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": 1e999}', "not valid JSON"),
        (b'{"prompt": "a", "prompt": "b"}', "twice"),
        (b'{"prompt": ' + b"[" * 100000, "128 deep"),
        (b'{"prompt": [' + b"0," * (1 << 21) + b"0]}", "values"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_json_is_refused(random_server, body, words):
    assert words in random_server.refusal(ROUTE, body)["message"]


def test_a_byte_order_mark_and_a_great_many_keys_are_fine(random_server):
    body = json.dumps({**SHORT, **{f"key{i}": i for i in range(100000)}})
    assert random_server.post(ROUTE, body.encode("utf-8-sig")).headers["X-Ignored-Fields"].endswith("...")


def test_a_request_that_trickles_in_is_timed_out(strict_server):
    with strict_server.send(HEAD) as connection:
        connection.settimeout(0.1)
        while True:
            connection.sendall(b"a")
            with contextlib.suppress(TimeoutError):
                assert connection.recv(100).startswith(b"HTTP/1.1 408 ")
                break


def test_a_client_that_stops_reading_is_dropped(strict_server):
    with strict_server.send({"prompt": "a", "temperature": 0, "stream": True, "n": 8, "logprobs": 20}):
        wait_until(lambda: "dropped a client" in strict_server.log, "the server to give up")
        assert strict_server.wait_for_requests(0)["ruddle:pages_used"] == 0


def test_a_connection_that_sends_nothing_is_closed(strict_server):
    with strict_server.connect() as connection:
        connection.settimeout(60)
        assert connection.recv(1) == b""


def test_too_many_connections(ruddle, random_model):
    with Server(ruddle, random_model, "--max-connections", 2) as server:
        with server.connect(), server.connect():
            assert "--max-connections" in server.refusal(ROUTE, SHORT, 503)["message"]
        wait_until(lambda: server.get("/health").status == 200, "room for a connection")


def test_api_keys(ruddle, random_model, tmp_path):
    (tmp_path / "keys").write_text("# Ours\r\n\r\n third \r\n", encoding="utf-8-sig")
    with Server(
        ruddle, random_model, "--api-key", "first,second", "--api-key-file", tmp_path / "keys"
    ) as server:
        for key in ("first", "second", "third"):
            assert server.client(key).models.list().data
        for key in ("firs", "firstfirst", "# Ours"):
            with pytest.raises(openai.AuthenticationError):
                server.client(key).completions.create(model="any", **SHORT)
        server.post(ROUTE, SHORT, headers={"X-Api-Key": "first"})
        assert [server.get(path).status for path in ("/health", "/metrics", "/props")] == [200, 401, 401]
    with Server(ruddle, random_model, env={"LLAMA_API_KEY": "fourth"}) as server:
        assert server.get("/props").status == 401 and server.client("fourth").models.list().data


def test_other_origins_and_hosts_are_refused_by_default(random_server):
    def status(**headers):
        answer = random_server.post(ROUTE, SHORT, None, headers=headers)
        assert "Access-Control-Allow-Origin" not in answer.headers
        return answer.status

    for origin in ("https://other.example", "null", "http://localhost:1", f"{random_server.url}.example"):
        assert status(Origin=origin) == 403
    for host in ("other.example", "localhost.example:80", "127.0.0.1.example"):
        assert status(Host=host) == status(Host=host, Origin=f"http://{host}") == 403
    assert status(Origin=random_server.url) == status(Host="LOCALHOST:80") == status(Host="[::1]:80") == 200


def test_origins_and_hosts_can_be_allowed(ruddle, random_model):
    flags = ["--cors-origins", "https://ui.example/,localhost,app://*", "--allowed-hosts", "box.example"]
    with Server(ruddle, random_model, *flags, "--api-key", "key") as server:
        for origin in ("https://ui.example", "http://localhost:5173", "app://editor"):
            asking = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
            preflight = server.request("OPTIONS", ROUTE, headers=asking)
            assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
                204,
                "authorization",
            )
            for key, status in (("key", 200), ("wrong", 401)):
                headers = {"Origin": origin, "Authorization": f"Bearer {key}"}
                answer = server.post(ROUTE, {**SHORT, "stream": True}, status, headers=headers)
                assert answer.headers["Access-Control-Allow-Origin"] == origin
        assert server.request("OPTIONS", ROUTE, headers={"Origin": "https://ui.example.test"}).status == 403
        assert server.get("/health", headers={"Host": "box.example:8080"}).status == 200
