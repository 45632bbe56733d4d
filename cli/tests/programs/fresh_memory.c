/* A correct program that looks at every byte that it receives into fresh memory. Two ranks. */
#include <shmem.h>

#include "mpi/test.h"

static char *fresh(int len, int is_filled) {
    char *bytes = malloc(len);
    return is_filled ? memset(bytes, 7, len) : bytes;
}

static void expect_sevens(char *bytes, int len) {
    for (int at = 0; at < len; at++) CHECK_EQ(bytes[at], 7);
    free(bytes);
}

static void exchange(int len) {
    char *message = fresh(len, rank == 0), *exposed = fresh(len, rank == 0), *got = fresh(len, 0);
    MPI_Win win;
    if (rank == 0) MPI_Send(message, len, MPI_CHAR, 1, 0, WORLD);
    else MPI_Recv(message, len, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);

    MPI_Win_create(exposed, len, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0) MPI_Put(message, len, MPI_CHAR, 1, 0, len, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Get(got, len, MPI_CHAR, !rank, 0, len, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    expect_sevens(message, len), expect_sevens(exposed, len), expect_sevens(got, len);
}

int main(void) {
    start();
    shmem_init();
    for (int len = 8; len <= 1 << 19; len *= 8) exchange(len);

    static long global;
    long *on_heap = shmem_calloc(1, sizeof *on_heap);
    shmem_long_atomic_inc(&global, !rank);
    shmem_long_p(on_heap, 1, !rank);
    shmem_barrier_all();
    CHECK_EQ(global + *on_heap, 2);
    shmem_finalize();
    return MPI_Finalize();
}
