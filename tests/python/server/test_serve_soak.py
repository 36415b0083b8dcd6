"""Many clients at once, some of which leave or send rubbish, against a cache too small for them all."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import Server, raw_request, read_answer

ROUTE = "/v1/completions"
CLIENTS = 64
CONTEXT = 768
# A batch adds up in another order, so only a token that leads by this much is sure to be chosen again.
SAFE_LEAD = 0.1


def known_answers(server):
    """Requests with shared prefixes, each with the text that it gets on an idle server."""
    choose = random.Random(0)
    prefixes = ["".join(choose.choices("abcdefgh", k=length)) for length in (3, 40, 100, 200)]
    cases = []
    for number in range(48):
        body = {"prompt": choose.choice(prefixes) + str(number) * choose.randint(1, 12), "temperature": 0}
        if number % 6 == 0:
            body["logit_bias"] = [[choose.choice("abcdefgh"), False]]
        alone = {**body, "max_tokens": 40, "logprobs": 2, "cache_prompt": False}
        (choice,) = server.post(ROUTE, alone).json["choices"]
        tops = [sorted(top.values()) for top in choice["logprobs"]["top_logprobs"]]
        sure = next((i for i, top in enumerate(tops) if top[-1] - top[-2] < SAFE_LEAD or len(top) > 2), 40)
        if sure > 0:
            cases.append(({**body, "max_tokens": sure}, choice["text"][:sure]))
    assert sum(len(text) for _, text in cases) > 300
    cases.append(({"prompt": "x", "grammar": 'root ::= "é" "ab"{3}'}, "éababab"))
    return cases


def ask(server, cases, choose):
    body, text = choose.choice(cases)
    stream, count = choose.random() < 0.5, choose.choice([1, 1, 1, 3])
    answer = server.post(ROUTE, {**body, "stream": stream, "n": count})
    choices = [
        choice for reply in (answer.events if stream else [answer.json]) for choice in reply["choices"]
    ]
    for index in range(count):
        assert "".join(choice["text"] for choice in choices if choice["index"] == index) == text


def ask_for_much(server, cases, choose):
    """So long an answer outgrows its pages. Scored afresh, each of its tokens must be about the likeliest."""
    prompt = "".join(choose.choices("abcdefgh", k=8))
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 300}
    text = server.post(ROUTE, body).json["choices"][0]["text"]
    scoring = {"prompt": prompt + text, "max_tokens": 0, "echo": True, "logprobs": 1}
    tops = server.post(ROUTE, scoring).json["choices"][0]["logprobs"]["top_logprobs"][len(prompt) :]
    assert len(text) == 300
    assert all(max(top.values()) - top[token] < SAFE_LEAD for token, top in zip(text, tops, strict=True))


def leave(server, cases, choose):
    data = raw_request({**choose.choice(cases)[0], "max_tokens": 300, "stream": choose.random() < 0.7})
    moment = choose.choice(["sending", "waiting", "reading"])
    with server.send(data[: choose.randrange(len(data))] if moment == "sending" else data) as connection:
        if moment == "reading" and b'"stream": true' in data:
            received = b""
            while b"data:" not in received:
                received += connection.recv(4096) or pytest.fail("the stream ended without an event")


def send_rubbish(server, cases, choose):
    body = choose.choice(cases)[0]
    text = json.dumps(body).encode()
    kind = choose.randrange(4)
    if kind == 0:
        with server.send(b"\0" + choose.randbytes(200) + b"\r\n\r\n") as connection:
            assert read_answer(connection).status == 400
    elif kind == 1:
        server.post(ROUTE, {**body, choose.choice(["prompt", "n", "stop", "seed", "grammar"]): [{}]}, 400)
    else:
        server.post(ROUTE, text[: choose.randrange(len(text))] + (b"\xff" if kind == 2 else b""), 400)


def soak(server, cases, numbers):
    def act(number):
        choose = random.Random(number)
        (action,) = choose.choices([ask, ask_for_much, leave, send_rubbish], [13, 1, 4, 2])
        action(server, cases, choose)

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(act, numbers))


def footprint(server):
    process = Path(f"/proc/{server.process.pid}")
    memory = int(re.search(r"VmRSS:\s*(\d+) kB", (process / "status").read_text())[1]) / 1024
    return memory, len(list((process / "fd").iterdir()))


@pytest.mark.parametrize("requests", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_soak(ruddle, random_model, requests):
    with Server(ruddle, random_model, "--device", "cpu", "-t", 2, "-c", CONTEXT) as server:
        cases = known_answers(server)
        _, files_before = footprint(server)
        memory = []
        for part in range(5):
            soak(server, cases, range(part * requests // 5, (part + 1) * requests // 5))
            server.wait_for_requests(0)
            memory.append(footprint(server)[0])
        metrics = server.wait_for_requests(0)
        print(f"MiB after each fifth: {memory}; {metrics}")
        assert metrics["ruddle:pages_used"] == metrics["ruddle:exact_pages_used"] == 0
        assert metrics["ruddle:pages_cached"] + metrics["ruddle:pages_free"] == CONTEXT // 32
        assert metrics["ruddle:cached_tokens_total"] > 0
        assert metrics["ruddle:preemptions_total"] > 0 or requests < 1000
        assert footprint(server)[1] <= files_before + 2
        # A sanitizer holds freed memory back, and finds leaks itself when the server ends.
        if "sanitize" not in ruddle.binary.parent.name:
            assert memory[-1] - memory[1] < 4
