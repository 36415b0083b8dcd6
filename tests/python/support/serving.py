"""Starts `ruddle serve` on a free loopback port, and talks to it."""

import http.client
import io
import json
import re
import signal
import socket
import subprocess
import threading
import time
from dataclasses import dataclass

PATIENCE = 120  # Seconds. Only a broken server takes so long.


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)
    return value


def raw_request(body, path="/v1/completions", headers=""):
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def read_answer(connection, method="POST"):
    """The next response on a socket. Unbuffered, so that one behind it stays there."""
    response = http.client.HTTPResponse(connection, method=method)
    response.fp.close()
    response.fp = io.BufferedReader(connection.makefile("rb", buffering=0), 1)
    response.begin()
    return Answer(response.status, response.headers, response.read().decode())


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        """The data of each server-sent event, without the closing [DONE]."""
        lines = [line.removeprefix("data: ") for line in self.text.split("\n") if line.startswith("data: ")]
        return [json.loads(line) for line in lines if line != "[DONE]"]


class Server:
    """As a context manager, it checks that the server ends cleanly on SIGTERM."""

    def __init__(self, ruddle, *flags, env=None, command=None):
        command = command or [ruddle.binary, "serve", "--port", "0"]
        self.process = subprocess.Popen(
            list(map(str, [*command, *flags])),
            env={**ruddle.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        self.log = ""
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        self.reader.start()
        try:
            wait_until(lambda: "ready at" in self.log or not self.reader.is_alive(), "the server to start")
            address = re.search(r"ready at http://\S+:(\d+)", self.log)
            assert address, self.log
        except BaseException:
            self.process.kill()
            raise
        self.port = int(address[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.log += line.decode(errors="replace")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            assert self.stop() == 0, self.log

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def wait(self):
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.reader.join()
        return status

    def client(self, api_key="none"):
        """The official client. It never retries, and ignores any proxy."""
        import openai  # It takes a second, which tests of other things needn't wait for.

        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=api_key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, data):
        """A new connection, which has sent these bytes, or a completion request with this body."""
        connection = self.connect()
        connection.sendall(data if isinstance(data, bytes) else raw_request(data))
        return connection

    def request(self, method, path, body=None, headers=None):
        """The body is sent as JSON, unless it is bytes."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body, status=200, **options):
        answer = self.request("POST", path, body, **options)
        assert status is None or answer.status == status, answer.text
        return answer

    def refusal(self, path, body, status=400):
        """OpenAI's error object for a request that must fail."""
        return self.post(path, body, status).json["error"]

    def metrics(self):
        lines = [line.split() for line in self.get("/metrics").text.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in lines}

    def wait_for_requests(self, running, waiting=0):
        """Returns the metrics once the engine has just so many."""

        def matching_metrics():
            now = self.metrics()
            counts = now["llamacpp:requests_processing"], now["llamacpp:requests_deferred"]
            return now if counts == (running, waiting) else None

        return wait_until(matching_metrics, f"{running} running and {waiting} waiting requests")
