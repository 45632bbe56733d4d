/* Fills a window, writes its process id to `ready.RANK` and waits for the file `go`. The window must
   be as it was, and the job must still work, with old peers and with new ones. */
#include "flavours.h"

enum { BYTES = 1 << 16 };

int main(void) {
    char name[32];
    start();
    struct window w = open_window(ALLOCATED, BYTES);
    memset(w.own, 0x5a, BYTES);
    sprintf(name, "ready.%d", rank);
    FILE *ready = fopen(name, "w");
    CHECK(fprintf(ready, "%d\n", getpid()) > 0 && !fclose(ready));
    while (access("go", F_OK)) usleep(10000);
    for (int i = 0; i < BYTES; i++) CHECK_EQ(w.own[i], 0x5a);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w.win);
    for (int target = 0; target < size; target++)
        MPI_Put(&rank, 1, MPI_INT, target, 4 * rank, 1, MPI_INT, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    for (int origin = 0; origin < size; origin++) CHECK_EQ(((int *)w.own)[origin], origin);
    close_window(&w);
    return MPI_Finalize();
}
