/* A gap-free datatype whose data starts past its address moves the same bytes on every path. */
#include "test.h"

enum { SHIFT = 3, UNTOUCHED = -1, LARGE = 20000, MOST_RANKS = 4 };
enum { ROOM = SHIFT + LARGE * MOST_RANKS + 1 };
static int in[ROOM], out[ROOM], count, next, previous;
static MPI_Datatype shifted;

static int value(int owner, int index) { return owner * 1000000 + index; }

static void reset(void) {
    for (int i = 0; i < SHIFT + count * size + 1; i++) {
        in[i] = i < SHIFT ? -2 : value(rank, i - SHIFT);
        out[i] = UNTOUCHED;
    }
}

/* `out` must hold `blocks` blocks that follow the formula in `block` and `i`, and nothing else. */
#define EXPECT(blocks, formula)                                                                    \
    do {                                                                                           \
        for (int block = 0; block < (blocks); block++)                                             \
            for (int i = 0; i < count; i++) CHECK_EQ(out[SHIFT + block * count + i], formula);     \
        for (int i = 0; i < SHIFT; i++) CHECK_EQ(out[i], UNTOUCHED);                               \
        CHECK_EQ(out[SHIFT + (blocks) * count], UNTOUCHED);                                        \
        reset();                                                                                   \
    } while (0)

static int sum(int ranks, int index) { return value(ranks * (ranks - 1) / 2, ranks * index); }

static void add(void *from, void *to, int *len, MPI_Datatype *type) {
    CHECK(*type == shifted);
    for (int i = SHIFT; i < SHIFT + *len; i++) ((int *)to)[i] += ((int *)from)[i];
}

static void messages(void) {
    typeof(MPI_Send) *blocking[] = {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend};
    typeof(MPI_Isend) *later[] = {MPI_Isend,     MPI_Ibsend,     MPI_Issend,     MPI_Irsend,
                                  MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init, MPI_Rsend_init};
    for (int mode = 0; mode < 12; mode++) {
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Irecv(out, count, shifted, previous, 0, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        if (mode < 4) blocking[mode](in, count, shifted, next, 0, WORLD);
        if (mode >= 4) later[mode - 4](in, count, shifted, next, 0, WORLD, &requests[1]);
        if (mode >= 8) MPI_Start(&requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (mode >= 8) MPI_Request_free(&requests[1]);
        EXPECT(1, value(previous, i));
    }
    MPI_Sendrecv(in, count, shifted, next, 0, out, count, shifted, previous, 0, WORLD, NULL);
    MPI_Sendrecv_replace(out, count, shifted, previous, 0, next, 0, WORLD, NULL);
    EXPECT(1, value(rank, i));
}

static void collectives(void) {
    int counts[MOST_RANKS], offsets[MOST_RANKS], bytes[MOST_RANKS], root = size - 1;
    MPI_Datatype types[MOST_RANKS];
    for (int i = 0; i < size; i++)
        counts[i] = count, offsets[i] = i * count, bytes[i] = 4 * i * count, types[i] = shifted;
    MPI_Bcast(rank == root ? in : out, count, shifted, root, WORLD);
    EXPECT(rank != root, value(root, i));
    MPI_Gather(in, count, shifted, out, count, shifted, root, WORLD);
    EXPECT(rank == root ? size : 0, value(block, i));
    MPI_Gatherv(in, count, shifted, out, counts, offsets, shifted, root, WORLD);
    EXPECT(rank == root ? size : 0, value(block, i));
    MPI_Scatter(in, count, shifted, out, count, shifted, root, WORLD);
    EXPECT(1, value(root, rank * count + i));
    MPI_Scatterv(in, counts, offsets, shifted, out, count, shifted, root, WORLD);
    EXPECT(1, value(root, rank * count + i));
    MPI_Allgather(in, count, shifted, out, count, shifted, WORLD);
    EXPECT(size, value(block, i));
    MPI_Allgatherv(in, count, shifted, out, counts, offsets, shifted, WORLD);
    EXPECT(size, value(block, i));
    MPI_Alltoall(in, count, shifted, out, count, shifted, WORLD);
    EXPECT(size, value(block, rank * count + i));
    MPI_Alltoallv(in, counts, offsets, shifted, out, counts, offsets, shifted, WORLD);
    EXPECT(size, value(block, rank * count + i));
    MPI_Alltoallw(in, counts, bytes, types, out, counts, bytes, types, WORLD);
    EXPECT(size, value(block, rank * count + i));

    MPI_Op ops[2] = {MPI_SUM};
    MPI_Op_create(add, 0, &ops[1]);
    for (MPI_Op *op = ops; op < ops + 2; op++) {
        MPI_Reduce(in, out, count, shifted, *op, root, WORLD);
        EXPECT(rank == root, sum(size, i));
        MPI_Allreduce(in, out, count, shifted, *op, WORLD);
        EXPECT(1, sum(size, i));
        MPI_Reduce_scatter(in, out, counts, shifted, *op, WORLD);
        EXPECT(1, sum(size, rank * count + i));
        MPI_Reduce_scatter_block(in, out, count, shifted, *op, WORLD);
        EXPECT(1, sum(size, rank * count + i));
        MPI_Scan(in, out, count, shifted, *op, WORLD);
        EXPECT(1, sum(rank + 1, i));
        MPI_Exscan(in, out, count, shifted, *op, WORLD);
        EXPECT(rank > 0, sum(rank, i));
    }
    MPI_Op_free(&ops[1]);
}

/* Each call writes the next rank's window, and the one after it reads that back. */
static void one_sided(MPI_Win win) {
#define FROM in, count, shifted
#define INTO out, count, shifted
#define THERE next, 0, count, shifted
#define DONE(call) (call, MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Win_flush(next, win))
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    DONE(MPI_Put(FROM, THERE, win));
    DONE(MPI_Get(out + SHIFT, count, MPI_INT, next, SHIFT, count, MPI_INT, win));
    EXPECT(1, value(rank, i));
    DONE(MPI_Accumulate(FROM, THERE, MPI_SUM, win));
    DONE(MPI_Get(INTO, THERE, win));
    EXPECT(1, 2 * value(rank, i));
    DONE(MPI_Raccumulate(FROM, THERE, MPI_SUM, win, &request));
    DONE(MPI_Get_accumulate(FROM, INTO, THERE, MPI_SUM, win));
    EXPECT(1, 3 * value(rank, i));
    DONE(MPI_Rget_accumulate(FROM, INTO, THERE, MPI_NO_OP, win, &request));
    EXPECT(1, 4 * value(rank, i));
    DONE(MPI_Rput(FROM, THERE, win, &request));
    DONE(MPI_Rget(INTO, THERE, win, &request));
    EXPECT(1, value(rank, i));
    MPI_Win_unlock(next, win);
    MPI_Win_free(&win);
}

int main(void) {
    start();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Type_create_indexed_block(1, 1, (int[]){SHIFT}, MPI_INT, &shifted);
    MPI_Type_commit(&shifted);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    int counts[] = {1, 5, LARGE};
    for (int i = 0; i < LENGTH(counts); i++) {
        count = counts[i];
        reset();
        messages();
        collectives();
        static int exposed[SHIFT + LARGE];
        int *base;
        MPI_Win win;
        MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, WORLD, &win);
        one_sided(win);
        MPI_Win_allocate(sizeof exposed, sizeof(int), MPI_INFO_NULL, WORLD, &base, &win);
        one_sided(win);
    }
    return MPI_Finalize();
}
