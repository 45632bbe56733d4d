/* Goes through every kind of epoch, window and collective, for ever.

   busy SEED    the seed picks a rank, a signal and a moment, and that rank dies then
   busy abort   the last rank aborts after a round
   busy         says "running" after a round */
#include "flavours.h"

enum { LONGS = 20000, STEPS_IN_ROUND = 7 * FLAVOURS };
enum { NEVER = -3, IN_FINALIZE, IN_START_UP };

static struct {
    int rank, signal, step;
    long microseconds;
} death = {.step = NEVER};

static void plan_death(unsigned seed) {
    unsigned short state[3] = {seed, seed, seed};
    death.rank = nrand48(state) / 256 % atoi(getenv("PMI_SIZE"));
    death.signal = nrand48(state) % 4 ? SIGKILL : SIGSEGV;
    int stage = nrand48(state) % 8;
    death.step = stage == 0 ? IN_FINALIZE : stage <= 2 ? IN_START_UP : nrand48(state) % STEPS_IN_ROUND;
    /* Every order of magnitude is as likely, since steps and machines differ so in speed. */
    death.microseconds = nrand48(state) % (16L << nrand48(state) % (death.step == IN_START_UP ? 15 : 9));
}

static void reach(int step) {
    if (step != death.step || rank != death.rank) return;
    printf("dies %d %d %f\n", rank, death.signal, seconds_on(CLOCK_REALTIME) + death.microseconds * 1e-6);
    signal_after(death.signal, death.microseconds);
}

static void go_round(void) {
    static long data[LONGS], more[LONGS];
    int step = 0;
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        reach(step++);
        struct window w = open_window(flavour, sizeof data);
        reach(step++);
        for (int i = 0; i < 5; i++) pass_word(&w, 0, i);
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.next, 0, w.win);
        reach(step++);
        MPI_Put(data, LONGS, MPI_LONG, w.next, w.start, LONGS, MPI_LONG, w.win);
        MPI_Win_unlock(w.next, w.win);
        MPI_Win_lock_all(0, w.win);
        reach(step++);
        MPI_Fetch_and_op(data, more, MPI_LONG, w.next, w.start, MPI_SUM, w.win);
        MPI_Accumulate(data, LONGS, MPI_LONG, w.next, w.start, LONGS, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_unlock_all(w.win);
        MPI_Barrier(WORLD);
        reach(step++);
        MPI_Group all;
        MPI_Win_get_group(w.win, &all);
        MPI_Win_post(all, 0, w.win);
        MPI_Win_start(all, 0, w.win);
        MPI_Get(more, LONGS, MPI_LONG, w.next, w.start, LONGS, MPI_LONG, w.win);
        MPI_Win_complete(w.win);
        MPI_Win_wait(w.win);
        MPI_Group_free(&all);
        reach(step++);
        MPI_Allreduce(data, more, LONGS, MPI_LONG, MPI_SUM, WORLD);
        MPI_Bcast(more, LONGS, MPI_LONG, flavour % size, WORLD);
        reach(step++);
        close_window(&w);
    }
}

int main(int argc, char **argv) {
    int aborts = argc > 1 && !strcmp(argv[1], "abort");
    setlinebuf(stdout);
    printf("process %d\n", getpid());
    if (argc > 1 && !aborts) plan_death(atoi(argv[1]));
    rank = atoi(getenv("PMI_RANK"));
    reach(IN_START_UP);
    start();
    open_window(SHARED, 4 << 20);
    go_round();
    if (rank == 0) puts("running");
    if (aborts && rank == size - 1) MPI_Abort(WORLD, 7);
    while (death.step != IN_FINALIZE) death.step = NEVER, go_round();
    reach(IN_FINALIZE);
    MPI_Finalize();
    pause();
}
