/* Ranks count in each other's windows until SIGKILL takes one or two at a moment that the seed chooses,
   and then on in a window of the survivors. Each counter must hold what was flushed to it.

     survivors SEED [MICROSECONDS]    the second is the latest moment of a death */
#include "flavours.h"

/* The words of a window. Each origin has a counter of each kind, and all share one. */
enum { MOST = 8, BULK = 64, SHARED_WORD = 0, GUARDED = 1, OWN = 8, PER_ORIGIN = 2 + BULK };
enum { WORDS = OWN + MOST * PER_ORIGIN };

static unsigned seed;
static double first_loss;

/* Says whether the call succeeded. */
static int outlived(int code) {
    CHECK(!code || class_of(code) == MPIX_ERR_PROC_FAILED || class_of(code) == MPIX_ERR_REVOKED);
    if (code && !first_loss) first_loss = seconds_on(CLOCK_REALTIME);
    return !code;
}

static int lock(int kind, int target, MPI_Win win) {
    /* One refusal may tell of a dead holder. */
    return outlived(MPI_Win_lock(kind, target, 0, win)) || outlived(MPI_Win_lock(kind, target, 0, win));
}

/* Adds 1 to this rank's counters at the target, and to the two that all ranks share. */
static int update(int me, int target, MPI_Win win) {
    static long ones[BULK], seen;
    static double one = 1;
    for (int at = 0; at < BULK; at++) ones[at] = 1;
    MPI_Aint own = OWN + me * PER_ORIGIN;
    if (!lock(MPI_LOCK_SHARED, target, win)) return 0;
    int code = MPI_Fetch_and_op(ones, &seen, MPI_LONG, target, SHARED_WORD, MPI_SUM, win);
    if (!code) code = MPI_Accumulate(&one, 1, MPI_DOUBLE, target, own, 1, MPI_DOUBLE, MPI_SUM, win);
    if (!code) code = MPI_Accumulate(ones, BULK, MPI_LONG, target, own + 2, BULK, MPI_LONG, MPI_SUM, win);
    if (!(outlived(code) & outlived(MPI_Win_unlock(target, win)))) return 0;
    if (!lock(MPI_LOCK_EXCLUSIVE, target, win)) return 0;
    code = MPI_Get(&seen, 1, MPI_LONG, target, GUARDED, 1, MPI_LONG, win);
    if (!code) code = MPI_Win_flush(target, win);
    seen++;
    if (!code) code = MPI_Put(&seen, 1, MPI_LONG, target, GUARDED, 1, MPI_LONG, win);
    return outlived(code) & outlived(MPI_Win_unlock(target, win));
}

static int exchange(MPI_Comm comm, int me, int ranks, int round) {
    static int sent[1 << 16], got[1 << 16];
    int len = round % 3 ? 1 : LENGTH(sent), total;
    sent[0] = sent[len - 1] = round;
    if (!outlived(MPI_Sendrecv(sent, len, MPI_INT, (me + 1) % ranks, 0, got, len, MPI_INT,
                               (me + ranks - 1) % ranks, 0, comm, MPI_STATUS_IGNORE)) ||
        !outlived(MPI_Allreduce(&(int){1}, &total, 1, MPI_INT, MPI_SUM, comm)))
        return 0;
    CHECK(got[0] == round && got[len - 1] == round && total == ranks);
    return 1;
}

/* A dead origin's own counters say, to within the update that it died in, what it has added. */
static void audit(const long *words, int ranks, const long *flushed) {
    long least = 0, most = 0;
    for (int origin = 0; origin < ranks; origin++) {
        const long *own = words + OWN + origin * PER_ORIGIN;
        double counted;
        memcpy(&counted, own, sizeof counted);
        int doubt = flushed[origin] < 0;
        CHECK(doubt || counted == flushed[origin]);
        for (int at = 0; at < BULK; at++) CHECK(labs(own[2 + at] - (long)counted) <= doubt);
        least += (long)counted - doubt, most += (long)counted + doubt;
    }
    CHECK(least <= words[SHARED_WORD] && words[SHARED_WORD] <= most);
    CHECK(least <= words[GUARDED] && words[GUARDED] <= most);
}

/* Counts until a death, or for some rounds if none is to come. Replaces `comm` by its survivors. */
static void generation(MPI_Comm *comm, int rounds) {
    MPI_Win win;
    MPI_Comm shrunk;
    long *words = calloc(WORDS, 8), counts[MOST][MOST] = {0}, flushed[MOST];
    int me, ranks, here[MOST] = {0};
    MPI_Comm_rank(*comm, &me);
    MPI_Comm_size(*comm, &ranks);
    int made = outlived(seed % 4 < 2 ? MPI_Win_create(words, 8 * WORDS, 8, MPI_INFO_NULL, *comm, &win)
                                     : MPI_Win_allocate(8 * WORDS, 8, MPI_INFO_NULL, *comm, &words, &win));
    if (made) memset(words, 0, 8 * WORDS), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    else MPIX_Comm_revoke(*comm);
    int all_made = made;
    outlived(MPIX_Comm_agree(*comm, &all_made));
    for (int round = 0; all_made && round != rounds; round++) {
        for (int turn = 0; turn < 2 * ranks; turn++) counts[me][turn % ranks] += update(me, turn % ranks, win);
        if (exchange(*comm, me, ranks, round)) continue;
        MPIX_Comm_revoke(*comm);
        break;
    }
    FAILS(MPIX_Comm_shrink(*comm, &shrunk), MPI_SUCCESS);
    here[me] = 1;
    if (all_made && outlived(MPI_Allreduce(MPI_IN_PLACE, here, MOST, MPI_INT, MPI_SUM, shrunk)) &&
        outlived(MPI_Allreduce(MPI_IN_PLACE, counts, MOST * MOST, MPI_LONG, MPI_SUM, shrunk))) {
        for (int origin = 0; origin < ranks; origin++) flushed[origin] = here[origin] ? counts[origin][me] : -1;
        audit(words, ranks, flushed);
    } else if (all_made) {
        MPIX_Comm_revoke(shrunk);
    }
    if (made) FAILS(MPI_Win_free(&win), MPI_SUCCESS);
    FAILS(MPIX_Comm_shrink(shrunk, comm), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    start();
    return_errors();
    srand(seed = atoi(argv[1]));
    int first = rand() % size, second = seed % 5 ? first : rand() % size, ranks = size;
    long latest = argc > 2 ? atol(argv[2]) : 30000, delays[] = {rand() % latest, rand() % latest};
    if (rank == first || rank == second) {
        printf("dies %.3f\n", seconds_on(CLOCK_REALTIME) + delays[rank != first] * 1e-6);
        fflush(stdout);
        signal_after(SIGKILL, delays[rank != first]);
    }
    MPI_Comm comm = WORLD;
    for (; ranks > size - 1 - (first != second); MPI_Comm_size(comm, &ranks)) generation(&comm, -1);
    generation(&comm, 3);
    printf("survives %.3f\n", first_loss);
    return MPI_Finalize();
}
