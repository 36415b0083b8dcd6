#!/usr/bin/env python3
"""Measure CPU time and peak memory at a usual size and at ten times that, on Linux. See docs/scale.md.

scale.py gpt-2.gguf llama-spm.gguf --templates templates/*.jinja
scale.py model.gguf --only context

The GGUF files give their vocabularies to a tiny model, whose own work is small and the same at every depth.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import re
import string
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from engines import BUILT_RUDDLE

Json = dict[str, Any]
WIDTH, WINDOW, CONTEXT = 32, 32, 131_072
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ALPHABETS = {
    "one letter": "a",
    "random letters": string.ascii_lowercase,
    "digits": string.digits,
    "CJK": "".join(map(chr, range(0x4E00, 0x5E00))),
    "white space": " \t\n",
}
# A child's peak memory starts at its parent's, so a small process stands in between.
LAUNCHER = """import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"""


@dataclass
class Cost:
    seconds: float
    megabytes: float


def write_model(path: Path, vocabulary: Path) -> Path:
    """One layer with a sliding window and random weights."""
    writer = gguf.GGUFWriter(path, "llama")
    fields = gguf.GGUFReader(vocabulary).fields
    for key, field in fields.items():
        if key.startswith("tokenizer.ggml."):
            writer.add_key_value(key, field.contents(), *field.types[:2])
    sizes = {"block_count": 1, "context_length": 3 * CONTEXT, "attention.head_count": 1}
    sizes |= {"embedding_length": WIDTH, "feed_forward_length": WIDTH, "attention.sliding_window": WINDOW}
    for key, size in sizes.items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_array("llama.attention.sliding_window_pattern", [True])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(CHATML)
    rows = {"token_embd": len(fields["tokenizer.ggml.tokens"].data)}
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        rows[f"blk.0.{name}"] = WIDTH
    numbers = np.random.default_rng(0)
    for name, count in rows.items():
        writer.add_tensor(f"{name}.weight", (numbers.normal(size=(count, WIDTH)) / WIDTH).astype(np.float16))
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def cost_of_command(command: list[Any], status: int = 0) -> Cost:
    report = subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]).split()
    if int(report[0]) != status:
        sys.exit(f"{command} ended with status {int(report[0])}")
    return Cost(float(report[1]), int(report[2]) / 1024)


@dataclass
class Server:
    pid: int
    port: int

    def post(self, path: str, body: Json, status: int = 200) -> bytes:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("POST", path, json.dumps(body, ensure_ascii=False).encode())
            response = connection.getresponse()
            answer = response.read()
        if response.status != status:
            sys.exit(f"{path} answered {response.status}: {answer[:300]!r}")
        return answer

    def used(self) -> Cost:
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        peak = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return Cost(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024)

    def cost_of(self, path: str, body: Json, status: int = 200) -> Cost:
        before = self.used()
        self.post(path, body, status)
        after = self.used()
        return Cost(after.seconds - before.seconds, after.megabytes)


@contextlib.contextmanager
def serving(ruddle: Path, model: Path, *flags: Any) -> Iterator[Server]:
    command = [ruddle, "serve", "-m", model, "--port", 0, "--device", "cpu", "-t", 1, "-c", CONTEXT, *flags]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            log = ""
            while not (ready := re.search(r"ready at http://\S+:(\d+)", log)):
                log += process.stderr.readline() or sys.exit(log)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield Server(process.pid, int(ready[1]))
        finally:
            process.terminate()
            process.wait()


def text_of(alphabet: str, size: int) -> str:
    return "".join(random.Random(0).choices(alphabet, k=size // len(alphabet[0].encode())))


def conversation(count: int) -> list[Json]:
    roles = ["user", "assistant"]
    return [
        {"role": roles[n % 2], "content": f"This is message {n} of a long chat."} for n in range(count + 1)
    ]


def agent_conversation(count: int) -> list[Json]:
    messages: list[Json] = []
    for n in range(count // 4):
        call = {"id": f"call{n:05}", "type": "function"} | {"function": {"name": "tool_0", "arguments": "{}"}}
        messages.append({"role": "user", "content": f"Look up number {n}."})
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Found."})
        messages.append({"role": "assistant", "content": "I found it."})
    return [*messages, {"role": "user", "content": "Thanks."}]


def functions(count: int) -> list[Json]:
    """No two schemas are alike, so their grammars share little."""

    def function(n: int) -> Json:
        properties = {
            f"path_{n}": {"type": "string"},
            f"limit_{n}": {"type": "integer", "minimum": 1, "maximum": 100 + n},
            "mode": {"type": "string", "enum": [f"read_{n}", f"write_{n}"]},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {"name": f"tool_{n}", "description": "Does a thing.", "parameters": schema, "strict": True}

    return [function(n) for n in range(count)]


def chat_request(api: str, messages: list[Json], tools: list[Json], tokens: int = 1) -> tuple[str, Json]:
    """With tools, a call is required wherever the API can say so."""
    wrapped = [{"type": "function", "function": tool} for tool in tools]
    body: Json = {"model": "scale", "messages": messages, "max_tokens": tokens}
    if api == "Anthropic":
        listed = [{"name": t["name"], "input_schema": t["parameters"], "strict": True} for t in tools]
        return "/v1/messages", body | ({"tools": listed, "tool_choice": {"type": "any"}} if tools else {})
    if api == "Responses":
        body = {"input": messages, "max_output_tokens": tokens}
        flat = [{"type": "function", **tool} for tool in tools]
        return "/v1/responses", body | ({"tools": flat, "tool_choice": "required"} if tools else {})
    if api == "Ollama":
        options = {"num_predict": tokens}
        return "/api/chat", {"model": "scale", "messages": messages, "tools": wrapped, "options": options}
    return "/v1/chat/completions", body | ({"tools": wrapped, "tool_choice": "required"} if tools else {})


APIS = ["OpenAI", "Anthropic", "Responses", "Ollama"]
Row = tuple[str, Callable[[int], Cost]]  # Its name, and what it costs at so many times the usual size.


@dataclass
class Bench:
    ruddle: Path
    folder: Path
    models: dict[str, Path]
    templates: list[Path]

    def serve(self, *flags: Any) -> contextlib.AbstractContextManager[Server]:
        return serving(self.ruddle, next(iter(self.models.values())), "--alias", "scale", *flags)

    def file_of(self, alphabet: str, times: int) -> Path:
        (self.folder / "text").write_text(text_of(alphabet, times * 10**6))
        return self.folder / "text"

    def tokenizers(self) -> Iterator[Row]:
        def tokenize(model: Path, alphabet: str, times: int) -> Cost:
            file = self.file_of(alphabet, times)
            return cost_of_command([self.ruddle, "tokenize", "-m", model, "-f", file, "--ids"])

        for name, model in self.models.items():
            for kind, alphabet in ALPHABETS.items():
                yield f"`tokenize` 1 MB, {name}, {kind}", partial(tokenize, model, alphabet)

    def refusals(self) -> Iterator[Row]:
        def run(times: int) -> Cost:
            model, file = next(iter(self.models.values())), self.file_of(string.ascii_lowercase, times)
            return cost_of_command(
                [self.ruddle, "run", model, "--device", "cpu", "-t", 1, "-f", file], status=1
            )

        def refuse(api: str, times: int) -> Cost:
            messages = [{"role": "user", "content": text_of(string.ascii_lowercase, times * 10**6)}]
            with self.serve() as server:
                return server.cost_of(*chat_request(api, messages, []), status=400)

        yield "Refuse 1 MB of random letters, `run`", run
        for api in APIS:
            yield f"Refuse 1 MB of random letters, {api}", partial(refuse, api)

    def messages(self) -> Iterator[Row]:
        def answer(api: str, times: int) -> Cost:
            with self.serve() as server:
                return server.cost_of(*chat_request(api, conversation(200 * times), []))

        def render(template: Path, times: int) -> Cost:
            with self.serve("--chat-template-file", template) as server:
                _, body = chat_request("OpenAI", agent_conversation(200 * times), functions(1))
                return server.cost_of("/apply-template", body)

        for api in APIS:
            yield f"Answer 200 messages, {api}", partial(answer, api)
        for template in self.templates:
            yield f"Render 200 messages with calls, {template.stem}", partial(render, template)

    def tools(self) -> Iterator[Row]:
        def call(api: str, flags: list[Any], times: int) -> Cost:
            with self.serve("-c", 3 * CONTEXT, *flags) as server:
                return server.cost_of(*chat_request(api, conversation(0), functions(50 * times), tokens=64))

        for api in APIS:
            yield f"Call one of 50 strict tools, {api}", partial(call, api, [])
        for template in self.templates:
            flags = ["--chat-template-file", template]
            yield f"Call one of 50 strict tools, {template.stem}", partial(call, "OpenAI", flags)

    def context(self) -> Iterator[Row]:
        def request(depth: int, tokens: int) -> Json:
            prompt = random.Random(0).choices(range(1000, 5000), k=depth)
            return {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stream": True, "seed": 1}

        def read(times: int) -> Cost:
            with self.serve() as server:
                return server.cost_of("/v1/completions", request(13_100 * times, 1))

        def write(fields: Json, times: int) -> Cost:
            with self.serve() as server:
                server.post("/v1/completions", request(13_000 * times, 1))
                return server.cost_of("/v1/completions", request(13_000 * times, 1000) | fields)

        def stream(api: str, last_token: str, times: int) -> Cost:
            """The greedy model repeats the prompt's last token."""
            (self.folder / "template").write_text(CHATML + "{{ " + json.dumps(last_token) + " }}")
            path, body = chat_request(api, conversation(0), [], tokens=13_000 * times)
            with self.serve("--temp", 0, "--chat-template-file", self.folder / "template") as server:
                return server.cost_of(path, body | {"stream": True})

        yield "Read a prompt of 13,100 tokens", read
        features: dict[str, Json] = {
            "": {},
            ", stop strings and logprobs": {"stop": ["\n\n###", "END"], "logprobs": 5},
            ", penalties over 65,000 at most": {"repeat_penalty": 1.1, "repeat_last_n": 65_000},
        }
        for name, fields in features.items():
            yield f"1,000 tokens after 13,000 cached{name}", partial(write, fields)
        for api in APIS:
            yield f"Stream a reply of 13,000 tokens, {api}", partial(stream, api, " the")
        yield "Stream a reply of 13,000 line breaks, OpenAI", partial(stream, "OpenAI", "\n")


def main() -> None:
    parts = ["tokenizers", "refusals", "messages", "tools", "context"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vocabularies", type=Path, nargs="+", help="GGUF files; the server uses the first")
    parser.add_argument("--templates", type=Path, nargs="*", default=[], help="chat templates to try too")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--match", default="", help="only rows whose names match this regular expression")
    parser.add_argument("--ruddle", type=Path, default=BUILT_RUDDLE)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = {path.stem: write_model(folder / path.name, path) for path in arguments.vocabularies}
        bench = Bench(arguments.ruddle, folder, models, arguments.templates)
        print("| Work at 1x | CPU s, 1x | CPU s, 10x | MB, 1x | MB, 10x |\n|---|--:|--:|--:|--:|")
        for part in arguments.only:
            for row, measure in getattr(bench, part)():
                if not re.search(arguments.match, row):
                    continue
                usual, large = measure(1), measure(10)
                seconds = f"{usual.seconds:.2f} | {large.seconds:.2f}"
                print(f"| {row} | {seconds} | {usual.megabytes:.0f} | {large.megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
