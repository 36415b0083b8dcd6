"""What llama-server's users rely on: its command line, the links and its own routes."""

import ctypes
import re
import resource
import subprocess

import pytest
from checkout import ROOT
from random_llama import CONTEXT, FIRST_BYTE, TEMPLATE, token_of
from serving import Server, wait_until

INSTALL_LINKS = ROOT / "tools" / "install-links.sh"
PR_CAPBSET_DROP, CAP_IPC_LOCK = 24, 14
GREEDY = {"prompt": "hello", "n_predict": 8, "temperature": 0}


@pytest.fixture
def links(ruddle, tmp_path):
    (tmp_path / "ruddle").symlink_to(ruddle.binary)
    subprocess.run([INSTALL_LINKS, tmp_path], check=True, capture_output=True)
    return tmp_path


def test_llama_servers_command_line_works_through_a_link(ruddle, links, random_model):
    flags = ["--port", "0", "--host", "127.0.0.1", "-ngl", "99", "-c", "4096", "-t", "16", "--mlock"]
    with Server(ruddle, "-m", random_model, *flags, command=[links / "llama-server"]) as server:
        reply = server.post("/v1/completions", {"prompt": "hello", "max_tokens": 5, "temperature": 0.7}).json
    assert reply["timings"]["predicted_n"] == reply["usage"]["completion_tokens"] == 5


def test_the_other_links(links):
    for link, command in {"cli": "run", "bench": "bench", "perplexity": "perplexity"}.items():
        assert f"ruddle {command} " in subprocess.check_output([links / f"llama-{link}", "--help"], text=True)
    assert subprocess.check_output([links / "llama-server", "--version"], text=True).startswith("ruddle ")


def test_the_links_replace_no_other_program(links):
    subprocess.run([INSTALL_LINKS, links], check=True, capture_output=True)
    (links / "llama-cli").unlink()
    (links / "llama-cli").write_text("the real one")
    result = subprocess.run([INSTALL_LINKS, links], capture_output=True, text=True)
    assert result.returncode == 1 and "llama-cli" in result.stderr
    assert (links / "llama-cli").read_text() == "the real one"


def test_a_refused_mlock_warns_and_goes_on(ruddle, random_model):
    if "sanitize" in ruddle.binary.parent.name:
        pytest.skip("a sanitizer makes every mlock succeed")

    def forbid_locking():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK)  # Or root would be exempt.

    command = [ruddle.binary, "run", random_model, "--mlock", "-p", "a", "-n", "2", "--device", "cpu"]
    result = subprocess.run(
        command, capture_output=True, text=True, env=ruddle.env, preexec_fn=forbid_locking
    )
    assert result.returncode == 0 and "ulimit -l" in result.stderr


def test_flags_set_the_name_and_the_defaults(ruddle, random_model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[0].content }}")
    flags = [
        "--alias",
        "tiny",
        "-np",
        3,
        "-c",
        512,
        "-n",
        4,
        "--temp",
        3,
        "--seed",
        5,
        "--jinja",
        "--metrics",
    ]
    with Server(ruddle, random_model, *flags, "--chat-template-file", tmp_path / "template") as server:
        first, second = (server.post("/v1/completions", {"prompt": "a"}).json for _ in range(2))
        properties = server.get("/props").json
    assert first["model"] == "tiny" and first["usage"]["completion_tokens"] == 4
    assert first["choices"] == second["choices"]
    settings = properties["default_generation_settings"]
    assert (properties["total_slots"], settings["n_ctx"], settings["params"]["temperature"]) == (3, 512, 3)
    assert properties["chat_template"] == "{{ messages[0].content }}"


@pytest.mark.parametrize(
    "flags",
    [["--port", 70000], ["-np", 0], ["--api-key", ""], ["--timeout", "nan"], ["--cache-dir-size", "1G"]],
)
def test_wrong_usage_is_named(ruddle, random_model, flags):
    assert flags[0] in ruddle.error("serve", random_model, "--port", 0, *flags, status=2)


