import json
import re
import subprocess
import time
from pathlib import Path

import pexpect
import pytest
from random_llama import token_of, write_random_llama


@pytest.fixture
def greedy(ruddle, random_model):
    def run(*flags, **options):
        return ruddle("run", random_model, "--device", "cpu", "--temp", 0, "-n", 12, *flags, **options)

    return run


def turn(role, content):
    return f"<|turn|>{role}:{content}</s>"


def test_answers_on_standard_output_and_reports_on_standard_error(greedy):
    result = greedy("-p", "Hi")
    assert re.fullmatch(r"[a-z]{12}\n", result.stdout)
    assert " on cpu (" in result.stderr
    assert re.search(r"answer: 12 tokens at [\d.]+ tokens/s\n$", result.stderr)


def test_the_prompt_is_the_template_around_the_messages(greedy, tmp_path):
    prompt = turn("system", "Be brief.") + turn("user", "Hi") + "<|turn|>assistant:"
    assert greedy("-sys", "Be brief.", "-p", "Hi").stdout == greedy("--raw", "-p", prompt).stdout

    (tmp_path / "other.jinja").write_text("Q:{{ messages[-1].content }} A:")
    other = greedy("--chat-template-file", tmp_path / "other.jinja", "-p", "Hi").stdout
    assert other == greedy("--raw", "-p", "Q:Hi A:").stdout != greedy("-p", "Hi").stdout


def test_a_model_without_a_template_needs_raw(ruddle, tmp_path):
    model = write_random_llama(tmp_path / "base.gguf", template=None)
    assert "--raw" in ruddle.error("run", model, "-p", "Hi")
    assert ruddle("run", model, "--raw", "-p", "Hi", "-n", 2, "--temp", 0).stdout.strip()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_file_reads_like_the_flag(greedy, tmp_path, encoding):
    (tmp_path / "prompt.txt").write_bytes("Grüße\r\n".encode(encoding))
    assert greedy("-f", tmp_path / "prompt.txt").stdout == greedy("-p", "Grüße").stdout


def test_an_empty_prompt_file_is_an_error(ruddle, random_model, tmp_path):
    (tmp_path / "empty.txt").write_text("\n")
    assert "empty.txt is empty" in ruddle.error("run", random_model, "-f", tmp_path / "empty.txt")
    assert "standard input is empty" in ruddle.error("run", random_model, "-f", "-")


def test_standard_input_can_be_one_prompt(greedy):
    assert greedy("-f", "-", stdin="one\ntwo\n").stdout == greedy("-p", "one\ntwo").stdout


def test_piped_lines_are_turns_that_reuse_the_cache(greedy):
    result = greedy(stdin="Hi\r\n\nAgain")
    first, second = result.stdout.splitlines()
    history = turn("user", "Hi") + turn("assistant", first) + turn("user", "Again") + "<|turn|>assistant:"
    assert second + "\n" == greedy("--raw", "-p", history).stdout
    first_prompt = int(re.search(r"prompt: (\d+) tokens", result.stderr)[1])
    assert f"prompt: {first_prompt + 11} cached" in result.stderr


