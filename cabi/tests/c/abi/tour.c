/* A little of everything, with exactly three puts on each rank. It frees all that it makes. */
#include "mpi/test.h"

int main(void) {
    start();
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);

    int *slots, got, count;
    MPI_Win win;
    MPI_Win_allocate(3 * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &slots, &win);
    MPI_Win_fence(0, win);
    for (int slot = 0; slot < 3; slot++)
        MPI_Put(&rank, 1, MPI_INT, next, slot, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(slots[0] == previous && slots[2] == previous);
    MPI_Win_free(&win);

    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 7, &got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                 &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(got == previous && status.MPI_SOURCE == previous && status.MPI_TAG == 7 && count == 1);
    MPI_Allreduce(&rank, &got, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(got, size * (size - 1) / 2);

    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &count);
    if (rank == 0) puts(version);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
