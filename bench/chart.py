"""Draws the README's chart as SVG: ratios to llama.cpp, beside decode speed against depth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

WIDTH, TOP, BOTTOM, BAR_PITCH, LEAST_HEIGHT = 960, 56, 48, 26, 260
BARS_LEFT, BARS_WIDTH = 232, 190
CURVES_LEFT, CURVES_WIDTH = 530, 310
INK, GRID, BAR = "#24292f", "#d8dee4", "#c2412d"
# Okabe and Ito's colours, which most colour-blind readers can tell apart. The last is for llama.cpp.
COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#57606a"]


@dataclass
class Chart:
    model: str  # Of the curves.
    card: str = "GPU"
    ratios: dict[str, float] = field(default_factory=dict)
    depths: list[int] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)  # Tokens a second at each depth.


def text(x: float, y: float, words: str, anchor: str = "start", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{extra}>{escape(words)}</text>'


def title(x: float, words: str) -> str:
    return text(x, 28, words, extra=' font-weight="bold" font-size="14"')


def line(points: list[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def ticks(most: float) -> list[float]:
    """From 0 to at least `most`, in at most eight round steps."""
    most = max(most, 1)
    unit = 10.0 ** math.floor(math.log10(most / 8))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 8 >= most)
    return [step * i for i in range(math.ceil(most / step) + 1)]


def bars(chart: Chart, height: int) -> Iterator[str]:
    yield title(16, f"Speed over llama.cpp's: Q4_K_M, {chart.card}")
    scale = BARS_WIDTH / max(1, *chart.ratios.values())
    for place, (name, ratio) in enumerate(chart.ratios.items()):
        y = TOP + place * BAR_PITCH
        yield text(BARS_LEFT - 8, y + 13, name, "end")
        yield f'<rect x="{BARS_LEFT}" y="{y}" width="{ratio * scale:.1f}" height="18" fill="{BAR}"/>'
        yield text(BARS_LEFT + ratio * scale + 5, y + 13, f"{ratio:.2f}x")
    yield line([(BARS_LEFT + scale, TOP - 6), (BARS_LEFT + scale, TOP + height)], INK)
    yield text(BARS_LEFT + scale, TOP + height + 18, "llama.cpp", "middle")


def curves(chart: Chart, height: int) -> Iterator[str]:
    yield title(CURVES_LEFT - 34, f"Decode by cache type: {chart.model}, tokens a second")
    speeds, deepest = ticks(max(map(max, chart.curves.values()))), max(*chart.depths, 1)
    right = CURVES_LEFT + CURVES_WIDTH

    def at(depth: float, speed: float) -> tuple[float, float]:
        return CURVES_LEFT + CURVES_WIDTH * depth / deepest, TOP + height * (1 - speed / speeds[-1])

    for speed in speeds:
        yield line([at(0, speed), at(deepest, speed)], GRID)
        yield text(CURVES_LEFT - 6, at(0, speed)[1] + 4, f"{speed:g}", "end")
    for depth in (tick for tick in ticks(deepest) if tick <= deepest):
        yield text(at(depth, 0)[0], TOP + height + 18, f"{depth / 1000:g}k" if depth else "0", "middle")
    yield text(CURVES_LEFT + CURVES_WIDTH / 2, TOP + height + 36, "Tokens in the context", "middle")

    # Each name stands at its curve's end, or as far below as the one above it needs.
    colours, label_y = dict(zip(chart.curves, COLOURS, strict=False)), 0.0
    for name, values in sorted(chart.curves.items(), key=lambda curve: -curve[1][-1]):
        points = [at(*point) for point in zip(chart.depths, values, strict=True)]
        label_y = max(points[-1][1], label_y + 14)
        yield line(points, colours[name], 2)
        yield line([(right + 8, label_y), (right + 16, label_y)], colours[name], 8)
        yield text(right + 20, label_y + 4, name)


def draw(chart: Chart) -> str:
    height = max(BAR_PITCH * len(chart.ratios), LEAST_HEIGHT)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {TOP + height + BOTTOM}"'
        f' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(bars(chart, height) if chart.ratios else []),
        *(curves(chart, height) if chart.curves else []),
        "</svg>",
    ]
    return "\n".join(parts) + "\n"
