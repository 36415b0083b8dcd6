"""Each folder of src/ includes only itself and the folders before it."""

import re

from checkout import ROOT

SOURCE = ROOT / "src"
LAYERS = [
    *("base", "quant", "formats", "text", "ops", "models", "backends"),
    *("placement", "cache", "cluster", "engine", "convert", "store", "server", "cli", "capi"),
]


def forbidden_includes(layer, text):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    includes = re.findall(r'^\s*#\s*include\s*["<]([^">]+)[">]', text, re.MULTILINE)
    return [path for path in includes if ".." in path or path.split("/")[0] in set(LAYERS) - set(allowed)]


def test_no_folder_includes_a_later_one():
    files = [path for path in SOURCE.rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    found = {path: forbidden_includes(path.relative_to(SOURCE).parts[0], path.read_text()) for path in files}
    assert {path: includes for path, includes in found.items() if includes} == {}


def test_the_check_sees_a_later_folder_however_it_is_spelled():
    text = '#include "base/log.h"\n#include "cli/a.h"\n# include <engine/b.h>\n#include "../store/c.h"\n'
    assert forbidden_includes("ops", text) == ["cli/a.h", "engine/b.h", "../store/c.h"]
