"""`ruddle bench --server`, against Ruddle and against a scripted server that isn't Ruddle."""

import csv
import http.server
import json
import socket
import threading

import pytest


class ScriptedServer(http.server.BaseHTTPRequestHandler):
    """Streams three chunks of text with no usage, but only once two requests are open together."""

    def do_GET(self):
        self.answer(json.dumps({"data": [{"id": "scripted"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        self.server.both_open.wait(60)
        deltas = [{"role": "assistant"}, {"reasoning_content": "a"}, {"content": "b"}, {"content": "c"}]
        events = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas]
        self.answer("".join(f"data:{event}\r\n\r\n" for event in [*events, "[DONE]"]))

    def answer(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ScriptedServer) as server:
        server.seen, server.both_open = [], threading.Barrier(2)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_times_ruddles_server(ruddle, random_server):
    flags = ["--server", random_server.url, "--raw", "-n", 6, "--fields", '{"temperature": 0}']
    rows = json.loads(ruddle("bench", *flags, "--streams", "1,12", "-r", 2, "-o", "json").stdout)
    assert [(row["n_streams"], row["n_requests"], row["n_gen"]) for row in rows] == [
        (1, 16, 96),
        (12, 24, 144),
    ]
    for row in rows:
        waits = [sample["ttft_ms"] for sample in row["samples"]]
        assert row["avg_ttft_ms"] == pytest.approx(sum(waits) / len(waits)) and row["max_ttft_ms"] == max(
            waits
        )
        assert row["total_ts"] == pytest.approx(row["n_gen"] / row["seconds"])
    assert len(ruddle("bench", *flags).stdout.splitlines()) == 3
    (row,) = csv.DictReader(ruddle("bench", *flags, "-o", "csv").stdout.splitlines())
    assert row["n_gen"] == "48"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prompts.txt", '{one}\r\n\r\n"é"\r\n'),
        ("prompts.json", '[\n"{one}",\n"\\"é\\""]'),
        ("prompts.jsonl", '{"prompt": "{one}"}\n{"prompt": "\\"é\\"", "id": 2}'),
    ],
)
def test_works_with_another_server(ruddle, scripted, tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="")
    flags = ["-f", tmp_path / name, "--concurrency", 2, "--no-warmup", "--api-key", "key", "-o", "json"]
    fields = '{"stream_options": null, "json_schema": {"const": null}}'
    result = ruddle("bench", f"--server=127.0.0.1:{scripted.server_port}/v1/", *flags, "--fields", fields)
    assert json.loads(result.stdout)[0]["n_gen"] == 6 and "no usage" in result.stderr
    assert sorted(body.pop("messages")[0]["content"] for *_, body in scripted.seen) == ['"é"', "{one}"]
    body = {"model": "scripted", "max_tokens": 128, "stream": True, "json_schema": {"const": None}}
    assert scripted.seen == [("/v1/chat/completions", "Bearer key", body)] * 2


def test_failures_are_explained(ruddle, random_server):
    flags = ["bench", "--server", random_server.url, "--raw", "--fields"]
    assert "top_p" in ruddle.error(*flags, '{"top_p": 7}')
    assert "stream" in ruddle.error(*flags, '{"stream": false}')
    assert "JSON object" in ruddle.error(*flags, "top_p=7", status=2)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        assert "is the server running" in ruddle.error("bench", "--server", url)