def test_a_seed_reproduces_an_answer(greedy):
    answers = [greedy("-p", "Hi", "--temp", 2, "--top-k", 8, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert answers[0] == answers[1] != answers[2]


def test_sampling_defaults_come_from_the_model_unless_flags_say_otherwise(ruddle, random_model, greedy):
    run = ["run", random_model, "-p", "Hi", "-n", 12, "-s", 1, "--temp", 50, "--device", "cpu"]
    run += ["--override-kv", "general.sampling.top_k=int:1"]
    assert ruddle(*run).stdout == greedy("-p", "Hi").stdout != ruddle(*run, "--top-k", 8).stdout


def test_bias_penalties_and_stop_strings_shape_the_answer(greedy):
    assert greedy("-p", "Hi", "-l", f"{token_of('!')}+100").stdout == "!" * 12 + "\n"
    assert greedy("-p", "Hi", "-l", "2+100").stdout == "\n"
    plain = greedy("-p", "Hi").stdout
    assert greedy("-p", "Hi", "-l", "2+100", "--ignore-eos").stdout == plain
    assert plain[0] not in greedy("-p", "Hi", "-l", f"{token_of(plain[0])}-inf").stdout
    assert greedy("-p", "Hi", "--stop", plain[4:7]).stdout == plain[: plain.index(plain[4:7])] + "\n"
    varied = greedy("--raw", "-p", "!", "-n", 6, "--presence-penalty", 100, "--repeat-last-n", -1).stdout
    assert len(set(varied.strip())) == 6


def test_the_context_is_never_overrun(ruddle, random_model, greedy):
    error = ruddle.error("run", random_model, "--raw", "-c", 32, "-p", "x" * 40)
    assert "41 tokens" in error and "context of 32" in error and "-c 42" in error

    result = greedy("--raw", "-c", 32, "-n", -1, "-p", "x" * 20)
    assert len(result.stdout.strip()) == 32 - 21
    assert "context of 32 tokens is full" in result.stderr


class Terminal:
    def __init__(self, ruddle, *args):
        env = {**ruddle.env, "TERM": "xterm", "LC_ALL": "C"}
        self.child = pexpect.spawn(
            str(ruddle.binary), list(map(str, args)), env=env, encoding="utf-8", timeout=60
        )
        self.await_prompt()

    def await_prompt(self):
        self.child.expect_exact("> ")
        self.child.waitnoecho()

    def answer_to(self, keys):
        self.child.send(keys + "\r")
        self.child.expect(r"([a-z]+)\r\nprompt: ")
        answer = self.child.match[1] + "\n"
        self.await_prompt()
        return answer

    def exit_status(self):
        self.child.expect(pexpect.EOF)
        self.child.close()
        return self.child.exitstatus


def test_the_chat_edits_lines_and_keeps_them(ruddle, random_model, greedy):
    terminal = Terminal(ruddle, "run", random_model, "--device", "cpu", "--temp", 0, "-n", 12)

    def afresh(keys):
        terminal.child.sendline("/clear")
        terminal.await_prompt()
        return terminal.answer_to(keys)

    backspace, home, up = "\x7f", "\x01", "\x10"
    assert terminal.answer_to(f"é猫犬{backspace}{home}¿") == greedy("-p", "¿é猫").stdout
    assert afresh(up + up) == greedy("-p", "¿é猫").stdout
    assert afresh("PASTED\rTEXT") == greedy("-p", "PASTED\nTEXT").stdout
    terminal.child.sendeof()
    assert terminal.exit_status() == 0


def test_ctrl_c_stops_the_answer_not_the_chat(ruddle, random_model):
    terminal = Terminal(ruddle, "run", random_model, "--device", "cpu", "--temp", 0, "-c", 1 << 20)
    for _ in range(2):
        terminal.child.sendline("GO")
        terminal.child.expect("[a-z]{10}")
        terminal.child.sendintr()
        terminal.child.expect("stopped\r\nprompt: .* tokens")
        terminal.await_prompt()

    terminal.child.send("HALF A LINE")
    terminal.child.expect_exact("HALF A LINE")
    terminal.child.sendintr()
    terminal.await_prompt()
    terminal.child.sendline("/exit")
    assert terminal.exit_status() == 0


def test_a_message_that_is_too_long_leaves_the_chat_running(ruddle, random_model, greedy):
    terminal = Terminal(ruddle, "run", random_model, "--device", "cpu", "--temp", 0, "-n", 12, "-c", 64)
    terminal.child.sendline("X" * 60)
    terminal.child.expect("too many for a context of 64")
    terminal.await_prompt()
    assert terminal.answer_to("Hi") == greedy("-p", "Hi").stdout


def test_a_real_model_answers_sensibly_and_remembers(ruddle, smollm_f16):
    chat = "What is the capital of France?\nAnd of Germany?\n"
    answers = ruddle("run", smollm_f16, "--temp", 0, "-n", 64, stdin=chat).stdout
    assert re.search("Paris.*Berlin", answers, re.DOTALL)
    assert "<|" not in answers


def status_total(process, field):
    """Summed over the threads."""
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(
        int(re.search(rf"^{field}:\s+(\d+)", (task / "status").read_text(), re.M)[1]) for task in tasks
    )


def test_memory_stays_within_the_plan_and_an_idle_chat_sleeps(ruddle, smollm_f16):
    flags = [smollm_f16, "--device", "cpu", "-c", "1024"]
    (planned,) = json.loads(ruddle("plan", *flags, "--json").stdout)["devices"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [ruddle.binary, "run", *flags, "-n", "4"], env=ruddle.env, text=True, **pipes
    ) as chat:
        print("word " * 900, file=chat.stdin, flush=True)
        assert any("answer: " in line for line in chat.stderr)
        peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{chat.pid}/status").read_text())[1])
        assert (
            planned["weights_bytes"] / 2
            < peak
            < 1.1 * (planned["weights_bytes"] + planned["cache_bytes"]) + 600e6
        )

        def activity():
            ticks = Path(f"/proc/{chat.pid}/stat").read_text().split()[13:15]
            return ticks, status_total(chat, "voluntary_ctxt_switches")

        def is_asleep():
            before = activity()
            time.sleep(0.3)
            return activity() == before

        assert any(is_asleep() for _ in range(20))
