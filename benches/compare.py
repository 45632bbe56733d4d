#!/usr/bin/env python3
"""Builds the benchmarks for Farside, MPICH and Open MPI, runs them in turn and compares them.

A cell is the median over the rounds, and half their range as a share of it. The ratio is the
fastest peer's figure over Farside's, so above 1 Farside is better.
docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import fnmatch
import itertools
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import libraries
import plot
import report
from libraries import Library
from report import Results
from tables import EVERY, SWEEPS, TABLES, Column, Row, Table

PAGE = libraries.BENCHES.parent / "docs/performance.md"
# Few enough that the libraries' turns come close together, and drift hits them alike.
ROWS_PER_JOB = 7


def select(table: Table, patterns: list[str], names: list[str]) -> Table:
    """The wanted rows and columns of a table. A sweep is wanted whole, by its name."""

    def wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, p) or name.startswith(f"{p}/") for p in patterns)

    if table in SWEEPS:
        asked = any(pattern.startswith("sweep") for pattern in patterns) and wanted(table.name)
        rows = table.rows if asked or not patterns else []
    else:
        rows = [row for row in table.rows if not patterns or wanted(table.row_name(row))]
    columns = [column for column in table.columns if column.library in names]
    return replace(table, columns=columns, rows=rows if columns else [])


def sample(library: Library, column: Column, rows: list[Row], results: Results) -> None:
    """Adds one figure for each row. After a failure, another job takes the rows that remain."""
    rows = [row for row in rows if results.samples.get((column.title, row.stem)) != []]
    while rows:
        outcome = library.run(column.job, [row.stem + column.suffix for row in rows])
        missing = []
        for row in rows:
            figure = outcome.figures.get(row.stem + column.suffix)
            if row.is_whole_job and not outcome.failure:
                figure = outcome.nanoseconds
            if figure is None:
                missing.append(row)
            else:
                results.samples.setdefault((column.title, row.stem), []).append(figure)
        if not missing and outcome.failure and library.name == "farside":
            missing = rows[-1:]
        if not missing or (library.name == "bare" and not outcome.failure):
            return
        failed, *rows = missing
        results.samples[column.title, failed.stem] = []
        name, cause = results.table.row_name(failed), outcome.failure or "it printed no figure"
        print(f"{column.title} failed {name}: {cause}", file=sys.stderr)


def measure(table: Table, installed: dict[str, Library], rounds: int, is_sweep: bool) -> Results:
    results = Results(table, {})
    step = len(table.rows) if is_sweep else ROWS_PER_JOB
    if table.is_against_itself:
        # Its jobs are quick, and the differences that matter are small.
        rounds = 2 * rounds - 1
    for first in range(0, len(table.rows), step):
        rows = table.rows[first : first + step]
        for turn, column in itertools.product(range(rounds), table.columns):
            # Sweeps are long, and only Farside's are searched for cliffs.
            if not is_sweep or turn < (2 if column.library == "farside" else 1):
                sample(installed[column.library], column, rows, results)
        for row in rows:
            print(report.terminal_line(table.row_name(row), results.cells(row)), flush=True)
    return results


def write_manual(tables: list[Results], sweeps: list[Results]) -> None:
    page = PAGE.read_text()
    for name, parts in itertools.groupby(tables, lambda results: results.table.name):
        page = report.replace_section(page, name, report.markdown(list(parts)))
    if len(sweeps) == len(SWEEPS):
        cliffs = [f"- {each.table.title}: {cliff}." for each in sweeps for cliff in each.cliffs()]
        page = report.replace_section(page, "cliffs", "\n".join(cliffs) or "This run found none.")
    PAGE.write_text(page)


def draw(sweeps: list[Results], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for results in sweeps:
        name = results.table.name.removeprefix("sweep/").replace("/", "-")
        if any(results.samples.values()):
            (folder / f"{name}.svg").write_text(plot.svg(results))


def install(name: str, options: argparse.Namespace, scratch: Path) -> Library:
    if name == "farside":
        return libraries.farside(scratch, options.farside)
    if name == "bare":
        return Library(name, scratch)
    return libraries.peer(name, scratch, options.mpich if name == "mpich" else options.openmpi)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="such as put-8, '*/heap', sweep or sweep/get/tcp (default: all)")
    add("--list", action="store_true", help="name the rows and sweeps, and time nothing")
    add("--only", action="append", choices=EVERY, help="run this library; may be repeated")
    add("--rounds", type=int, default=3, help="jobs for each cell (default: 3)")
    add("--plots", type=Path, metavar="FOLDER", help="draw the sweeps there")
    add("--write", action="store_true", help="put the tables and plots into the manual")
    add(
        "--farside",
        type=Path,
        metavar="PREFIX",
        help="leaves out the Rust rows (default: build it)",
    )
    for peer in ["mpich", "openmpi"]:
        default, where = os.environ.get(f"{peer.upper()}_PREFIX"), libraries.CACHE / peer
        add(f"--{peer}", type=Path, metavar="PREFIX", default=default, help=f"default: {where}")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and options.only:
        parser.error("the manual shows every library, so --write cannot go with --only")
    return options


def main() -> int:
    options = parse_options()

    def selected(tables: list[Table]) -> list[Table]:
        # The Rust rows are always built from this checkout.
        tables = [table for table in tables if not (options.farside and table.name == "rust")]
        parts = [select(table, options.rows, options.only or EVERY) for table in tables]
        if options.write:
            # A table of the manual is measured whole.
            touched = {part.name for part in parts if part.rows}
            return [table for table in tables if table.name in touched]
        return [part for part in parts if part.rows]

    tables, sweeps = selected(TABLES), selected(SWEEPS)
    if not tables and not sweeps:
        sys.exit(f"no row matches {' '.join(options.rows)}; try --list")
    if options.list:
        rows = [table.row_name(row) for table in tables for row in table.rows]
        print(*rows, *(sweep.name for sweep in sweeps), sep="\n")
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        columns = [column for table in tables + sweeps for column in table.columns]
        names = sorted({column.library for column in columns})
        installed = {name: install(name, options, Path(scratch)) for name in names}
        for column in columns:
            installed[column.library].build(column.job.program)
        libraries.leave_only_loopback()

        measured: list[Results] = []
        for table in tables + sweeps:
            if not measured or measured[-1].table.name != table.name:
                print(f"\n{report.terminal_line(table.title, report.headings(table))}", flush=True)
            measured.append(measure(table, installed, options.rounds, table in sweeps))
            for cliff in measured[-1].cliffs() if table in sweeps else []:
                print(f"Cliff: {cliff}")

    if options.plots or options.write:
        draw(measured[len(tables) :], options.plots or PAGE.parent / "plots")
    if options.write:
        write_manual(measured[: len(tables)], measured[len(tables) :])
    return any(
        results.samples.get((column.title, row.stem)) == []
        for results in measured
        for column in results.table.columns
        for row in results.table.rows
        if column.library == "farside"
    )


if __name__ == "__main__":
    sys.exit(main())
