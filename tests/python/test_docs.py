"""The manual's links lead somewhere, and its commands and flags are the program's."""

import re
import shlex
from itertools import takewhile

import pytest
from checkout import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`]+)`")
FLAG = re.compile(r"(?<![\w*-])--?[a-z][\w-]*(?![\w*-])")
# The project's other programs, whose flags the pages name too.
TOOLS = [*(ROOT / "bench").glob("*.py"), ROOT / "src/backends/harness/ops_main.cpp"]
MPIRUN_FLAGS = {"--bind-to"}
# The help of a flag that is taken only so that llama.cpp's command lines work.
WITHOUT_EFFECT = re.compile("Always so|Has no effect|never computed")


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(text):
    return CODE_BLOCK.sub("", text)


def anchors_in(text):
    """As GitHub makes them from the headings, with a number after each repeat."""
    headings = re.findall(r"^#+ (.*)", prose_of(text), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{names[:i].count(name)}" if name in names[:i] else name for i, name in enumerate(names)}


def links_in(text):
    targets = re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', CODE_SPAN.sub("", prose_of(text)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def broken_links(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors_in(text_of(target)))

    return [link for link in links_in(text_of(page)) if not resolves(link)]


def invocations_in(text):
    """The command and the flags of each `ruddle COMMAND ...` in a code block or span."""
    blocks = [code.replace("\\\n", " ") for _, code in CODE_BLOCK.findall(text)]
    spans = [span.replace("\n", " ") for span in CODE_SPAN.findall(prose_of(text))]
    for line in "\n".join(blocks).splitlines() + spans:
        for call in re.finditer(r"(?:^|[$|] |build/|mpirun .*? |-np \d+ )ruddle (?=[a-z])", line):
            rest = shlex.split(line[call.end() :], comments=True)
            command, *words = takewhile(lambda word: word not in ("|", ">", "&", "&&", ":"), rest)
            flags = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
            yield "bench --server" if "--server" in flags else command, flags


def lone_flags_in(text):
    """Those in code spans that start with a flag, and so name no program."""
    spans = [span for span in CODE_SPAN.findall(prose_of(text)) if FLAG.match(span)]
    return {flag for span in spans for flag in FLAG.findall(re.sub(r"([\"']).*?\1", "", span, flags=re.S))}


@pytest.fixture(scope="module")
def commands(session_ruddle):
    """For each command, the spellings and the help of each of its flags."""

    def flags_of(*command):
        entries = re.split(r"\n  (?=-)", session_ruddle(*command, "--help").stdout)[1:]
        aliases = [re.findall(r"\(also (-[^)]*)\)", entry) for entry in entries]
        return [
            (set(FLAG.findall(" ".join([entry.split()[0], *others]))), entry)
            for entry, others in zip(entries, aliases, strict=True)
        ]

    names = re.findall(r"^  ([a-z-]+)  ", session_ruddle("--help").stdout, re.MULTILINE)
    assert {"run", "serve", "build-kernels"} <= set(names)
    return {name: flags_of(name) for name in names} | {"bench --server": flags_of("bench", "--server=URL")}


def spellings(flags):
    return {name for names, _ in flags for name in names}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_in_the_checkout_exist(page):
    # A path stops before a placeholder in capitals.
    paths = re.findall(
        r"(?<![\w/.-])(?:bench|examples|packaging|src|tests|tools)/[a-z0-9_/.*-]*", text_of(page)
    )
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("./")))] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_in(text_of(PAGES[0]))}
    assert set(PAGES[1:]) - linked == set()


def test_the_pages_that_the_source_points_to_exist():
    folders = ("bench", "include", "packaging", "python", "src", "tools", "web")
    suffixes = {".cfg", ".cpp", ".h", ".js", ".py", ".txt"}
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in suffixes]
    named = {name for path in files for name in re.findall(r"\bdocs/[\w-]+\.md", text_of(path))}
    assert named and {name for name in named if not (ROOT / name).exists()} == set()


def test_the_table_of_commands_has_each_command(commands):
    table = text_of(ROOT / "docs/commands.md").partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    assert set(CODE_SPAN.findall(" ".join(cells))) == set(commands) - {"bench --server"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_in_a_page_exist(page, commands):
    for command, flags in invocations_in(text_of(page)):
        assert command in commands
        assert flags - spellings(commands[command]) == set(), command
    known = {name for flags in commands.values() for name in spellings(flags)}
    known |= {name for tool in TOOLS for name in re.findall(r'"(--[a-z-]+)"', text_of(tool))}
    assert lone_flags_in(text_of(page)) - known - MPIRUN_FLAGS == set()


def test_some_page_names_each_flag(commands):
    named = {flag for page in PAGES for flag in FLAG.findall(text_of(page))}
    missing = {
        (command, max(names, key=len))
        for command, flags in commands.items()
        for names, entry in flags
        if not names & named and not WITHOUT_EFFECT.search(entry)
    }
    assert missing == set()


def test_the_checks_see_mistakes(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# llama.cpp's `names`\n[a](#llamacpps-names) [b](page.md#gone) [c](gone.md) [d](https://example.org)\n"
        "```sh\n# not a heading\ngit diff | ruddle run m -p 'a | -b' \\\n  --gone=1  # --comment\n```\n"
        "[e](#not-a-heading), `ruddle plan\n--old`, `-x 1 --y` and `--draft-*`\n"
    )
    assert broken_links(page) == ["page.md#gone", "gone.md", "#not-a-heading"]
    assert list(invocations_in(text_of(page))) == [("run", {"-p", "--gone"}), ("plan", {"--old"})]
    assert lone_flags_in(text_of(page)) == {"-x", "--y"}
