/* Heat flows along a rod, in a job that outlives the death of a rank. Each rank keeps checkpoints in
   its own window and in the next rank's. After a death the survivors spawn a replacement, which gets
   its checkpoint from there, and all go back to that step. The answer is the same to the last bit.

     mpicc -O2 resilient.c -o resilient
     farside run --survive -n 4 ./resilient        undisturbed
     farside run --survive -n 4 ./resilient 2 130  rank 2 is killed in step 130 */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 1000, STEPS = 400, INTERVAL = 25 };
/* Whose checkpoint: this rank's, or the previous rank's. */
enum { OWN, WARD };

typedef struct {
    double cells[CELLS + 2];
} Rod;

/* Two turns of checkpoints, so that a death in the middle of one leaves the other whole. */
static Rod saved[2][2], rod;
static MPI_Comm comm;
static MPI_Win win = MPI_WIN_NULL;
static int rank, size;
/* The step of the last checkpoint that every rank has completed. */
static int committed = -INTERVAL;

#define TRY(call) if ((call) != MPI_SUCCESS) return 0
#define TURN(step) ((step) / INTERVAL % 2)

/* Whether it has gone well on every rank. All survivors get the same answer. */
static int all(MPI_Comm among, int is_good) {
    if (!is_good) MPIX_Comm_revoke(among);
    return MPIX_Comm_agree(among, &is_good) == MPI_SUCCESS && is_good;
}

static int open_window(void) {
    TRY(MPI_Win_create(saved, sizeof saved, sizeof(Rod), MPI_INFO_NULL, comm, &win));
    return MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN) == MPI_SUCCESS;
}

static int save(int step) {
    int next = (rank + 1) % size;
    saved[TURN(step)][OWN] = rod;
    TRY(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    TRY(MPI_Put(&rod, sizeof rod, MPI_BYTE, next, 2 * TURN(step) + WARD, sizeof rod, MPI_BYTE, win));
    return MPI_Win_unlock(next, win) == MPI_SUCCESS;
}

/* For a replacement: fetches its own checkpoint and the one that it is to keep. */
static int fetch(int step) {
    Rod *into = saved[TURN(step)];
    int from[] = {[OWN] = (rank + 1) % size, [WARD] = (rank + size - 1) % size};
    TRY(MPI_Win_lock_all(0, win));
    for (int whose = OWN; whose <= WARD; whose++)
        TRY(MPI_Get(&into[whose], sizeof rod, MPI_BYTE, from[whose], 2 * TURN(step) + !whose,
                    sizeof rod, MPI_BYTE, win));
    return MPI_Win_unlock_all(win) == MPI_SUCCESS;
}

static int advance(void) {
    int left = rank ? rank - 1 : MPI_PROC_NULL, right = rank + 1 < size ? rank + 1 : MPI_PROC_NULL;
    double *cell = rod.cells;
    TRY(MPI_Sendrecv(&cell[1], 1, MPI_DOUBLE, left, 0, &cell[CELLS + 1], 1, MPI_DOUBLE, right, 0, comm,
                     MPI_STATUS_IGNORE));
    TRY(MPI_Sendrecv(&cell[CELLS], 1, MPI_DOUBLE, right, 0, &cell[0], 1, MPI_DOUBLE, left, 0, comm,
                     MPI_STATUS_IGNORE));
    Rod old = rod;
    for (int at = 1; at <= CELLS; at++) cell[at] += (old.cells[at - 1] - 2 * cell[at] + old.cells[at + 1]) / 4;
    return 1;
}

/* Survivors and replacements, joined by `inter`, take their places and go back to the checkpoint. A
   further death in here, or that of two neighbours at once, ends the job. */
static void rejoin(MPI_Comm inter, int is_new) {
    MPI_Comm merged;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_ARE_FATAL);
    MPI_Intercomm_merge(inter, is_new, &merged);
    MPI_Comm_split(merged, 0, rank, &comm);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(MPI_IN_PLACE, &committed, 1, MPI_INT, MPI_MAX, comm);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&inter);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (!all(comm, open_window()) || !all(comm, !is_new || fetch(committed))) MPI_Abort(comm, 1);
    rod = saved[TURN(committed)][OWN];
}

static void replace_the_dead(char *program) {
    MPI_Comm survivors, inter;
    MPI_Group before, after, dead;
    int count, me;
    MPIX_Win_revoke(win);
    MPI_Win_free(&win);
    MPIX_Comm_shrink(comm, &survivors);
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(survivors, &me);
    MPI_Comm_group(comm, &before);
    MPI_Comm_group(survivors, &after);
    MPI_Group_difference(before, after, &dead);
    MPI_Group_size(dead, &count);
    MPI_Comm_spawn(program, MPI_ARGV_NULL, count, MPI_INFO_NULL, 0, survivors, &inter, MPI_ERRCODES_IGNORE);
    for (int child = 0, place, last = -2; me == 0 && child < count; child++, last = place) {
        MPI_Group_translate_ranks(dead, 1, &child, before, &place);
        if (place == last + 1 || (place == size - 1 && rank > 0) || committed < 0) MPI_Abort(comm, 1);
        MPI_Send(&place, 1, MPI_INT, child, 0, inter);
        fprintf(stderr, "rank %d is replaced, and all go back to step %d\n", place, committed);
    }
    MPI_Group_free(&before), MPI_Group_free(&after), MPI_Group_free(&dead);
    MPI_Comm_free(&survivors);
    MPI_Comm_free(&comm);
    rejoin(inter, 0);
}

/* Runs to the next checkpoint, and says whether every rank has saved it. */
static int run_interval(int fatal_step) {
    int is_good = 1;
    for (int step = committed; is_good && step < committed + INTERVAL; step++) {
        if (step == fatal_step) raise(SIGKILL);
        is_good = step < 0 || advance();
    }
    return all(comm, is_good && save(committed + INTERVAL));
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        for (int at = 1; at <= CELLS; at++) rod.cells[at] = (rank * CELLS + at) % 97;
        open_window();
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    } else {
        MPI_Recv(&rank, 1, MPI_INT, 0, 0, parent, MPI_STATUS_IGNORE);
        rejoin(parent, 1);
    }
    int fatal_step = argc > 2 && atoi(argv[1]) == rank ? atoi(argv[2]) : STEPS;
    while (committed < STEPS) {
        if (run_interval(fatal_step)) committed += INTERVAL;
        else replace_the_dead(argv[0]);
    }
    double own = 0, total;
    for (int at = 1; at <= CELLS; at++) own += rod.cells[at] * rod.cells[at];
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
    MPI_Reduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, 0, comm);
    if (rank == 0) printf("after %d steps, the sum of squares is %.17g\n", STEPS, total);
    MPI_Win_free(&win);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
