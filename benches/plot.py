"""Draws a sweep as SVG: time and bandwidth against size, side by side."""

from __future__ import annotations

import math
from collections.abc import Callable

from report import Results, duration
from tables import SIZES

WIDTH, HEIGHT, PANEL_WIDTH, TOP, BOTTOM = 800, 250, 320, 46, 225
STYLES = {
    "farside": 'stroke="#d55e00" stroke-width="2.5"',
    "mpich": 'stroke="#0072b2"',
    "openmpi": 'stroke="#009e73"',
    "openmpi-ucx": 'stroke="#cc79a7"',
    "bare": 'stroke="#777" stroke-dasharray="4 3"',
}
SIZE_TICKS = {8: "8 B", 256: "256 B", 8 << 10: "8 KiB", 256 << 10: "256 KiB", 8 << 20: "8 MiB"}

# A value for each size, by library.
Curves = dict[str, dict[int, float]]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def line(points: list[tuple[float, float]], style: str = 'stroke="#ddd"') -> str:
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" {style}/>'


def panel(left: int, curves: Curves, label: Callable[[float], str]) -> list[str]:
    """Both axes are logarithmic."""
    powers = [math.log10(value) for curve in curves.values() for value in curve.values()]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(size: int) -> float:
        return left + PANEL_WIDTH * SIZES.index(size) / (len(SIZES) - 1)

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low)

    parts = []
    for value in (10.0**power for power in range(low, high + 1)):
        parts.append(line([(left, y(value)), (left + PANEL_WIDTH, y(value))]))
        parts.append(text(left - 5, y(value) + 4, label(value), "end"))
    for size, name in SIZE_TICKS.items():
        parts.append(line([(x(size), TOP), (x(size), BOTTOM)]))
        parts.append(text(x(size), BOTTOM + 16, name, "middle"))
    for library, curve in reversed(curves.items()):
        parts.append(line([(x(size), y(value)) for size, value in curve.items()], STYLES[library]))
    return parts


def svg(results: Results) -> str:
    table = results.table
    times: Curves = {}
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>']
    parts.append(f'<text x="8" y="22" font-size="14" font-weight="bold">{table.title}</text>')
    for place, column in enumerate(reversed(table.columns), start=1):
        left = WIDTH - 120 * place
        parts.append(line([(left, 18), (left + 18, 18)], STYLES[column.library]))
        parts.append(text(left + 22, 22, column.title))
    for column in table.columns:
        medians = zip(SIZES, (results.median(column, row) for row in table.rows))
        times[column.library] = {size: median for size, median in medians if median}
    # A round trip moves its data twice.
    trips = 2 if "round-trip" in table.name else 1
    rates = {
        library: {size: trips * size / time for size, time in curve.items()}
        for library, curve in times.items()
    }
    parts += panel(60, times, lambda time: duration(time).replace(".00", "").replace(".0", ""))
    parts += panel(
        470, rates, lambda rate: f"{rate:g} GB/s" if rate >= 1 else f"{rate * 1e3:g} MB/s"
    )
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="11"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
