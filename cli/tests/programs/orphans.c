/* Ranks spawn children again and again, until SIGKILL takes one parent at a moment that the seed chooses.
   The survivors shrink, and spawn once more.

     orphans SEED */
#include <signal.h>
#include <time.h>

#include "mpi/test.h"

enum { CHILDREN = 2, LATEST_MICROSECONDS = 60000 };

/* Whether parents and children have met. */
static int meet(MPI_Comm inter) {
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    int has_met = MPI_Barrier(inter) == MPI_SUCCESS;
    if (!has_met) MPIX_Comm_revoke(inter);
    MPI_Comm_free(&inter);
    return has_met;
}

static int spawn(const char *program, MPI_Comm parents) {
    MPI_Comm inter;
    int code = MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, parents, &inter,
                              MPI_ERRCODES_IGNORE);
    int is_good = code == MPI_SUCCESS && meet(inter);
    if (!is_good) MPIX_Comm_revoke(parents);
    return MPIX_Comm_agree(parents, &is_good) == MPI_SUCCESS && is_good;
}

static void die_in(long microseconds) {
    timer_t timer;
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &kill, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 * microseconds}, NULL), 0);
}

int main(int argc, char **argv) {
    MPI_Comm parent, survivors;
    start();
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) return meet(parent), MPI_Finalize();
    int seed = atoi(argv[1]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    /* A death ends the job until all have left MPI_Init. */
    MPI_Barrier(WORLD);
    srand(seed);
    if (rank == seed % size) die_in(1 + rand() % LATEST_MICROSECONDS);
    while (spawn(argv[0], WORLD)) {}
    CHECK_EQ(MPIX_Comm_shrink(WORLD, &survivors), MPI_SUCCESS);
    CHECK(spawn(argv[0], survivors));
    puts("survives");
    return MPI_Finalize();
}
