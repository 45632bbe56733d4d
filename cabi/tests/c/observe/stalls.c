/* Stalls in the way that the first argument names. Every rank's messages go to the file that the
   second names, and the last rank holds the others up until the third appears there. */
#include <fcntl.h>
#include <mpi-ext.h>
#include <shmem.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

#include "../mpi/test.h"

static char **arguments;
static int messages, last;

static int is(const char *name) { return !strcmp(arguments[1], name); }

static int has_been_said(void) {
    static char text[1 << 16];
    usleep(2000);
    CHECK(pread(messages, text, sizeof text - 1, 0) >= 0);
    return strstr(text, arguments[3]) != NULL;
}

static void hold_up(void) {
    while (rank == last && !has_been_said()) {}
}

/* The last rank's agent stands still too. */
static void stopped(void) {
    static long word, one = 1;
    MPI_Win win;
    MPI_Win_create(&word, 8, 8, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    if (rank == last && fork() == 0) {
        kill(getppid(), SIGSTOP);
        hold_up();
        _exit(kill(getppid(), SIGCONT));
    }
    hold_up();
    while (rank == 0 && is("flush") && !has_been_said()) {
        MPI_Accumulate(&one, 1, MPI_LONG, last, 0, 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_flush(last, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void one_sided(void) {
    long *base;
    MPI_Win win;
    MPI_Group all, first, others;
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_name(win, "halo");
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, (int[]){0}, &first);
    MPI_Group_excl(all, 1, (int[]){0}, &others);
    if (is("fence")) {
        hold_up();
        MPI_Win_fence(0, win);
    } else if (is("lock")) {
        if (rank == last) MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        MPI_Barrier(WORLD);
        if (rank != last) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        hold_up();
        MPI_Win_unlock(1, win);
    } else if (is("post") || is("complete")) {
        hold_up();
        if ((rank == 0) == is("post")) {
            MPI_Win_start(rank == 0 ? others : first, 0, win);
            MPI_Win_complete(win);
        } else {
            MPI_Win_post(rank == 0 ? others : first, 0, win);
            MPI_Win_wait(win);
        }
    } else if (is("signal")) {
        *base = 1;
        if (rank == 0) MPIX_Wait_signal(0, 4, NULL, win);
        hold_up();
        MPI_Win_lock_all(0, win);
        if (rank == last) MPIX_Put_signal(NULL, 0, MPI_INT, 0, 0, 0, MPI_INT, 0, 3, MPI_SUM, win);
        MPI_Win_unlock_all(win);
    } else {
        hold_up();
    }
    MPI_Win_free(&win);
}

static void two_sided(void) {
    int value = 0;
    MPI_Request request;
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    hold_up();
    if (is("barrier")) {
        MPI_Barrier(WORLD);
    } else if (is("broadcast")) {
        MPI_Ibcast(&value, 1, MPI_INT, 0, reversed, &request);
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    } else if (is("reduce")) {
        MPI_Reduce(&rank, &value, 1, MPI_INT, MPI_SUM, 0, WORLD);
    } else if (is("receive")) {
        if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 0, 7, reversed, MPI_STATUS_IGNORE);
        if (rank == last) MPI_Send(&value, 1, MPI_INT, last, 7, reversed);
    } else if (is("send")) {
        if (rank == 0) MPI_Ssend(&value, 1, MPI_INT, last, 8, WORLD);
        if (rank == last) MPI_Recv(&value, 1, MPI_INT, 0, 8, WORLD, MPI_STATUS_IGNORE);
    }
}

static void symmetric(void) {
    static int flag = -3;
    static long lock;
    shmem_init();
    if (rank == last) shmem_set_lock(&lock);
    shmem_barrier_all();
    if (rank == 0 && is("shmem_wait")) shmem_int_wait_until(&flag, SHMEM_CMP_GE, 5);
    if (rank == 0 && is("shmem_lock")) shmem_set_lock(&lock), shmem_clear_lock(&lock);
    hold_up();
    if (rank == last) shmem_int_atomic_set(&flag, 5, 0), shmem_clear_lock(&lock);
    shmem_finalize();
}

int main(int count, char **given) {
    arguments = given;
    messages = open(arguments[2], O_RDWR | O_APPEND);
    CHECK_EQ(dup2(messages, 2), 2);
    start();
    last = size - 1;
    if (strstr("fence lock post complete signal free", arguments[1])) one_sided();
    else if (is("stopped") || is("flush")) stopped();
    else if (is("shmem_wait") || is("shmem_lock")) symmetric();
    else two_sided();
    MPI_Finalize();
}
