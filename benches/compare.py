#!/usr/bin/env python3
"""Builds the benchmark for Farside, MPICH and Open MPI, runs them in turn and compares them.

A cell is the median over the rounds, and half their range as a share of it. The ratio is the
fastest peer's time over Farside's, so above 1 Farside is faster.
"""

from __future__ import annotations

import argparse
import ctypes
import fnmatch
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "farside" / "peers"
NAMES = ["farside", "mpich", "openmpi", "openmpi-ucx"]
TCP_ROWS = ["get-8", "fetch-add-8", "put-1m", "sum-1m", "strided-put", "put-fence"]
JOB_SECONDS = 30

OPENMPI_FLAGS = ["--allow-run-as-root", "--oversubscribe"]
UCX_VARIABLES = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_osc": "ucx",
    # Otherwise Open MPI declines UCX on a machine with no RDMA device.
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}
MPICH_TCP = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"}


@dataclass(frozen=True)
class Library:
    """One column: an MPI installation and the way to run it."""

    name: str
    prefix: Path
    flags: list[str] = field(default_factory=list)
    binding: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    tcp: dict[str, str] | None = None
    has_shmem: bool = False


@dataclass(frozen=True)
class Case:
    """One line: a row of the benchmark and the job that it runs in."""

    name: str
    row: str
    ranks: int = 2
    tcp: bool = False
    shmem: bool = False


def build_farside(scratch: Path) -> Path:
    prefix = scratch / "prefix"
    cargo = ["cargo", "run", "--release", "--package", "farside-cli", "--"]
    install = [*cargo, "install", "--prefix", str(prefix)]
    subprocess.run(install, cwd=BENCHES.parent, stdout=subprocess.DEVNULL, check=True)
    return prefix


def fetch_peer(package: str) -> Path:
    prefix = CACHE / package
    if not (prefix / "bin/mpicc").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or say where {package} is with --{package}")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(prefix)]
        subprocess.run([*create, f"{package}=5"], stdout=sys.stderr, check=True)
    return prefix


def find_library(name: str, options: argparse.Namespace, scratch: Path) -> Library:
    if name == "farside":
        tcp = {"FARSIDE_RANKS_PER_NODE": "1", "FARSIDE_FABRIC": options.tcp_fabric}
        tcp["UCX_TLS"] = MPICH_TCP["UCX_TLS"]
        return Library(name, options.farside or build_farside(scratch), tcp=tcp, has_shmem=True)
    binding = ["--bind-to", "core"]
    if name == "mpich":
        return Library(name, options.mpich or fetch_peer("mpich"), [], binding, tcp=MPICH_TCP)
    variables = UCX_VARIABLES if name == "openmpi-ucx" else {}
    prefix = options.openmpi or fetch_peer("openmpi")
    # Open MPI's OpenSHMEM always runs on UCX.
    return Library(name, prefix, OPENMPI_FLAGS, binding, variables, has_shmem=bool(variables))


def compile_benchmark(library: Library, program: Path) -> None:
    sources = [BENCHES / "bench.c", BENCHES / "rows.c"]
    same_compiler = {**os.environ, "MPICH_CC": "cc", "OMPI_CC": "cc", "OSHMEM_CC": "cc"}
    mpicc = library.prefix / "bin/mpicc"
    flags = ["-O2", f"-Wl,-rpath,{library.prefix.resolve() / 'lib'}"]
    subprocess.run([mpicc, *flags, *sources, "-o", program], env=same_compiler, check=True)
    if library.has_shmem:
        oshcc = [library.prefix / "bin/oshcc", *flags, BENCHES / "shmem.c"]
        subprocess.run([*oshcc, "-o", program.with_suffix(".shmem")], env=same_compiler, check=True)


def rows_of(program: Path | None) -> list[str]:
    return subprocess.check_output([program, "--list"], text=True).split() if program else []


def all_cases(program: Path) -> list[Case]:
    rows, shmem_rows = rows_of(program), rows_of(next(program.parent.glob("*.shmem"), None))
    return [
        *(Case(row, row) for row in rows if not row.startswith("sum-fence")),
        Case("sum-fence/8-ranks-2-cores", "sum-fence/allocated", ranks=8),
        Case("start-up", "start-up"),
        *(Case(f"{row}/tcp", f"{row}/allocated", tcp=True) for row in TCP_ROWS),
        *(Case(row, row, shmem=True) for row in shmem_rows),
    ]


