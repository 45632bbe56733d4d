"""What is measured: every table and sweep."""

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

RMA = [
    Row("put-8", "8-byte put"),
    Row("get-8", "8-byte get"),
    Row("fetch-add-8", "8-byte fetch-add"),
    Row("compare-swap-8", "8-byte compare-and-swap"),
    Row("sum-8", "Sum of one double"),
    Row("lock-put-unlock", "Lock, put, unlock"),
    Row("put-1m", "1 MiB put"),
    Row("get-1m", "1 MiB get"),
    Row("sum-1m", "1 MiB sum of doubles"),
    Row("strided-put", "Strided put"),
    Row("strided-sum", "Strided sum"),
    Row("fetch-add-beside-sums", "Fetch-add beside 4 KiB sums"),
    Row("pscw-put", "Put in a post/start/complete/wait epoch"),
    Row("put-fence", "Put and fence"),
]
MESSAGES = [
    Row("round-trip-8", "Round trip of 8 bytes"),
    Row("round-trip-1m", "Round trip of 1 MiB"),
    Row("isend-8", "8-byte Isend, 64 in flight"),
    Row("barrier", "Barrier"),
    Row("allreduce-8", "8-byte allreduce"),
    Row("allreduce-1m", "1 MiB allreduce"),
    Row("broadcast-1m", "1 MiB broadcast"),
    Row("pack-indexed", "Packing 4,096 irregular blocks, 80 KiB"),
    Row("pack-struct", "Packing two fields of 4,096 records, 128 KiB"),
]
FILES = [
    Row(f"{call}-{pattern}-{size}m", f"{call.capitalize()} of {size} MiB, {title}")
    for pattern, title, sizes in [
        ("block", "3-D blocks", [16, 160]),
        ("records", "interleaved 8-byte records", [2, 20]),
    ]
    for call in ["write", "read"]
    for size in sizes
]
GROWTH = [
    Row(f"{stem}-{count}", title.format(f"{count:,}"))
    for stem, title, fewest in [
        ("barriers", "Round trip beside {} nonblocking barriers", 1_000),
        ("attributes", "Setting, getting and deleting one of {} attributes", 1_000),
        ("waitany", "`MPI_Waitany` on {} receives", 1_000),
        ("testsome", "`MPI_Testsome` on {} receives", 1_000),
        ("regions", "Attaching and detaching one of {} regions", 1_000),
        ("unexpected", "Receiving one of {} unexpected messages", 10_000),
    ]
    for count in [fewest, 10 * fewest]
]


def pick(stems: str) -> list[Row]:
    rows = {row.stem: row for row in RMA + MESSAGES}
    return [rows[stem] for stem in stems.split()]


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
TCP_ROWS = pick(f"{TCP_PASSIVE} put-fence put-1m")

# Neighbours with one name are shown as one table.
TABLES = [
    Table(
        "allocated",
        "Allocated window",
        columns(EVERY, Job(), "/allocated"),
        RMA,
        "/allocated",
    ),
    Table("heap", "Window over heap memory", columns(EVERY, Job(), "/heap"), RMA, "/heap"),
    Table(
        "heap-computing",
        "Window over heap memory, target computing",
        columns(MPIS, Job(), "/heap/computing"),
        pick(f"{SMALL} {LONG} strided-put strided-sum"),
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
        pick(f"{TCP_PASSIVE} put-1m"),
        "/tcp/computing",
    ),
    Table("messages", "Messages, collectives and packing", columns(EVERY), MESSAGES),
    Table("growth", "Many objects", columns(MPIS[:2], Job("growth")), GROWTH, "/growth"),
    Table("files", "Collective I/O", columns(MPIS[:-1], Job("files")), FILES, "/files"),
    Table(
        "jobs",
        "Whole jobs",
        columns(MPIS, Job(ranks=8), "/allocated"),
        [Row("sum-fence", "Accumulate and fence, 8 ranks on 2 cores")],
        "/8-ranks",
    ),
    Table(
        "jobs",
        "Whole jobs",
        columns(MPIS, Job("start-up")),
        [
            Row("start-up", "Start-up and finalize", is_whole_job=True),
            Row("memory", "A rank's own memory after start-up"),
        ],
    ),
    application("halo", "Halo exchange"),
    application("matmul", "Matrix multiply"),
    Table(
        "shmem",
        "OpenSHMEM",
        # Open MPI's OpenSHMEM always runs on UCX.
        columns(["farside", "openmpi-ucx", "bare"], Job("shmem")),
        pick("put-8 get-8 fetch-add-8 put-1m"),
        "/shmem",
    ),
    against_itself(
        "rust",
        "The Rust API",
        Column("Rust", "farside", Job("rust"), "/allocated"),
        "C",
        pick(f"{SMALL} {LONG}"),
    ),
    against_itself(
        "rust",
        "The Rust API",
        Column("Rust", "farside", Job("rust")),
        "C",
        pick("round-trip-8 barrier allreduce-8"),
        window="",
    ),
    against_itself(
        "alloc-mem",
        "Window over MPI_Alloc_mem memory",
        Column("Alloc_mem", "farside", Job(), "/alloc-mem"),
        "Allocated",
        pick(f"{SMALL} put-1m sum-1m"),
    ),
    against_itself(
        "threads",
        "MPI_THREAD_MULTIPLE, with one thread",
        Column("Multiple", "farside", Job(options=("--threads",)), "/allocated"),
        "Single",
        pick(SMALL),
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
