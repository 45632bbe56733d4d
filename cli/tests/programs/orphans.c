/* Ranks spawn children again and again, until SIGKILL takes a parent or a child at a moment that the seed
   chooses. The survivors shrink, and spawn once more.

     orphans SEED parent|child */
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "mpi/test.h"

enum { CHILDREN = 2, LATEST_MICROSECONDS = 400000 };

/* Whether parents and children have met. */
static int meet(MPI_Comm inter) {
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    int has_met = MPI_Barrier(inter) == MPI_SUCCESS;
    if (!has_met) MPIX_Comm_revoke(inter);
    MPI_Comm_free(&inter);
    return has_met;
}

/* With a seed, one of the children is to die. */
static int spawn(const char *program, char *seed, MPI_Comm parents) {
    MPI_Comm inter;
    int code = MPI_Comm_spawn(program, (char *[]){seed, NULL}, CHILDREN, MPI_INFO_NULL, 0, parents, &inter,
                              MPI_ERRCODES_IGNORE);
    int is_good = code == MPI_SUCCESS && meet(inter);
    if (!is_good) MPIX_Comm_revoke(parents);
    return MPIX_Comm_agree(parents, &is_good) == MPI_SUCCESS && is_good;
}

static void die_soon(int seed) {
    timer_t timer;
    srand(seed);
    long microseconds = 1 + rand() % LATEST_MICROSECONDS / (1 << rand() % 8);
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &kill, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 * microseconds}, NULL), 0);
}

int main(int argc, char **argv) {
    MPI_Comm parent, survivors;
    int seed = argc > 1 ? atoi(argv[1]) : 0;
    int is_doomed_child = argc == 2 && atoi(getenv("PMI_RANK")) == seed % CHILDREN;
    if (is_doomed_child) die_soon(seed);
    start();
    while (is_doomed_child) pause();
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) return meet(parent), MPI_Finalize();

    int is_child_chosen = !strcmp(argv[2], "child");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    /* A death ends the first job until all have left MPI_Init. */
    MPI_Barrier(WORLD);
    if (!is_child_chosen && rank == seed % size) die_soon(seed);
    while (spawn(argv[0], is_child_chosen ? argv[1] : NULL, WORLD)) {}
    CHECK_EQ(MPIX_Comm_shrink(WORLD, &survivors), MPI_SUCCESS);
    CHECK(spawn(argv[0], NULL, survivors));
    puts("survives");
    return MPI_Finalize();
}
