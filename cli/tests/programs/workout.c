/* Checks what a container's limits could spoil, on each flavour of window, and says "verified".
   The argument is the size of one large window, in MiB. */
#include "flavours.h"

enum { LONGS = 1 << 17, ROUNDS = 3, SINGLES = 600 };
static long data[LONGS], fetched[LONGS];

/* Two jobs side by side have different values. */
static long value(int owner, int index) { return (long)getpgrp() << 32 | owner << 20 | index; }

static void transfer(struct window *w) {
    for (int i = 0; i < LONGS; i++) data[i] = value(w->me, i), fetched[i] = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    MPI_Put(data, LONGS, MPI_LONG, w->next, w->start, LONGS, MPI_LONG, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get(fetched, LONGS, MPI_LONG, w->next, w->start, LONGS, MPI_LONG, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int i = 0; i < LONGS; i++) CHECK_EQ(((long *)w->own)[i], value(w->previous, i));
    CHECK(!memcmp(fetched, data, sizeof data));
}

/* Each rank updates its first word singly, while the one before it sums over that word. */
static void race(struct window *w) {
    enum { RUN = 1000 };
    MPI_Aint own_start = w->flavour == DYNAMIC ? (MPI_Aint)w->own : 0;
    for (int i = 0; i < RUN; i++) data[i] = 1, ((long *)w->own)[i] = 0;
    MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(data, RUN, MPI_LONG, w->next, w->start, RUN, MPI_LONG, MPI_SUM, w->win);
        for (int i = 0; i < SINGLES; i++)
            MPI_Accumulate(data, 1, MPI_LONG, w->me, own_start, 1, MPI_LONG, MPI_SUM, w->win);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int i = 0; i < RUN; i++) CHECK_EQ(((long *)w->own)[i], ROUNDS * (i ? 1 : 1 + SINGLES));
}

static void exchange(void) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < LONGS; i++) data[i] = value(rank, i);
    MPI_Sendrecv_replace(data, LONGS, MPI_LONG, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < LONGS; i++) CHECK_EQ(data[i], value(previous, i));
    MPI_Allreduce(data, fetched, LONGS, MPI_LONG, MPI_MAX, WORLD);
    for (int i = 0; i < LONGS; i++) CHECK_EQ(fetched[i], value(size - 1, i));
}

static void refuse_too_much(struct window *earlier) {
    MPI_Aint bytes = rank == size - 1 ? 1L << 44 : 8;
    MPI_Win win;
    char *base;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &base, &win), MPI_ERR_NO_MEM);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    pass_word(earlier, 0, 5);
}

int main(int argc, char **argv) {
    MPI_Aint large = atol(argv[1]) << 20;
    start();
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        struct window w = open_window(flavour, sizeof data);
        transfer(&w);
        race(&w);
        refuse_too_much(&w);
        close_window(&w);
        if (flavour != ALLOCATED && flavour != SHARED) continue;
        w = open_window(flavour, rank == 0 ? large : 8);
        memset(w.own, 1, rank == 0 ? large : 8);
        pass_word(&w, 0, 6);
        close_window(&w);
    }
    exchange();
    if (rank == 0) puts("verified");
    return MPI_Finalize();
}
