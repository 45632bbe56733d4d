/* Collectives among all ranks. The root moves on with each call, so that none can run ahead. */
#include "drawn.h"

#include <stdlib.h>

typedef enum {
    BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, ALLTOALLV,
    REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN
} Kind;
enum { SENT = 0x3f, UNTOUCHED = 0x41 };

static Kind kind;
static int count, is_nonblocking, root, *counts, *starts;
static Element element;
static MPI_Op op;
static MPI_Comm comm;
static char *sent, *received;

static const char *draw(void) {
    const char *kinds[] = {"barrier",   "bcast",  "gather",    "scatter",        "allgather", "alltoall",
                           "alltoallv", "reduce", "allreduce", "reduce_scatter", "scan"};
    kind = below(4) ? below(COUNT_OF(kinds)) : below(3) ? ALLREDUCE : BCAST;
    is_nonblocking = below(4) == 0;
    describe("%s%s", is_nonblocking ? "i" : "", kinds[kind]);
    element = draw_element();
    if (kind >= REDUCE) op = draw_op(element);
    count = 1 + (below(3) ? between(4, 1 << 20) : between(4, 64)) / element.bytes;
    if (kind != BARRIER) describe(" of %d %s", count, element.name);
    return "messages";
}

static void set_up(void) {
    comm = draw_communicator();
    size_t bytes = (size_t)size * count * element.bytes;
    sent = filled(bytes, SENT);
    received = filled(bytes, kind == BCAST && rank == 0 ? SENT : UNTOUCHED);
    counts = (int *)filled(size * sizeof(int), 0), starts = (int *)filled(size * sizeof(int), 0);
    for (int i = 0; i < size; i++) counts[i] = count, starts[i] = i * count;
    root = 0;
}

#define CALL(blocking, nonblocking, ...)                                                           \
    if (!is_nonblocking) blocking(__VA_ARGS__);                                                    \
    else nonblocking(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);                \
    break
#define BLOCKS sent, count, element.type, received, count, element.type
#define OPERANDS sent, received, count, element.type, op

static void run(long iterations) {
    MPI_Request request;
    for (; iterations--; root = root + 1 < size ? root + 1 : 0) switch (kind) {
        case BARRIER: CALL(MPI_Barrier, MPI_Ibarrier, comm);
        case BCAST: CALL(MPI_Bcast, MPI_Ibcast, received, count, element.type, root, comm);
        case GATHER: CALL(MPI_Gather, MPI_Igather, BLOCKS, root, comm);
        case SCATTER: CALL(MPI_Scatter, MPI_Iscatter, BLOCKS, root, comm);
        case ALLGATHER: CALL(MPI_Allgather, MPI_Iallgather, BLOCKS, comm);
        case ALLTOALL: CALL(MPI_Alltoall, MPI_Ialltoall, BLOCKS, comm);
        case ALLTOALLV:
            CALL(MPI_Alltoallv, MPI_Ialltoallv, sent, counts, starts, element.type, received, counts,
                 starts, element.type, comm);
        case REDUCE: CALL(MPI_Reduce, MPI_Ireduce, OPERANDS, root, comm);
        case ALLREDUCE: CALL(MPI_Allreduce, MPI_Iallreduce, OPERANDS, comm);
        case REDUCE_SCATTER:
            CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, OPERANDS, comm);
        case SCAN: CALL(MPI_Scan, MPI_Iscan, OPERANDS, comm);
        }
}

static void tear_down(void) {
    int blocks = kind == GATHER || (kind >= ALLGATHER && kind <= ALLTOALLV) ? size : 1;
    int is_known = kind < REDUCE ? kind != BARRIER : op != MPI_SUM && op != MPI_BXOR;
    if (is_known && (rank == 0 || (kind != GATHER && kind != REDUCE)))
        require(holds(contiguous(element, blocks * count), received, SENT, SENT), "wrong data");
    free(sent), free(received), free(counts), free(starts), release(comm);
}

const Family COLLECTIVES = {draw, set_up, run, tear_down};
