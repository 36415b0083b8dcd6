"""bench/table.py and its chart. A script with fixed figures stands in for llama.cpp."""

import random
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from chart import Chart, draw, ticks
from checkout import ROOT

PEER = """#!/bin/sh
case $0 in
*batched-bench) echo '{"pl": 8, "speed_tg": 30}'; echo '{"pl": 32, "speed_tg": 70}' ;;
*completion) echo word ;;
*) cat <<END ;;
[{"n_prompt": 512, "n_gen": 0, "n_depth": 0, "flash_attn": true, "samples_ts": [9, 10, 11]},
 {"n_prompt": 512, "n_gen": 0, "n_depth": 0, "flash_attn": false, "samples_ts": [1, 2, 90]},
 {"n_prompt": 0, "n_gen": 128, "n_depth": 0, "samples_ts": [20]}]
END
esac
"""


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall("{*}text")]


def test_each_row_has_the_ratio_to_the_peers_best_setting(ruddle, random_model, tmp_path):
    for name in ("llama-bench", "llama-batched-bench", "llama-completion"):
        (tmp_path / name).write_text(PEER)
        (tmp_path / name).chmod(0o755)
    shutil.copy(random_model, tmp_path / "qwen2.5-7b.gguf")
    command = [sys.executable, ROOT / "bench/table.py", "--llama-cpp", tmp_path, "--models", tmp_path]
    command += ["--ruddle", ruddle.binary, "--device", "cpu", "--rounds", "1", "--repeats", "1"]
    command += [
        "--parts",
        "7b",
        "streams",
        "depths",
        "--depths",
        "0",
        "64",
        "--chart",
        tmp_path / "chart.svg",
    ]
    output = subprocess.check_output(command, env=ruddle.env, text=True)

    ratios, depths = (
        [line[2:-2].split(" | ") for line in part.splitlines()[2:]] for part in output.split("\n\n")
    )
    assert [(row[2], row[4].split()[0]) for row in ratios] == [
        ("pp512", "10.0"),
        ("tg128", "20.0"),
        ("8 streams", "30.0"),
        ("32 streams", "70.0"),
    ]
    assert ratios[0][6] == "flash_attn=True"
    chart = texts((tmp_path / "chart.svg").read_text())
    for _, _, _, ours, theirs, ratio, _ in ratios:
        speeds = [float(cell.split()[0].replace(",", "")) for cell in (ours, theirs)]
        assert float(ratio[:-1]) == pytest.approx(speeds[0] / speeds[1], rel=0.01) and ratio in chart
    assert len(depths) == 7 and all(len(row) == 3 and row[0] in chart for row in depths)


def test_ticks_are_few_and_cover_any_range():
    generator = random.Random(0)
    for most in [0, 1, 8, 131000, *(10 ** generator.uniform(-1, 7) for _ in range(500))]:
        found = ticks(most)
        assert found[0] == 0 and found[-1] >= most * (1 - 1e-9) and 4 <= len(found) <= 9


def test_a_cards_name_stays_text_in_the_chart():
    svg = draw(Chart("model", card="<b>A & B</b>", ratios={"test": 2}))
    assert any("<b>A & B</b>" in text for text in texts(svg))
