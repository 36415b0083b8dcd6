"""examples/fastapi_app.py under uvicorn."""

import json
import random
import re
import string
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from checkout import ROOT
from serving import PATIENCE


@pytest.fixture
def post(ruddle, library, random_model):
    env = ruddle.env | {
        "MODEL": str(random_model),
        "RUDDLE_LIBRARY": str(library),
        "PYTHONPATH": str(ROOT / "python"),
    }
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--app-dir",
        ROOT / "examples",
        "--port",
        "0",
        "--no-access-log",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([*command, "fastapi_app:app"], env=env, stderr=subprocess.PIPE, text=True) as app:
        try:
            url = next(found[1] for line in app.stderr if (found := re.search(r"running on (\S+)", line)))

            def send(route, **body):
                request = urllib.request.Request(
                    url + route, json.dumps(body).encode(), {"Content-Type": "application/json"}
                )
                return opener.open(request, timeout=PATIENCE)

            yield send
        finally:
            app.terminate()
        assert "Traceback" not in app.communicate(timeout=PATIENCE)[1]


def test_32_clients_at_once_each_get_their_own_answer(post, random_server):
    questions = [
        "".join(random.Random(seed).choices(string.ascii_letters, k=10 + 3 * seed)) for seed in range(32)
    ]

    def ask(number):
        with post(
            "/stream" if number % 2 else "/ask", text=questions[number], temperature=0, max_tokens=24
        ) as reply:
            return reply.read().decode() if number % 2 else json.load(reply)["answer"]

    def alone(question):
        body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 24}
        return random_server.post("/v1/chat/completions", body).json["choices"][0]["message"]["content"]

    for _ in range(3):
        with post("/stream", text="Dropped", temperature=0, max_tokens=4000) as reply:
            assert reply.read(1)
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(ask, range(32)))
    assert answers == list(map(alone, questions)) and len(set(answers)) > 16
    with pytest.raises(urllib.error.HTTPError, match="400"):
        post("/ask", text="a" * 5000)