def run_once(library: Library, program: Path, case: Case) -> float | None:
    """One job's nanoseconds for the case, or None after saying why it failed."""
    starter = "oshrun" if case.shmem else "mpiexec"
    program = program.with_suffix(".shmem") if case.shmem else program
    job = [str(library.prefix / "bin" / starter), *library.flags, "-n", str(case.ranks)]
    if case.ranks == 2:
        job += library.binding
    else:
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        job = ["taskset", "-c", cpus, *job, "--bind-to", "none"]
    variables = {**os.environ, **library.variables, **(case.tcp and library.tcp or {})}
    start = time.perf_counter_ns()
    with subprocess.Popen(
        [*job, str(program), case.row],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as launcher:
        # Not Popen's own time limit, whose polling would blur the time of start-up.
        alarm = threading.Timer(JOB_SECONDS, launcher.terminate)
        alarm.start()
        output = launcher.communicate()[0]
        elapsed = time.perf_counter_ns() - start
        alarm.cancel()
    if launcher.returncode == 0:
        if case.row == "start-up":
            return elapsed
        for words in map(str.split, output.splitlines()):
            if words[:1] == [case.row]:
                return float(words[1])
    late = elapsed > JOB_SECONDS * 1e9
    cause = f"no end in {JOB_SECONDS} s" if late else " ".join(output.split())[:200]
    print(f"{library.name} failed {case.name}: {cause}", file=sys.stderr)
    return None


def measure(
    case: Case, libraries: list[Library], scratch: Path, rounds: int
) -> dict[str, list[float]]:
    """Each library's times, or none if it failed. They alternate, so that drift hits all alike."""
    running = [library for library in libraries if not case.tcp or library.tcp]
    running = [library for library in running if not case.shmem or library.has_shmem]
    times: dict[str, list[float]] = {library.name: [] for library in running}
    for _ in range(rounds):
        for library in list(running):
            nanoseconds = run_once(library, scratch / library.name, case)
            if nanoseconds is None:
                running.remove(library)
                times[library.name].clear()
            else:
                times[library.name].append(nanoseconds)
    return times


def cell(times: list[float] | None) -> str:
    if not times:
        return "-" if times is None else "failed"
    median = statistics.median(times)
    spread = (max(times) - min(times)) / 2 / median
    return f"{median:,.{1 if median < 100 else 0}f} ±{spread:3.0%}"


def ratio(times: dict[str, list[float]]) -> str:
    medians = {name: statistics.median(each) for name, each in times.items() if each}
    ours = medians.pop("farside", None)
    return f"{min(medians.values()) / ours:.2f}x" if ours and medians else "-"


def print_line(name: str, cells: list[str], last: str) -> None:
    print(f"{name:32}{''.join(f'{text:>19}' for text in cells)}{last:>9}", flush=True)


def leave_only_loopback() -> None:
    """Moves this process to a network namespace of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    new_network, new_user = 0x4000_0000, 0x1000_0000
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(new_network | (new_user if user else 0)) != 0:
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], help="such as put-8, '*/heap' or '*-1m*' (default: all)")
    add("--farside", type=Path, metavar="PREFIX", help="default: build this checkout")
    for peer in ["mpich", "openmpi"]:
        add(
            f"--{peer}",
            type=Path,
            metavar="PREFIX",
            help=f"default: install it in {CACHE}",
            default=os.environ.get(f"{peer.upper()}_PREFIX"),
        )
    add("--only", action="append", choices=NAMES, help="run this library; may be repeated")
    add("--rounds", type=int, default=3, help="jobs for each cell (default: 3)")
    add("--tcp-fabric", choices=["ofi", "ucx"], default="ofi", help="Farside's, in the TCP rows")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    names = [name for name in NAMES if name in (options.only or NAMES)]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        libraries = [find_library(name, options, scratch) for name in names]
        for library in libraries:
            compile_benchmark(library, scratch / library.name)
        patterns = [*options.rows, *(f"{pattern}/*" for pattern in options.rows)]
        cases = all_cases(scratch / names[0])
        cases = [case for case in cases if any(fnmatch.fnmatch(case.name, p) for p in patterns)]
        if not cases:
            sys.exit(f"no row matches {' '.join(options.rows)}")

        leave_only_loopback()
        print_line("nanoseconds", names, "ratio")
        farside_failed = False
        for case in cases:
            times = measure(case, libraries, scratch, options.rounds)
            print_line(case.name, [cell(times.get(name)) for name in names], ratio(times))
            farside_failed |= times.get("farside") == []
    return int(farside_failed)


if __name__ == "__main__":
    sys.exit(main())
