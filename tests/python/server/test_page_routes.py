"""What the server sends for the chat page, and that programs still get the health from /."""

import re

from checkout import ROOT
from serving import Server

WEB = ROOT / "web"
BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
JAVA = "text/html, image/gif, image/jpeg, */*; q=0.2"


def test_browsers_get_the_page_and_programs_the_health(random_server):
    page = random_server.get("/", headers=BROWSER)
    assert page.text == (WEB / "index.html").read_text()
    assert (page.headers["Content-Type"], page.headers["Vary"]) == ("text/html; charset=utf-8", "Accept")
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|\*|http|data:", policy)

    for headers in [{}, *({"Accept": kind} for kind in ("*/*", "application/json", JAVA))]:
        health = random_server.get("/", headers=headers)
        assert (health.json, health.headers["Vary"]) == ({"status": "ok"}, "Accept")
    assert random_server.request("HEAD", "/").status == 200
    assert random_server.get("/health", headers=BROWSER).json == {"status": "ok"}


def test_each_file_is_built_in_and_none_writes_markup(random_server):
    files = [path for path in WEB.iterdir() if path.suffix in (".js", ".css", ".svg")]
    assert files
    for path in files:
        assert random_server.get(f"/web/{path.name}").text == path.read_text()
        assert not re.search(
            r"innerHTML|outerHTML|insertAdjacentHTML|DOMParser|marked\.parse", path.read_text()
        )
    for path in ["/web/missing.js", "/web/../CMakeLists.txt", "/web/"]:
        assert random_server.get(path).status == 404


def test_no_webui_leaves_only_the_health(ruddle, random_model):
    with Server(ruddle, "-m", random_model, "--device", "cpu", "-t", 1, "--no-webui") as server:
        assert server.get("/", headers=BROWSER).json == {"status": "ok"}
        assert server.get("/web/app.js").status == 404
