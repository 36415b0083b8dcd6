"""The chat page in headless Chromium, against servers whose models replay a script."""

import json
import random
import re
import select
import socket
from contextlib import closing

import pytest
from browsing import LAN_NAME, PHONE, Relay, Tab, chromium
from playwright.sync_api import expect
from replaying_model import SAMPLING, replaying, write_replaying_model
from serving import PATIENCE, Server

TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}{# <think></think> #}"
)
THOUGHT = "They want a recipe."
CODE = f'all:\n\techo "<b>&amp;</b>" {"wide " * 20}\n\n\ttrue'
ANSWER = f"""## Recipe

Use **make** @@@@@@@@@ with `a<b && c`, ~5 min or~so, 1 &lt; 2, \\(a_1 * b_2 * c\\), naïve 日本語.

3. third
   - nested
4. fourth

```make
{CODE}
```

| Left | Right |
|---|--:|
| one | [two](https://example.test/?a=1&b=2) |

The end."""
HELD_AFTER = b"@@@@@"  # However the script is cut, one piece is this.
CONTEXT = 1024


@pytest.fixture(scope="module")
def browser():
    with chromium() as instance:
        yield instance


@pytest.fixture(scope="module")
def server(session_ruddle):
    flags = ["-c", CONTEXT, "--allowed-hosts", LAN_NAME]
    with replaying(session_ruddle, f"<think>{THOUGHT}</think>{ANSWER}", TEMPLATE, *flags) as running:
        yield running


