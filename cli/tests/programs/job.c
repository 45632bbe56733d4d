/* With no argument, every rank adds to a counter on rank 0, which prints the total.
   With one, the last rank fails in that way while the others wait for it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, length;
    long *total;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Win win;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate(sizeof *total, sizeof *total, MPI_INFO_NULL, MPI_COMM_WORLD, &total, &win);
    *total = 0;
    MPI_Win_fence(0, win);
    if (argc > 1 && rank == size - 1) {
        printf("last words\n");
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(argv[1], "kill")) raise(SIGKILL);
        return 0;
    }
    long share = rank + 1;
    MPI_Accumulate(&share, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get_library_version(library, &length);
    const char *name = strstr(library, "Farside");
    if (rank == 0) printf("%.7s: %d ranks, total %ld\n", name ? name : library, size, *total);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
