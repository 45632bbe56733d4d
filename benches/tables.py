"""What is measured: every table and sweep, and the ratio that each row aims for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from libraries import Job

TITLES = {
    "farside": "Farside",
    "mpich": "MPICH",
    "openmpi": "Open MPI",
    "openmpi-ucx": "Open MPI on UCX",
    "bare": "Bare",
}


@dataclass(frozen=True)
class Row:
    stem: str
    title: str
    goal: float | None = None
    is_whole_job: bool = False  # the figure is the launcher's time, not one that the job prints


@dataclass(frozen=True)
class Column:
    title: str
    library: str
    job: Job
    suffix: str = ""  # completes a row's stem for this column's program


@dataclass(frozen=True)
class Table:
    """The first column is compared with the best of the others, bare hardware aside."""

    name: str
    title: str
    columns: list[Column]
    rows: list[Row]
    suffix: str = ""  # completes a row's stem on our command line

    @property
    def is_against_itself(self) -> bool:
        return sum(column.library == "farside" for column in self.columns) > 1

    def row_name(self, row: Row) -> str:
        return row.stem + self.suffix


def columns(libraries: list[str], job: Job = Job(), suffix: str = "") -> list[Column]:
    return [Column(TITLES[name], name, job, suffix) for name in libraries]


EVERY = list(TITLES)
MPIS = EVERY[:-1]
OVER_TCP = ["farside", "mpich", "bare"]

# A stem, its title, and the goals for an allocated window and for one over heap memory.
RMA = [
    ("put-8", "8-byte put", 4, 1.2),
    ("get-8", "8-byte get", 4, 1.2),
    ("fetch-add-8", "8-byte fetch-add", 4, 1.2),
    ("compare-swap-8", "8-byte compare-and-swap", 4, 1),
    ("sum-8", "Sum of one double", 4, 1),
    ("lock-put-unlock", "Lock, put, unlock", 1.5, 1.2),
    ("put-1m", "1 MiB put", 0.95, 1.2),
    ("get-1m", "1 MiB get", 0.95, 1.2),
    ("sum-1m", "1 MiB sum of doubles", 0.95, 2),
    ("strided-put", "Strided put", 1, 3),
    ("strided-sum", "Strided sum", 10, 3),
    ("fetch-add-beside-sums", "Fetch-add beside 4 KiB sums", 1.5, 1),
    ("pscw-put", "Put in a post/start/complete/wait epoch", 1.2, 1),
    ("put-fence", "Put and fence", 1, 1.2),
]
ALLOCATED = [Row(stem, title, goal) for stem, title, goal, _ in RMA]
HEAP = [Row(stem, title, goal) for stem, title, _, goal in RMA]
MESSAGES = [
    Row("round-trip-8", "Round trip of 8 bytes", 1),
    Row("round-trip-1m", "Round trip of 1 MiB", 1),
    Row("isend-8", "8-byte Isend, 64 in flight"),
    Row("barrier", "Barrier", 1),
    Row("allreduce-8", "8-byte allreduce", 1),
    Row("allreduce-1m", "1 MiB allreduce", 1.2),
    Row("broadcast-1m", "1 MiB broadcast", 1.2),
    Row("pack-indexed", "Packing 4,096 irregular blocks, 80 KiB"),
    Row("pack-struct", "Packing two fields of 4,096 records, 128 KiB"),
]
FILES = [
    Row(f"{call}-{pattern}-{size}m", f"{call.capitalize()} of {size} MiB, {title}", 1)
    for pattern, title, sizes in [
        ("block", "3-D blocks", [16, 160]),
        ("records", "interleaved 8-byte records", [2, 20]),
    ]
    for call in ["write", "read"]
    for size in sizes
]


def pick(stems: str, goal: float | None) -> list[Row]:
    rows = {row.stem: row for row in ALLOCATED + MESSAGES}
    return [replace(rows[stem], goal=goal) for stem in stems.split()]


def application(name: str, title: str) -> Table:
    rows = [
        Row(f"{name}/whole", f"{title}, whole job", is_whole_job=True),
        Row(f"{name}/inside", f"{title}, from `MPI_Init` to `MPI_Finalize`"),
    ]
    return Table("jobs", "Whole jobs", columns(MPIS, Job(name)), rows)


def against_itself(
    name: str, title: str, variant: Column, usual: str, rows: list[Row], window: str = "/allocated"
) -> Table:
    return Table(name, title, [variant, Column(usual, "farside", Job(), window)], rows, f"/{name}")


SMALL = "put-8 get-8 fetch-add-8 compare-swap-8 sum-8"
LONG = "lock-put-unlock put-1m get-1m sum-1m"
TCP = Job(tcp=True)
TCP_PASSIVE = "get-8 fetch-add-8 sum-1m strided-put"
TCP_ROWS = pick(f"{TCP_PASSIVE} put-fence", 1) + pick("put-1m", 0.9)

# Neighbours with one name are shown as one table.
TABLES = [
    Table(
        "allocated",
        "Allocated window",
        columns(EVERY, Job(), "/allocated"),
        ALLOCATED,
        "/allocated",
    ),
    Table("heap", "Window over heap memory", columns(EVERY, Job(), "/heap"), HEAP, "/heap"),
    Table(
        "heap-computing",
        "Window over heap memory, target computing",
        columns(MPIS, Job(), "/heap/computing"),
        pick(f"{SMALL} {LONG} strided-put strided-sum", None),
        "/heap/computing",
    ),
    Table("tcp", "TCP on loopback", columns(OVER_TCP, TCP, "/allocated"), TCP_ROWS, "/tcp"),
    Table(
        "tcp-ucx",
        "TCP on loopback, both on UCX",
        columns(OVER_TCP[:-1], replace(TCP, fabric="ucx"), "/allocated"),
        TCP_ROWS,
        "/tcp-ucx",
    ),
    Table(
        "tcp-computing",
        "TCP on loopback, target computing",
        columns(OVER_TCP[:-1], TCP, "/allocated/computing"),
        pick(f"{TCP_PASSIVE} put-1m", None),
        "/tcp/computing",
    ),
    Table("messages", "Messages, collectives and packing", columns(EVERY), MESSAGES),
    Table("files", "Collective I/O", columns(MPIS[:-1], Job("files")), FILES, "/files"),
    Table(
        "jobs",
        "Whole jobs",
        columns(MPIS, Job(ranks=8), "/allocated"),
        [Row("sum-fence", "Accumulate and fence, 8 ranks on 2 cores", 1)],
        "/8-ranks",
    ),
    Table(
        "jobs",
        "Whole jobs",
        columns(MPIS, Job("start-up")),
        [
            Row("start-up", "Start-up and finalize", 10, is_whole_job=True),
            Row("memory", "A rank's own memory after start-up", 1),
        ],
    ),
    application("halo", "Halo exchange"),
    application("matmul", "Matrix multiply"),
    Table(
        "shmem",
        "OpenSHMEM",
        # Open MPI's OpenSHMEM always runs on UCX.
        columns(["farside", "openmpi-ucx", "bare"], Job("shmem")),
        pick("put-8 get-8 fetch-add-8 put-1m", None),
        "/shmem",
    ),
    against_itself(
        "rust",
        "The Rust API",
        Column("Rust", "farside", Job("rust"), "/allocated"),
        "C",
        pick(f"{SMALL} {LONG}", 1),
    ),
    against_itself(
        "rust",
        "The Rust API",
        Column("Rust", "farside", Job("rust")),
        "C",
        pick("round-trip-8 barrier allreduce-8", 1),
        window="",
    ),
    against_itself(
        "alloc-mem",
        "Window over MPI_Alloc_mem memory",
        Column("Alloc_mem", "farside", Job(), "/alloc-mem"),
        "Allocated",
        pick(f"{SMALL} put-1m sum-1m", 1),
    ),
    against_itself(
        "threads",
        "MPI_THREAD_MULTIPLE, with one thread",
        Column("Multiple", "farside", Job(options=("--threads",)), "/allocated"),
        "Single",
        pick(SMALL, 1 / 1.2),
    ),
]

SIZES = [8 << step for step in range(24)]


def size_name(size: int) -> str:
    return f"{size >> 20}m" if size >> 20 else f"{size >> 10}k" if size >> 10 else str(size)


def sweep(operation: str, title: str, window: str = "", tcp: bool = False) -> Table:
    """A table with a row for every size."""
    place = "/tcp" if tcp else window
    rows = [Row(f"{operation}-{size_name(size)}", size_name(size)) for size in SIZES]
    job = Job(options=("--brief",), tcp=tcp)
    sweepers = columns(OVER_TCP if tcp else EVERY, job, window)
    return Table(f"sweep/{operation}{place}", title, sweepers, rows, place)


SWEEPS = [
    sweep("put", "Put, allocated window", "/allocated"),
    sweep("get", "Get, allocated window", "/allocated"),
    sweep("sum", "Sum, allocated window", "/allocated"),
    sweep("put", "Put, heap memory", "/heap"),
    sweep("get", "Get, heap memory", "/heap"),
    sweep("sum", "Sum, heap memory", "/heap"),
    sweep("put", "Put, TCP", "/allocated", tcp=True),
    sweep("get", "Get, TCP", "/allocated", tcp=True),
    sweep("round-trip", "Round trip"),
    sweep("allreduce", "Allreduce"),
    sweep("broadcast", "Broadcast"),
]
