"""Drives the chat page in the system's Chromium."""

import shutil
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE, wait_until

# Over plain HTTP, a page from this name isn't trusted as one from localhost is. A phone gets the same.
LAN_NAME = "ruddle.test"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium isn't installed")
    expect.set_options(timeout=PATIENCE * 1000)
    # No other name resolves, so the page has to work offline.
    names = f"--host-resolver-rules=MAP {LAN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    # The address bar's own pages take over half a second for each profile. This list replaces Playwright's.
    features = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,HttpsUpgrades,PaintHolding"
    flags = [names, features, "--no-proxy-server", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


class Tab:
    """The page, as a user finds things on it: by role and label."""

    def __init__(self, context, url):
        self.page = page = context.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        self.faults, self.requests = [], []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self.note_violation)
        page.on("request", lambda request: self.requests.append(request))
        page.on("dialog", lambda dialog: dialog.accept("Renamed"))
        self.box = page.get_by_label("Message", exact=True)
        self.questions = page.get_by_role("article", name="You").locator(".bubble")
        self.replies = page.get_by_role("article", name="Reply")
        self.reply = self.replies.last
        self.answer = self.reply.locator("> .markdown")
        self.notices = page.get_by_role("alert")
        self.titles = page.locator("#chat-list .title")
        page.goto(url)

    def note_violation(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    @property
    def sent(self):
        """The bodies of its chat completions."""
        return [request.post_data_json for request in self.requests if request.method == "POST"]

    def submit(self, text):
        self.box.fill(text)
        self.button("Send").click()

    def ask(self, text):
        with self.answering():
            self.submit(text)

    @contextmanager
    def answering(self):
        """Waits for the end of the reply that the block asks for."""
        with self.page.expect_request("**/v1/chat/completions"):
            yield
        expect(self.reply).to_have_attribute("aria-busy", "false")

    def asks_before_leaving(self):
        return not self.page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")

    def reload(self):
        wait_until(lambda: not self.asks_before_leaving(), "the chats to be saved")
        self.page.reload()

    def configure(self, **values):
        self.button("Settings").click()
        for name, value in values.items():
            field = self.page.get_by_role("dialog").get_by_label(name.replace("_", " "))
            field.select_option(value) if name in ("Theme", "Thinking") else field.fill(value)
        self.button("Save").click()


class Relay:
    """Stands between the browser and a server, to hold a stream after some text or to cut it."""

    def __init__(self, server):
        self.server = server
        self.hold_after = None
        self.resumed = threading.Event()
        self.client_left = threading.Event()
        self.held = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def hold(self, after):
        self.hold_after = after
        self.resumed.clear()
        self.client_left.clear()

    def cut(self):
        self.held.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.resumed.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                upstream = self.server.connect()
                for ends in [(client, upstream), (upstream, client)]:
                    threading.Thread(target=self.pass_on, args=ends, daemon=True).start()

    def pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if self.hold_after and self.hold_after in data and b"data: " in data:
                    # The hold falls within the next event, which the page must put together again.
                    end = data.index(b"\n\n", data.index(self.hold_after)) + 20
                    self.hold_after, self.held = None, target
                    target.sendall(data[:end])
                    self.resumed.wait()
                    data = data[end:]
                target.sendall(data)
        if source is self.held:
            self.client_left.set()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()
