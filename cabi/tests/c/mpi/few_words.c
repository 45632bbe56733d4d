/* Sums of one to five words are exact while all ranks race, on both sides of a stripe's edge. */
#include "test.h"

enum { WORDS = 1024, EDGE = 512, MOST = 5, ROUNDS = 600 };

int main(void) {
    start();
    double *memory, ones[MOST] = {1, 1, 1, 1, 1}, expected[WORDS] = {0};
    MPI_Win win;
    MPI_Win_allocate(sizeof expected, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win);
    memset(memory, 0, sizeof expected);
    MPI_Win_fence(0, win);
    /* Enough of each length to open the gate, and then a longer run that closes it. */
    for (int count = 1; count <= MOST; count++)
        for (int round = 0; round < ROUNDS; round++) {
            int at = EDGE - round % (2 * MOST) + MOST - 1;
            MPI_Accumulate(ones, count, MPI_DOUBLE, 0, at, count, MPI_DOUBLE, MPI_SUM, win);
            for (int i = 0; rank == 0 && i < count; i++) expected[at + i] += size;
        }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; i < WORDS; i++) CHECK_EQ(memory[i], expected[i]);
    MPI_Win_free(&win);
    MPI_Finalize();
}
