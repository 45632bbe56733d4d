/* Each form of a collective gives the same answer, and ignores the arguments that it should. */
#include "test.h"

enum { MOST = 8 };
static int in[MOST], out[MOST];

static void reset(void) {
    for (int i = 0; i < MOST; i++) in[i] = 10 * rank + i, out[i] = -1;
}

/* Runs the blocking, nonblocking and persistent forms, the last twice. */
#define FORMS(Name, name, suffix, condition, ...)                                                  \
    for (int form = 0; form < 4; form++) {                                                         \
        static MPI_Request request = MPI_REQUEST_NULL;                                             \
        reset();                                                                                   \
        if (form == 0) MPI_##Name##suffix(__VA_ARGS__);                                            \
        if (form == 1) MPI_I##name##suffix(__VA_ARGS__, &request);                                 \
        if (form == 2) MPI_##Name##_init##suffix(__VA_ARGS__, MPI_INFO_NULL, &request);            \
        if (form >= 2) MPI_Start(&request);                                                        \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                     \
        if (form == 3) MPI_Request_free(&request);                                                 \
        for (int i = 0; i < size; i++) CHECK(condition);                                           \
    }

static void within_a_group(void) {
    int ones[MOST], backwards[MOST], total = 10 * size * (size - 1) / 2, last = size - 1;
    MPI_Count large_ones[MOST];
    MPI_Aint large_backwards[MOST];
    for (int i = 0; i < size; i++)
        ones[i] = large_ones[i] = 1, backwards[i] = large_backwards[i] = last - i;
    MPI_Datatype at_root = rank == 0 ? MPI_INT : MPI_DATATYPE_NULL;
    int *root_out = rank == 0 ? out : NULL, *root_ones = rank == 0 ? ones : NULL;

    FORMS(Bcast, bcast, _c, in[1] == 10 * last + 1, in, 2, MPI_INT, last, WORLD)
    FORMS(Gatherv, gatherv, , rank || out[last - i] == 10 * i, in, 1, MPI_INT, root_out, root_ones,
          backwards, at_root, 0, WORLD)
    FORMS(Gather, gather, , rank || in[i] == 10 * i, rank ? in : MPI_IN_PLACE, 1, MPI_INT, in, 1,
          at_root, 0, WORLD)
    FORMS(Scatterv, scatterv, _c, out[0] == last - rank, in, large_ones, large_backwards, at_root,
          out, 1, MPI_INT, 0, WORLD)
    FORMS(Allgatherv, allgatherv, _c, out[last - i] == 10 * i, in, 1, MPI_INT, out, large_ones,
          large_backwards, MPI_INT, WORLD)
    FORMS(Alltoall, alltoall, , in[i] == 10 * i + rank, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, in, 1,
          MPI_INT, WORLD)
    FORMS(Reduce, reduce, , rank || out[0] == total, in, root_out, 1, MPI_INT, MPI_SUM, 0, WORLD)
    FORMS(Allreduce, allreduce, _c, in[0] == total, MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, WORLD)
    FORMS(Reduce_scatter, reduce_scatter, _c, out[0] == total + size * rank, in, out, large_ones,
          MPI_INT, MPI_SUM, WORLD)
    FORMS(Exscan, exscan, , !rank || out[0] == 10 * (rank - 1), in, rank ? out : NULL, 1, MPI_INT,
          MPI_MAX, WORLD)
}

/* Rank 0 is the root, the other even ranks stand by, and the odd ranks are the leaves. */
static void between_groups(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &both);
    int is_leaf = rank % 2, leaves = size / 2, root = is_leaf ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT;
    MPI_Datatype type = root == MPI_PROC_NULL ? MPI_DATATYPE_NULL : MPI_INT;
    FORMS(Bcast, bcast, , in[0] == (is_leaf ? 0 : 10 * rank), in, 1, type, root, both)
    FORMS(Gather, gather, , rank || i >= leaves || out[i] == 20 * i + 10, is_leaf ? in : NULL, 1,
          type, rank ? NULL : out, 1, type, root, both)
    FORMS(Reduce, reduce, , rank || out[0] == 10 * leaves * leaves, is_leaf ? in : NULL,
          rank ? NULL : out, 1, type, MPI_SUM, root, both)
    FORMS(Allreduce, allreduce, , out[0] == (is_leaf ? 0 : 10), in, out, 1, MPI_INT, MPI_MIN, both)
}

int main(void) {
    start();
    within_a_group();
    if (size > 1) between_groups();
    return MPI_Finalize();
}