@pytest.fixture
def relay(server):
    with closing(Relay(server)) as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a tab. Those of one test share a profile, and none may throw or break the page's policy."""
    tabs = []

    def open_tab(url, **options):
        context = tabs[0].page.context if tabs else browser.new_context(reduced_motion="reduce", **options)
        tabs.append(Tab(context, url))
        return tabs[-1]

    yield open_tab
    if tabs:
        tabs[0].page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_a_reply_shows_as_markdown_with_its_reasoning_folded(visit, server):
    tab = visit(server.url, permissions=["clipboard-read", "clipboard-write"])
    tab.ask("A recipe?")
    assert tab.answer.get_by_role("heading").inner_text() == "Recipe"
    assert tab.answer.locator("p").first.inner_text() == (
        "Use make @@@@@@@@@ with a<b && c, ~5 min or~so, 1 < 2, \\(a_1 * b_2 * c\\), naïve 日本語."
    )
    assert tab.answer.locator("strong, ol[start='3'] ul, td").all_inner_texts() == [
        "make",
        "nested",
        "one",
        "two",
    ]
    assert tab.answer.get_by_role("link").get_attribute("href") == "https://example.test/?a=1&b=2"
    for button, text in [("Copy code", CODE), ("Copy reply", ANSWER)]:
        tab.button(button).click()
        expect(tab.button(button).locator("use")).to_have_attribute("href", "#icon-done")
        assert tab.page.evaluate("navigator.clipboard.readText()") == text

    assert THOUGHT not in tab.reply.inner_text()
    tab.reply.get_by_text("Reasoning").click()
    expect(tab.reply.get_by_text(THOUGHT)).to_be_visible()

    tab.button("Speed and memory").click()
    panel = tab.page.get_by_role("complementary")
    expect(panel).to_contain_text("Weights")
    figures = dict(zip(*(panel.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    usage = server.post("/v1/chat/completions", {"messages": tab.sent[0]["messages"]}).json["usage"]
    assert figures["Generated"] == str(usage["completion_tokens"])
    assert figures["Context used"] == f"{usage['total_tokens']} of 1,024"
    (device,) = server.get("/v1/models").json["data"][0]["memory"]["devices"]
    assert figures["KV cache"] == f"{device['cache_bytes'] / 1024:.1f} KiB"
    assert float(panel.locator("strong").inner_text().replace(",", "")) > 0
    assert all(request.url.startswith(server.url) for request in tab.requests)


def test_html_from_the_model_or_the_user_stays_text(visit, ruddle):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        remote = f"http://127.0.0.1:{bystander.getsockname()[1]}"
        verbatim = [
            "<script>window.ran = 1</script>",
            f'<img src="{remote}/a" onerror="window.ran = 1">',
            'Inline <b onclick="ran=1">b</b> <svg onload=ran=1> <a href="javascript:ran=1">a</a>',
            f"<style>body {{ background: url({remote}/b) }}</style>",
            f'<iframe src="{remote}"></iframe><meta http-equiv="refresh" content="0;url={remote}">',
            '<form id="composer"><input autofocus onfocus="ran=1"></form>',
            "<!-- a comment -->",
            "[a](javascript:ran=1) [b](JaVa&#115;cript:ran=1) <javascript:ran=1>",
            "[c](data:text/html,x) [d][e] ![own](/web/icon.svg?fetched) [own](/metrics)",
        ]
        rest = [
            f"![cat]({remote}/c)",
            "[e]: vbscript:ran",
            "```<img/src=x>\n</code><script>ran=1</script>\n```",
        ]
        script = f"<think>{verbatim[1]}</think>" + "\n\n".join(verbatim + rest)
        with replaying(ruddle, script, TEMPLATE) as server:
            # Without the policy, so that it is the page that is tested.
            tab = visit(server.url, bypass_csp=True)
            tab.ask(verbatim[1])
            tab.reply.get_by_text("Reasoning").click()
            expect(tab.reply.locator("details")).to_contain_text(verbatim[1])
            shown = tab.answer.inner_text()
            assert [text for text in [*verbatim, "</code><script>", "<img/src=x>"] if text not in shown] == []
            assert tab.questions.all_inner_texts() == [verbatim[1]]
            assert verbatim[1].startswith(tab.titles.inner_text())

            made = tab.page.locator(".markdown *, .bubble *, .title *").evaluate_all(
                "all => all.map(e => e.localName)"
            )
            assert set(made) == {"div", "p", "span", "a", "pre", "code", "button", "svg", "use"}
            link = tab.answer.get_by_role("link")
            assert (link.inner_text(), link.get_attribute("href")) == ("Image: cat", f"{remote}/c")
            assert tab.page.evaluate("window.ran") is None
            assert [r.url for r in tab.requests if remote in r.url or "fetched" in r.url] == []
        assert select.select([bystander], [], [], 0)[0] == []


STREAM_AND_COMPARE = """async replies => {
  const { MarkdownView } = await import("/web/markdown.js");
  const unsafe = "script, img, b, [onerror], a:not([href^='http'], [href^='mailto:'])";
  return replies.filter(pieces => {
    const [streamed, whole] = [new MarkdownView(), new MarkdownView()];
    let text = "";
    for (const piece of pieces) {
      streamed.show(text += piece);
      if (streamed.node.querySelector(unsafe)) return true;
    }
    whole.show(text);
    return !streamed.node.isEqualNode(whole.node);
  });
}"""


def test_any_reply_streams_to_what_it_shows_whole_and_is_never_markup(visit, server):
    pieces = [
        "\n",
        "\n\n",
        " ",
        "\t",
        "word",
        "# ",
        "- ",
        "1. ",
        "> ",
        "```",
        "`",
        "**",
        "_",
        "~~",
        "|a|\n|-|\n",
    ]
    pieces += [
        "[x]",
        "![",
        "](",
        ")",
        "\n\n[x]: ",
        "https://a.test",
        "javascript:a",
        "<",
        ">",
        "\\(",
        "\\)",
        "&#60;",
    ]
    pieces += ["<script>", "</script>", "<b>", "<img src=x onerror=a>", "<code>", "---"]
    draw = random.Random(1)
    replies = [draw.choices(pieces, k=25) for _ in range(200)]
    assert visit(server.url).page.evaluate(STREAM_AND_COMPARE, replies) == []


def test_the_keyboard_streams_stops_retries_and_edits(visit, relay):
    tab = visit(relay.url)
    keys = tab.page.keyboard
    expect(tab.box).to_be_focused()
    keys.press("Enter")
    keys.type("a")
    keys.press("Shift+Enter")
    devtools = tab.page.context.new_cdp_session(tab.page)
    devtools.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    devtools.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    )
    keys.insert_text("日")
    assert (tab.box.input_value(), tab.questions.count()) == ("a\n日", 0)

    relay.hold(HELD_AFTER)
    keys.press("Enter")
    expect(tab.answer).to_contain_text("Use make @@@@@")
    keys.type("next")
    keys.press("Enter")
    keys.press("Escape")
    expect(tab.reply).to_contain_text("Stopped.")
    assert relay.client_left.wait(PATIENCE)
    assert "Recipe" in tab.answer.inner_text() and "The end" not in tab.answer.inner_text()
    assert tab.box.input_value() == "next"

    relay.hold(HELD_AFTER)
    with tab.answering():
        tab.button("Retry").press("Enter")
        expect(tab.button("Stop")).to_be_visible()
        expect(tab.answer).to_contain_text("@@@@@")
        relay.resumed.set()
    expect(tab.reply).to_contain_text("2 / 2")
    with tab.answering():
        keys.press("Enter")
    assert tab.sent[-1]["messages"][1] == {
        "role": "assistant",
        "content": ANSWER,
        "reasoning_content": THOUGHT,
    }
    assert [contents(request) for request in tab.sent] == [["a\n日"], ["a\n日"], ["a\n日", ANSWER, "next"]]

    tab.button("Edit").first.press("Enter")
    keys.press("Escape")
    expect(tab.button("Edit").first).to_be_focused()
    keys.press("Enter")
    tab.page.get_by_label("Edit message").fill("edited")
    with tab.answering():
        keys.press("Enter")
    assert contents(tab.sent[-1]) == tab.questions.all_inner_texts() == ["edited"]
    tab.button("Previous version").first.press("Enter")
    expect(tab.questions).to_have_text(["a\n日", "next"])


def test_errors_are_shown_and_keep_the_text(visit, relay):
    tab = visit(relay.url)
    relay.hold(HELD_AFTER)
    with tab.answering():
        tab.submit("first")
        expect(tab.answer).to_contain_text("@@@@@")
        relay.cut()
    expect(tab.reply).to_contain_text(re.compile("Recipe.*The connection was lost", re.S))

    # A tiny model loads too soon to be caught at it, so these answers alone aren't the server's.
    loading = {"error": {"message": "the model is loading"}}
    tab.page.route("**/v1/chat/completions", lambda route: route.fulfill(status=503, json=loading), times=1)
    for text in ["The model is loading.", "The end."]:
        with tab.answering():
            tab.button("Retry").click()
        expect(tab.reply).to_contain_text(text)
    expect(tab.reply).to_contain_text("2 / 2")
    tab.page.route("**/v1/models", lambda route: route.fulfill(status=503, json=loading))
    tab.button("Speed and memory").click()
    expect(tab.notices).to_contain_text("The model is loading. The page keeps trying.")
    tab.page.unroute("**/v1/models")

    tab.button("New chat").click()
    tab.ask("x" * (CONTEXT - 40))
    expect(tab.reply).to_contain_text("Cut off, as the context is full")
    tab.ask("y" * 100)
    expect(tab.reply).to_contain_text(re.compile(r"The context is full.*\(1024 tokens\)"))
    assert tab.questions.all_inner_texts() == ["x" * (CONTEXT - 40), "y" * 100]
    expect(tab.notices).to_be_empty()


def test_the_key_the_settings_and_the_picker_shape_the_request(visit, ruddle, tmp_path):
    for name in ("one", "two"):
        write_replaying_model(tmp_path / f"{name}.gguf", f"I am {name}, a small model.", TEMPLATE)
    flags = ["--models-dir", tmp_path, "--api-key", "secret", "--device", "cpu", "-t", 1, *SAMPLING]
    with Server(ruddle, *flags) as server:
        tab = visit(server.url, color_scheme="light")
        expect(tab.notices).to_contain_text("The server needs an API key")
        tab.ask("Who?")
        tab.button("Enter key", tab.reply).click()
        tab.page.keyboard.type("wrong\n")
        expect(tab.notices).to_contain_text("The server refused the API key")

        tab.configure(
            API_key=" secret ", System_prompt="Be brief.", Thinking="Off", Most_tokens="2", Theme="Dark"
        )
        picker = tab.page.get_by_label("Model")
        expect(picker.locator("option")).to_have_text(["one (not loaded)", "two (not loaded)"])
        picker.select_option("two")
        tab.reload()
        expect(picker).to_have_value("two")
        with tab.answering():
            tab.button("Retry").click()
        expect(tab.reply).to_contain_text(re.compile("I am two, ?.*Cut off at the limit", re.S))
        assert tab.sent[-1] == {
            "model": "two",
            "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}],
            "max_tokens": 2,
            "reasoning_effort": "none",
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        expect(picker.locator("option")).to_have_text(["one (not loaded)", "two"])
        expect(tab.notices).to_be_empty()
        expect(tab.page.locator("body")).to_have_css("background-color", "rgb(28, 26, 25)")
    tab.ask("Still there?")
    expect(tab.reply).to_contain_text("The server can't be reached.")
    assert tab.questions.last.inner_text() == "Still there?"


def test_tabs_share_the_history_and_neither_overwrites_the_other(visit, relay):
    first = visit(relay.url)
    first.ask("shared")
    second = visit(first.page.url)
    expect(second.answer).to_contain_text("The end.")

    relay.hold(HELD_AFTER)
    with first.answering():
        first.submit("from the first")
        expect(first.answer).to_contain_text("@@@@@")
        expect(second.reply).to_contain_text("This reply is unfinished.")
        second.ask("from the second")
        relay.resumed.set()
    expect(first.notices).to_contain_text("Both are kept")
    expect(second.titles).to_have_text(["shared", "shared (copy)"])
    assert second.questions.all_inner_texts() == ["shared", "from the first", "from the second"]

    first.box.fill("a draft")
    first.reload()
    expect(first.questions).to_have_text(["shared", "from the first"])
    assert first.answer.inner_text().endswith("The end.") and first.box.input_value() == "a draft"
    for button, titles in [("Rename chat", ["Renamed", "shared (copy)"]), ("Delete chat", ["shared (copy)"])]:
        first.button(button).first.press("Enter")
        expect(second.titles).to_have_text(titles)
    expect(second.questions).to_have_count(0)


STORE_RECORDS = """records => new Promise(done => indexedDB.open("ruddle").onsuccess = ({ target }) => {
  const transaction = target.result.transaction("chats", "readwrite");
  records.forEach(record => transaction.objectStore("chats").put(record));
  transaction.oncomplete = done;
})"""


def test_a_damaged_store_is_reported_and_exported(visit, server, tmp_path):
    tab = visit(server.url)
    tab.ask("sound")
    chat = {"version": 1, "revision": 1, "title": "t", "updated": 1, "leaf": 0}
    circular = {**chat, "id": "a", "messages": [{"parent": 0, "role": "user", "content": "circular"}]}
    newer = {
        **chat,
        "id": "b",
        "version": 2,
        "messages": [{"parent": -1, "role": "user", "content": "newer"}],
    }
    tab.page.evaluate(STORE_RECORDS, [circular, newer])
    tab.page.evaluate("localStorage['ruddle.settings'] = '{\"version\": 1, \"sys'")
    tab.reload()
    expect(tab.notices).to_contain_text(re.compile("settings are damaged.*2 saved chats can't be read"))
    expect(tab.titles).to_have_text(["sound"])

    with tab.page.expect_download() as download:
        tab.button("Export chats").click()
    exported = download.value.path()
    assert json.loads(exported.read_text())["chats"][1:] == [circular, newer]
    tab.button("Delete chat").press("Enter")
    expect(tab.titles).to_have_count(0)
    (tmp_path / "other.json").write_text("[1")
    for file, report in [
        (tmp_path / "other.json", "other.json is not an export of chats."),
        (exported, "Imported 1 chat; 2 unreadable."),
        (exported, "Imported 0 chats; 1 already here; 2 unreadable."),
    ]:
        tab.page.locator("[type=file]").set_input_files(file)
        expect(tab.notices).to_contain_text(report)
    tab.titles.click()
    expect(tab.answer).to_contain_text("The end.")


def test_a_full_store_is_reported_and_caught_up_with(visit, server):
    tab = visit(f"{server.url}/health")
    devtools = tab.page.context.new_cdp_session(tab.page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    tab.page.goto(server.url)
    tab.ask("unsaved")
    expect(tab.notices).to_contain_text("storage is full")
    assert tab.asks_before_leaving()

    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    tab.button("New chat").click()
    tab.ask("saved")
    expect(tab.notices).to_be_empty()
    expect(visit(server.url).titles).to_have_text(["saved", "unsaved"])


def test_a_phone_on_the_network_can_chat_and_copy(visit, server):
    tab = visit(f"http://{LAN_NAME}:{server.port}", **PHONE)
    assert not tab.page.evaluate("isSecureContext")
    tab.box.fill("w" * 200)
    tab.box.press("Enter")
    assert tab.box.input_value() == "w" * 200 + "\n"
    with tab.answering():
        tab.button("Send").tap()
    widths = tab.page.locator("html, #scroller").evaluate_all("all => all.map(node => node.scrollWidth)")
    assert widths == [PHONE["viewport"]["width"]] * 2
    expect(tab.answer.get_by_text("The end.")).to_be_in_viewport()

    tab.button("Copy code").tap()
    tab.box.press("Control+V")
    expect(tab.box).to_have_value(CODE)

    tab.button("Chats").tap()
    expect(tab.button("Close chats")).to_be_focused()
    tab.button("New chat").tap()
    expect(tab.page.get_by_role("navigation")).to_be_hidden()
    expect(tab.questions).to_have_count(0)
    # The policy holds even if a mistake in the page should let markup through.
    assert tab.faults == []
    assert "TrustedHTML" in tab.page.evaluate(
        "try { document.body.innerHTML = '<b>' } catch (e) { e.message }"
    )
    tab.page.close()
    tab.faults.clear()
