/* The last rank is stopped for a while, and must not be taken for dead. */
#include "flavours.h"

int main(void) {
    int ranks;
    start();
    MPI_Barrier(WORLD);
    if (rank == size - 1) {
        signal_after(SIGCONT, 2000000);
        raise(SIGSTOP);
    }
    MPI_Allreduce(&(int){1}, &ranks, 1, MPI_INT, MPI_SUM, WORLD);
    printf("%d\n", ranks);
    return MPI_Finalize();
}
