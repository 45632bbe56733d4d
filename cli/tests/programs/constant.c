/* Puts read-only memory, short and long, to a rank that stays out of the library until it has landed. */
#include <mpi.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { LONGS = 50000 };
static const long CONSTANT[LONGS] = {[0] = 1, [LONGS / 2] = 2, [LONGS - 1] = 3};

int main(void) {
    volatile long *memory;
    long count = 1, before;
    MPI_Win win;
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Win_allocate(sizeof CONSTANT + sizeof count, sizeof count, MPI_INFO_NULL, WORLD, &memory, &win);
    memset((void *)memory, 0, sizeof CONSTANT + sizeof count);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Put(CONSTANT, 100, MPI_LONG, 1, 0, 100, MPI_LONG, win);
        MPI_Put(CONSTANT + 100, LONGS - 100, MPI_LONG, 1, 100, LONGS - 100, MPI_LONG, win);
        MPI_Win_flush(1, win);
        MPI_Fetch_and_op(&count, &before, MPI_LONG, 1, LONGS, MPI_SUM, win);
        MPI_Win_unlock(1, win);
    }
    while (rank == 1 && !memory[LONGS]) usleep(1000);
    MPI_Barrier(WORLD);
    CHECK(rank == 0 || !memcmp((void *)memory, CONSTANT, sizeof CONSTANT));
    MPI_Win_free(&win);
    return MPI_Finalize();
}
