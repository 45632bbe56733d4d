#!/usr/bin/env python3
"""Times operations that are drawn from a seed, on Farside, MPICH and Open MPI.

A draw's ratio is the fastest peer's time over Farside's, so above 1 Farside is better. The report
has each class's geometric mean and worst ratio, and the ten worst draws.
docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import libraries
import report
from libraries import Job, Library

CLASSES = {
    "allocated-small": "One-sided, up to 64 bytes, allocated window",
    "allocated": "Other one-sided draws on allocated windows",
    "heap-small": "Heap and dynamic windows, up to 64 bytes",
    "heap": "Other draws on those",
    "messages": "Messages, collectives and constructors",
}
# Few enough that the libraries' turns come close together, and drift hits them alike.
DRAWS_PER_JOB = 25


@dataclass
class Draw:
    index: str
    kind: str
    description: str
    # Nanoseconds, by library. An empty list is a failure.
    times: dict[str, list[float]] = field(default_factory=dict)

    def best(self, of_farside: bool) -> float | None:
        samples = [it for name, it in self.times.items() if (name == "farside") == of_farside]
        return min((statistics.median(it) for it in samples if it), default=None)

    def ratio(self) -> float | None:
        ours, theirs = self.best(True), self.best(False)
        return theirs / ours if ours and theirs else None

    def line(self) -> str:
        times = [report.duration(self.best(it) or 0) for it in (True, False)]
        return f"{self.ratio() or 0:6.2f} {times[0]:>9} {times[1]:>9} {self.index:>4} {self.description}"


def list_draws(library: Library, seed: int, indices: list[int]) -> list[Draw]:
    command = [str(library.build("drawn")), str(seed), "--list", *map(str, indices)]
    lines = subprocess.check_output(command, text=True).splitlines()
    fields = (line.split("\t") for line in lines)
    return [Draw(index, kind, description) for index, kind, description in fields]


def sample(library: Library, job: Job, draws: list[Draw]) -> None:
    """Adds one time to each draw. After a failure, another job takes the draws that remain."""
    draws = [draw for draw in draws if draw.times.get(library.name) != []]
    while draws:
        outcome = library.run(job, [draw.index for draw in draws])
        for draw in draws:
            if draw.index in outcome.figures:
                draw.times.setdefault(library.name, []).append(outcome.figures[draw.index])
        missing = [draw for draw in draws if draw.index not in outcome.figures]
        if not missing:
            return
        failed, *draws = missing
        failed.times[library.name] = []
        print(f"{library.name} failed draw {failed.index}: {outcome.failure}", file=sys.stderr)


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    loop = ["taskset", "-c", cpus, "sh", "-c", "while :; do :; done"]
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen(loop)).kill)
        yield


def print_report(draws: list[Draw], worst: int) -> None:
    print("| Draws | Number | Geometric mean | Worst |\n|---|---:|---:|---:|")
    for kind, title in CLASSES.items():
        ratios = [ratio for draw in draws if draw.kind == kind and (ratio := draw.ratio())]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"| {title} | {len(ratios)} | {mean:.2f} | {min(ratios):.2f} |")
    print(f"\n{'Ratio':>6} {'Farside':>9} {'Best peer':>9} Draw")
    for draw in sorted(draws, key=lambda it: it.ratio() or 0)[:worst]:
        print(draw.line())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("indices", nargs="*", type=int, help="the draws to time (default: the first --draws)")
    add("--seed", type=int, default=random.randrange(1_000_000), help="default: a fresh one")
    add("--draws", type=int, default=300, help="default: 300")
    add("--class", dest="kinds", action="append", choices=CLASSES, help="may be repeated")
    add("--rounds", type=int, default=3, help="jobs for each time (default: 3)")
    add("--worst", type=int, default=10, help="how many draws to show (default: 10)")
    add("--ranks", type=int, default=2, help="an even number; more than two share two cores")
    add("--busy", type=int, default=0, help="unrelated busy processes on the same cores")
    add("--tcp", action="store_true", help="over TCP on loopback, beside MPICH on UCX and on libfabric")
    add("--farside", type=Path, metavar="PREFIX", help="default: build this checkout")
    for peer in ["mpich", "openmpi"]:
        default = os.environ.get(f"{peer.upper()}_PREFIX")
        add(f"--{peer}", type=Path, metavar="PREFIX", default=default)
    options = parser.parse_args()
    if options.ranks < 2 or options.ranks % 2 or options.rounds < 1:
        parser.error("--ranks must be even and positive, and --rounds at least 1")
    return options


def main() -> int:
    options = parse_options()
    job = Job("drawn", (str(options.seed),), options.ranks, options.tcp)
    with tempfile.TemporaryDirectory() as folder:
        scratch, peers = Path(folder), ["mpich", "mpich-ofi" if options.tcp else "openmpi"]
        installed = [libraries.farside(scratch, options.farside)]
        for name in peers:
            installed.append(libraries.peer(name, scratch, getattr(options, name.split("-")[0])))
        draws = list_draws(installed[0], options.seed, options.indices or [*range(options.draws)])
        draws = [draw for draw in draws if draw.kind in (options.kinds or CLASSES)]
        libraries.leave_only_loopback()
        print(f"Seed {options.seed}\n", flush=True)
        with busy_processes(options.busy):
            for first in range(0, len(draws), DRAWS_PER_JOB):
                for library in installed * options.rounds:
                    sample(library, job, draws[first : first + DRAWS_PER_JOB])
    print_report(draws, options.worst)
    return any(draw.best(of_farside=True) is None for draw in draws)


if __name__ == "__main__":
    sys.exit(main())
