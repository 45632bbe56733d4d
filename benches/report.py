"""Turns measurements into cells, ratios and cliffs, for a terminal and for the manual."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass

from tables import Column, Row, Table

# The target of a "computing" row stays away for 40 ms.
STALL_NANOSECONDS = 20e6
# Twice the size may take twice the time. These leave room for noise.
CLIFF_RISE, CLIFF_FALL = 3.0, 0.7


@dataclass
class Results:
    table: Table
    # By a column's title and a row's stem. An empty list is a failure.
    samples: dict[tuple[str, str], list[float]]

    def median(self, column: Column, row: Row) -> float | None:
        samples = self.samples.get((column.title, row.stem))
        return statistics.median(samples) if samples else None

    def stalls(self, column: Column, row: Row) -> bool:
        return "computing" in column.suffix and (self.median(column, row) or 0) > STALL_NANOSECONDS

    def cell(self, column: Column, row: Row) -> str:
        samples, median = self.samples.get((column.title, row.stem)), self.median(column, row)
        if not samples or not median:
            return "-" if samples is None else "failed"
        if self.stalls(column, row):
            return "stalls"
        if max(samples) > 10 * min(samples):
            return f"{duration(min(samples))} to {duration(max(samples))}"
        spread = (max(samples) - min(samples)) / 2 / median
        figure = f"{median:,.0f} KiB" if row.stem == "memory" else duration(median)
        return figure if len(samples) == 1 else f"{figure} ±{spread:.0%}"

    def ratio(self, row: Row) -> float | None:
        first, *others = self.table.columns
        rivals = [c for c in others if c.library != "bare" and not self.stalls(c, row)]
        best = min(filter(None, (self.median(column, row) for column in rivals)), default=None)
        ours = self.median(first, row) if first.library == "farside" else None
        return best / ours if best and ours else None

    def cells(self, row: Row) -> list[str]:
        """One for each column, then the ratio."""
        ratio = self.ratio(row)
        figures = [self.cell(column, row) for column in self.table.columns]
        return [*figures, f"{ratio:.2f}" if ratio else "-"]

    def cliffs(self) -> list[str]:
        """Where, in a sweep, Farside's time leaps or drops, and the hardware's does not."""
        by_library = {column.library: column for column in self.table.columns}

        def growth(library: str, small: Row, large: Row) -> float | None:
            # Noise only ever adds time.
            title = by_library[library].title if library in by_library else ""
            before, after = (self.samples.get((title, row.stem)) for row in (small, large))
            return min(after) / min(before) if before and after else None

        found = []
        for small, large in zip(self.table.rows, self.table.rows[1:]):
            ours, caches = growth("farside", small, large), growth("bare", small, large) or 2
            if ours and not CLIFF_FALL < ours < CLIFF_RISE * max(1, caches / 2):
                found.append(f"{large.title} takes {ours:.2f} times as long as {small.title}")
        return found


def duration(nanoseconds: float) -> str:
    scale, unit = next(
        (scale, unit)
        for scale, unit in [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")]
        if nanoseconds >= scale or scale == 1
    )
    value = nanoseconds / scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def headings(table: Table) -> list[str]:
    return [*(column.title for column in table.columns), "Ratio"]


def terminal_line(name: str, cells: list[str]) -> str:
    *figures, ratio = cells
    return f"{name:44}{''.join(f'{text:>16}' for text in figures)}{ratio:>8}"


def markdown(parts: list[Results]) -> str:
    """One table for parts that have the same columns."""
    head = ["", *headings(parts[0].table)]
    body = [[row.title, *part.cells(row)] for part in parts for row in part.table.rows]
    rule = "|---|" + "---:|" * (len(head) - 1)
    lines = [f"| {' | '.join(line)} |" for line in [head, *body]]
    return "\n".join([lines[0], rule, *lines[1:]])


def replace_section(page: str, name: str, text: str) -> str:
    """Replaces what stands between `<!-- NAME -->` and the next `<!-- end -->`."""
    section = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    if not section.search(page):
        raise SystemExit(f"the page has no <!-- {name} --> section")
    return section.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page)
