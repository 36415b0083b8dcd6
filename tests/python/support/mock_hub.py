"""The part of the Hugging Face hub that Ruddle uses, on loopback."""

import hashlib
import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "owner/repo"
PAGE_SIZE = 3
PIECE_BYTES = 1 << 16


@dataclass
class Download:
    name: str
    first_byte: int
    authorization: str | None


def describe(name, data):
    git_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_id}
    if name.endswith((".safetensors", ".gguf")):
        entry |= {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return entry


class MockHub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        self.downloads = []
        self.sent_bytes = 0  # Of all bodies, as far as the clients stayed for them.
        self.token = None  # If set, every request needs it.
        self.redirect_to = None  # Another hub, which serves the downloads.
        self.honours_ranges = True
        self.alter = lambda name, body: body  # What is really sent.
        self.stalls = lambda name: False  # Whether the connection then stays open, and silent.
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def serve_to(self, ruddle, hf_home):
        """Makes this the hub of that program, which forgets the user's own token and cache."""
        ruddle.env = {name: value for name, value in ruddle.env.items() if not name.startswith("HF_")}
        ruddle.env |= {"HF_ENDPOINT": self.url, "HF_HOME": str(hf_home), "no_proxy": "127.0.0.1"}

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        # A small buffer keeps the count close to what a client that hangs up has taken.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * PIECE_BYTES)
        with suppress(ConnectionError):
            for first in range(0, len(body), PIECE_BYTES):
                piece = body[first : first + PIECE_BYTES]
                self.server.sent_bytes += len(piece)
                self.wfile.write(piece)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        downloads = f"/{REPOSITORY}/resolve/{hub.commit}/"
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif url.path == f"/api/models/{REPOSITORY}/revision/main":
            self.answer(200, json.dumps({"sha": hub.commit}).encode())
        elif url.path == f"/api/models/{REPOSITORY}/tree/{hub.commit}":
            self.send_listing(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif not url.path.startswith(downloads):
            self.answer(404, b"Not found")
        elif hub.redirect_to:
            self.answer(302, b"Moved", {"Location": hub.redirect_to.url + self.path})
        else:
            self.send_file(unquote(url.path.removeprefix(downloads)))

    def send_listing(self, path, first):
        entries, end = [describe(*file) for file in self.server.files.items()], first + PAGE_SIZE
        more = {"Link": f'<{self.server.url}{path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self.answer(200, json.dumps(entries[first:end]).encode(), more)

    def send_file(self, name):
        hub, data = self.server, self.server.files[name]
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        hub.downloads.append(Download(name, int(first), self.headers["Authorization"]))
        status, headers = 200, {}
        if hub.honours_ranges and "Range" in self.headers:
            end = min(int(last) + 1, len(data)) if last else len(data)
            status, headers = 206, {"Content-Range": f"bytes {first}-{end - 1}/{len(data)}"}
            data = data[int(first) : end]
        self.answer(status, hub.alter(name, data), {"Content-Length": len(data), **headers})
        if hub.stalls(name):
            hub.stopping.wait()
