/* Ranks print the parts of each line in turn. With an argument, rank 0 ends the lines, and
   otherwise the last rank does. */
#include <mpi.h>
#include <stdio.h>

static void in_turn(int is_mine, const char *text) {
    if (is_mine) {
        fputs(text, stdout);
        fflush(stdout);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, size;
    char part[32];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int line = 0; line < 100; line++) {
        snprintf(part, sizeof part, "%d.%d%s", line, rank, argc == 1 && rank == size - 1 ? "\n" : " ");
        for (int turn = 0; turn < size; turn++) in_turn(rank == turn, part);
        if (argc > 1) in_turn(rank == 0, "\n");
    }
    return MPI_Finalize();
}
