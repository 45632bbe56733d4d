/* The last rank exits with a lock held, and tells no launcher. The others then wait for that lock,
   wait in a barrier, or compute. Each that waits prints its error and how long that took. */
#include <unistd.h>

#include "mpi/test.h"

int main(int argc, char **argv) {
    char *memory, text[MPI_MAX_ERROR_STRING];
    int code, len;
    MPI_Win win;
    CHECK(argc == 2);
    start();
    return_errors();
    MPI_Win_allocate(1, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    if (rank == size - 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Barrier(WORLD);
    if (rank == size - 1) _exit(0);

    double began = MPI_Wtime();
    if (!strcmp(argv[1], "compute")) pause();
    code = rank % 2 ? MPI_Barrier(WORLD) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    CHECK_EQ(class_of(code), MPI_ERR_PROC_ABORTED);
    MPI_Error_string(code, text, &len);
    printf("%s after %d s\n", text, (int)(MPI_Wtime() - began));
    fflush(stdout);
    pause();
}
