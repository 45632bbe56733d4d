/* A profiling tool. It counts as others the calls that a library might make itself. */
#include <mpi.h>
#include <stdio.h>

static int puts_seen, others_seen;

int MPI_Put(const void *data, int count, MPI_Datatype type, int rank, MPI_Aint at, int target_count,
            MPI_Datatype target_type, MPI_Win win) {
    puts_seen++;
    return PMPI_Put(data, count, type, rank, at, target_count, target_type, win);
}

int MPI_Barrier(MPI_Comm comm) {
    others_seen++;
    return PMPI_Barrier(comm);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    others_seen++;
    return PMPI_Wait(request, status);
}

int MPI_Finalize(void) {
    int code = PMPI_Finalize();
    printf("seen: %d puts, %d others\n", puts_seen, others_seen);
    return code;
}