def test_a_port_in_use_is_an_error(ruddle, random_model, random_server):
    assert "--port" in ruddle.error("serve", random_model, "--port", random_server.port)


def test_health_and_properties(random_server, random_model):
    assert random_server.get("/health").json == random_server.get("/v1/health").json == {"status": "ok"}
    properties = random_server.get("/props").json
    assert (properties["model_path"], properties["chat_template"]) == (str(random_model), TEMPLATE)
    assert properties["default_generation_settings"]["n_ctx"] == CONTEXT


def test_completion(random_server):
    reply = random_server.post("/completion", {**GREEDY, "return_tokens": True, "n_probs": 2}).json
    text = random_server.post("/v1/completions", GREEDY).json["choices"][0]["text"]
    assert (reply["content"], reply["tokens"]) == (text, list(map(token_of, text)))
    assert (reply["stop"], reply["stop_type"], reply["truncated"]) == (True, "limit", False)
    assert reply["tokens_evaluated"] == 6
    assert reply["tokens_predicted"] == reply["timings"]["predicted_n"] == 8
    for letter, entry in zip(text, reply["completion_probabilities"], strict=True):
        best, second = entry.pop("top_logprobs")
        assert entry == best and best["logprob"] >= second["logprob"]
        assert (entry["id"], entry["token"], entry["bytes"]) == (token_of(letter), letter, [ord(letter)])

    *parts, last = random_server.post("/completion", {**GREEDY, "stream": True}).events
    assert "".join(part["content"] for part in parts) == text and not any(part["stop"] for part in parts)
    assert (last["stop"], last["content"], last["tokens_predicted"]) == (True, "", 8)

    picked = ["content", "stop_type", "stopping_word", "generation_settings/n_predict", "absent/too"]
    stopped = random_server.post("/completion", {**GREEDY, "stop": [text[3:5]], "response_fields": picked})
    assert list(stopped.json.values()) == [text.split(text[3:5])[0], "word", text[3:5], 8]

    mixed = random_server.post(
        "/completion", {**GREEDY, "prompt": [["hel", token_of("l"), "o"], "zebra"]}
    ).json
    assert [one["content"] == text for one in mixed] == [True, False]


def test_tokenize_and_detokenize(random_server):
    def tokenize(content, **fields):
        return random_server.post("/tokenize", {"content": content, **fields}).json["tokens"]

    assert tokenize("a<|turn|>") == [token_of("a"), 3]
    assert tokenize("a", add_special=True) == [1, token_of("a")]
    assert tokenize("</s>", parse_special=False) == list(map(token_of, "</s>"))
    pieces = [
        {"id": token_of("a"), "piece": "a"},
        *({"id": FIRST_BYTE + b, "piece": [b]} for b in b"\xc3\xa9"),
    ]
    assert tokenize("aé", with_pieces=True) == pieces
    text = "é 猫<|turn|>\n"
    assert random_server.post("/detokenize", {"tokens": tokenize(text)}).json == {"content": text}
    assert random_server.refusal("/tokenize", {})["param"] == "content"
    assert random_server.refusal("/detokenize", {"tokens": [1, -1]})["param"] == "tokens[1]"


def test_metrics_are_in_prometheus_format_and_count(random_server):
    before = random_server.wait_for_requests(0)
    random_server.post("/completion", {**GREEDY, "cache_prompt": False})
    wait_until(
        lambda: random_server.metrics()["ruddle:requests_total"] > before["ruddle:requests_total"], "it"
    )
    after = random_server.metrics()
    assert after["llamacpp:prompt_tokens_total"] - before["llamacpp:prompt_tokens_total"] == 6
    assert after["llamacpp:tokens_predicted_total"] - before["llamacpp:tokens_predicted_total"] == 8
    metric = r"# HELP ([a-z_:]+) .+\n# TYPE \1 (counter|gauge)\n\1 [-+.e\d]+\n"
    assert re.fullmatch(f"(?:{metric})+", random_server.get("/metrics").text)
