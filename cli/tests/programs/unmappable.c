/* Rank 1 uses up its addresses before it has mapped rank 4. Then it either enters a collective, or
   computes while rank 4 sends its agent a request. Six ranks; the job must end with an error. */
#include <sys/resource.h>
#include <unistd.h>

#include "mpi/test.h"

static void use_up_addresses(void) {
    long pages;
    FILE *report = fopen("/proc/self/statm", "r");
    CHECK(report && fscanf(report, "%ld", &pages) == 1);
    rlim_t limit = pages * sysconf(_SC_PAGESIZE) + (1 << 20);
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
}

int main(int argc, char **argv) {
    long word = 0, one = 1, old, sent[6] = {0}, received[6];
    MPI_Win win;
    CHECK(argc == 2);
    start();
    int is_request = !strcmp(argv[1], "request");
    if (is_request) MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 1) {
        use_up_addresses();
        CHECK(fopen(argv[1], "w"));
    }
    if (!is_request) MPI_Alltoall(sent, 1, MPI_LONG, received, 1, MPI_LONG, WORLD);
    while (is_request && access(argv[1], F_OK)) usleep(1000);
    if (is_request && rank != 1) {
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, 0, MPI_SUM, win);
        MPI_Win_flush(1, win);
    }
    pause();
}
