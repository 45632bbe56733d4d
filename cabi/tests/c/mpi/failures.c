/* Programs that go wrong, each in the way that the argument names. */
#include "test.h"

int main(int argc, char **argv) {
    printf("unflushed\n");
    if (!strcmp(argv[1], "early")) MPI_Barrier(WORLD);
    start();
    if (rank == 1 && !strcmp(argv[1], "abort")) MPI_Abort(WORLD, 42);
    if (rank == 1 && !strcmp(argv[1], "fatal")) MPI_Send(&rank, 1, MPI_INT, size, 0, WORLD);
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Barrier(WORLD);
    MPI_Finalize();
    if (rank == 1 && !strcmp(argv[1], "late")) MPI_Barrier(comm);
}
