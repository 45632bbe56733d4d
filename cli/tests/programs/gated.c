/* Each rank writes its process id to `ready.RANK` and waits for the file `go`. Then:
     first    every rank makes its first contact with every other;
     put      rank 0 puts 4 MiB to the last rank, over a connection made before;
     receive  rank 0 waits on such a connection for a message that is never sent. */
#include "flavours.h"

enum { BYTES = 4 << 20 };

static void wait_for_go(void) {
    char name[32];
    sprintf(name, "ready.%d", rank);
    FILE *ready = fopen(name, "w");
    CHECK(ready && fprintf(ready, "%d\n", getpid()) > 0 && !fclose(ready));
    while (access("go", F_OK)) usleep(20000);
}

static void meet_everyone(void) {
    for (int step = 1; step < size; step++) {
        int from = (rank + size - step) % size, got = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + step) % size, 0, &got, 1, MPI_INT, from, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(got, from);
    }
}

int main(int count, char **arguments) {
    static char bytes[BYTES];
    CHECK_EQ(count, 2);
    start();
    if (!strcmp(arguments[1], "first")) {
        wait_for_go();
        meet_everyone();
        return MPI_Finalize();
    }
    struct window w = open_window(ALLOCATED, BYTES);
    MPI_Win_lock_all(0, w.win);
    MPI_Get(bytes, 1, MPI_BYTE, size - 1, 0, 1, MPI_BYTE, w.win);
    MPI_Win_flush_all(w.win);
    meet_everyone();
    wait_for_go();
    if (!strcmp(arguments[1], "receive"))
        MPI_Recv(bytes, 1, MPI_BYTE, size - 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    memset(bytes, 7, BYTES);
    if (rank == 0) MPI_Put(bytes, BYTES, MPI_BYTE, size - 1, 0, BYTES, MPI_BYTE, w.win);
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank != size - 1 || !memcmp(w.own, bytes, BYTES));
    close_window(&w);
    return MPI_Finalize();
}
