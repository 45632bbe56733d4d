/* Two orders that the standards leave open, and that PGAS runtimes rely on. Two ranks. */
#include <shmem.h>

#include "mpi/test.h"

enum { ROUNDS = 300, COUNT = 8 };

static void get_after_strided_put(void) {
    double *memory, values[COUNT], first;
    MPI_Win win;
    MPI_Datatype strided;
    MPI_Type_vector(COUNT, 1, 2, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_Win_allocate(2 * sizeof values, sizeof(double), MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_lock_all(0, win);
    for (int round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < COUNT; i++) values[i] = round;
        MPI_Put(values, COUNT, MPI_DOUBLE, !rank, 0, 1, strided, win);
        MPI_Win_flush_local(!rank, win);
        MPI_Get(&first, 1, MPI_DOUBLE, !rank, 0, 1, MPI_DOUBLE, win);
        MPI_Win_flush_local(!rank, win);
        CHECK_EQ(first, round);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Type_free(&strided);
}

static void put_after_longer_put(void) {
    int *pair = shmem_malloc(2 * sizeof(int)), zeros[2] = {0, 0}, seven = 7;
    for (int round = 0; round < ROUNDS; round++) {
        shmem_int_put(pair, zeros, 2, !rank);
        shmem_int_put(pair + 1, &seven, 1, !rank);
        shmem_barrier_all();
        CHECK_EQ(pair[1], 7);
        shmem_barrier_all();
    }
    shmem_free(pair);
}

int main(void) {
    start();
    shmem_init();
    put_after_longer_put();
    get_after_strided_put();
    shmem_finalize();
    return MPI_Finalize();
}
