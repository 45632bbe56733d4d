"""The things that are compared: how to get each, build a benchmark for it, and run that."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "farside" / "peers"
JOB_SECONDS = 60

ONLY_TCP = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"}
# Open MPI does not select this component on one node, and sleeps for a second as it closes it.
OPENMPI = {"OMPI_MCA_btl": "^ofi"}
OPENMPI_ON_UCX = {
    **OPENMPI,
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_osc": "ucx",
    # Otherwise Open MPI declines UCX on a machine with no RDMA device.
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}


@dataclass(frozen=True)
class Job:
    """Which program runs, and how."""

    program: str = "mpi"  # or drawn, shmem, rust, or a name in apps/
    options: tuple[str, ...] = ()
    ranks: int = 2  # more than two share two cores
    tcp: bool = False
    fabric: str = "ofi"  # Farside's, over TCP


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, float]  # by the first word of their lines
    nanoseconds: float  # from starting the launcher to its end
    failure: str | None


@dataclass(frozen=True, eq=False)
class Library:
    """An MPI installation, or with no prefix the bare hardware."""

    name: str
    scratch: Path
    prefix: Path | None = None
    flags: tuple[str, ...] = ()
    binding: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    tcp_variables: dict[str, str] = field(default_factory=dict)

    @functools.cache
    def build(self, program: str) -> Path:
        if program == "rust":
            return cargo_build("--bench", "rust")
        output = self.scratch / f"{self.name}-{program}"
        command: list[str | Path] = ["cc", "-O3", "-march=native", BENCHES / "bare.c"]
        same_compiler = {**os.environ, "MPICH_CC": "cc", "OMPI_CC": "cc", "OSHMEM_CC": "cc"}
        same_compiler |= {"MPICH_FC": "gfortran", "OMPI_FC": "gfortran"}
        if self.prefix:
            folders = {"mpi": "mpi/*.c", "drawn": "drawn/*.[cf]*", "shmem": "shmem.c"}
            sources = folders.get(program, f"apps/{program}.c")
            wrapper = self.prefix / "bin" / {"shmem": "oshcc", "drawn": "mpifort"}.get(program, "mpicc")
            rpath = f"-Wl,-rpath,{self.prefix.resolve() / 'lib'}"
            command = [wrapper, "-O2", rpath, *sorted(BENCHES.glob(sources)), "-lm"]
        subprocess.run([*command, "-o", output], env=same_compiler, check=True)
        return output

    def command(self, job: Job) -> list[str]:
        program = [str(self.build(job.program)), *job.options]
        if not self.prefix:
            return [*program, "--tcp"] if job.tcp else program
        starter = self.prefix / "bin" / ("oshrun" if job.program == "shmem" else "mpiexec")
        launcher = [str(starter), *self.flags, "-n", str(job.ranks)]
        if job.ranks == 2:
            return [*launcher, *self.binding, *program]
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
        return ["taskset", "-c", cpus, *launcher, "--bind-to", "none", *program]

    def run(self, job: Job, rows: list[str]) -> Outcome:
        command = [*self.command(job), *rows]
        variables = {**os.environ, **self.variables, **(self.tcp_variables if job.tcp else {})}
        if job.tcp:
            variables["FARSIDE_FABRIC"] = job.fabric
        start = time.perf_counter_ns()
        with subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as launcher:
            # Not Popen's own time limit, whose polling would blur the time of start-up.
            alarm = threading.Timer(JOB_SECONDS, launcher.terminate)
            alarm.start()
            try:
                output, errors = launcher.communicate()
            finally:
                alarm.cancel()
            elapsed = time.perf_counter_ns() - start
        lines = [line.split() for line in output.splitlines()]
        figures = {words[0]: float(words[1]) for words in lines if words[2:3] in (["ns"], ["KiB"])}
        cause = " ".join(errors.split())[:200] or f"status {launcher.returncode}"
        if elapsed > JOB_SECONDS * 1e9:
            cause = f"no end in {JOB_SECONDS} s"
        return Outcome(figures, elapsed, cause if launcher.returncode else None)


def cargo_build(*target: str) -> Path:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    messages = subprocess.check_output(command, cwd=BENCHES.parent, text=True).splitlines()
    return Path([*filter(None, (json.loads(line).get("executable") for line in messages))][-1])


def farside(scratch: Path, prefix: Path | None) -> Library:
    if not prefix:
        prefix = scratch / "prefix"
        install: list[str | Path] = [cargo_build("--bin", "farside"), "install", "--prefix", prefix]
        subprocess.run(install, stdout=subprocess.DEVNULL, check=True)
    tcp = {"FARSIDE_RANKS_PER_NODE": "1", "UCX_TLS": "tcp,self"}
    return Library("farside", scratch, prefix, tcp_variables=tcp)


def peer(name: str, scratch: Path, prefix: Path | None) -> Library:
    prefix, binding = prefix or fetch(name.split("-")[0]), ("--bind-to", "core")
    if name.startswith("mpich"):
        tcp = {"MPIR_CVAR_NOLOCAL": "1", **ONLY_TCP}
        tcp["MPIR_CVAR_CH4_NETMOD"] = "ofi" if name == "mpich-ofi" else "ucx"
        return Library(name, scratch, prefix, (), binding, tcp_variables=tcp)
    variables = OPENMPI_ON_UCX if name == "openmpi-ucx" else OPENMPI
    flags = ("--allow-run-as-root", "--oversubscribe")
    return Library(name, scratch, prefix, flags, binding, variables)


def fetch(package: str) -> Path:
    prefix = CACHE / package
    if not (prefix / "bin/mpicc").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or say where {package} is with --{package}")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(prefix)]
        subprocess.run([*create, f"{package}=5"], stdout=sys.stderr, check=True)
    return prefix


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
