/* Takes known routes a known number of times, to the next rank. */
#include <mpi.h>
#include <shmem.h>

int main(void) {
    static long own[4], global;
    long *base, values[32] = {1}, old;
    int rank, size;
    MPI_Win fast, slow;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size;
    MPI_Win_allocate(512, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &fast);
    MPI_Win_create(own, sizeof own, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &slow);
    MPI_Win_set_name(fast, "halo");

    MPI_Win_lock_all(0, fast);
    for (int turn = 0; turn < 1000; turn++) {
        MPI_Put(values, 1, MPI_LONG, next, 0, 1, MPI_LONG, fast);
        MPI_Fetch_and_op(values, &old, MPI_LONG, next, 8, MPI_SUM, fast);
        MPI_Win_flush(next, fast);
    }
    MPI_Accumulate(values, 1, MPI_LONG, next, 20, 1, MPI_LONG, MPI_SUM, fast);
    MPI_Accumulate(values, 32, MPI_LONG, next, 64, 32, MPI_LONG, MPI_SUM, fast);
    MPI_Win_unlock_all(fast);

    MPI_Win_fence(0, slow);
    MPI_Get(&old, 1, MPI_LONG, next, 1, 1, MPI_LONG, slow);
    MPI_Win_fence(0, slow);
    MPI_Win_set_name(slow, "a\"b\\c\n\t</script>\xff");
    MPI_Win_free(&slow);
    MPI_Win_free(&fast);

    shmem_init();
    long *heap = shmem_calloc(2, sizeof *heap);
    for (int turn = 0; turn < 10; turn++) shmem_long_p(heap, 1, next);
    shmem_long_atomic_add(&global, 1, next);
    shmem_putmem_signal(heap, values, 4, (uint64_t *)heap + 1, 1, SHMEM_SIGNAL_ADD, next);
    shmem_finalize();
    MPI_Finalize();
}
