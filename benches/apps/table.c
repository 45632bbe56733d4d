/* The histogram and the index-gather of benches/pgas.rs with MPI: table [WORDS_PER_RANK]. Each works
 * in batches, once one-sided and once through all-to-alls. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 4096, REPEATS = 7, OPERATIONS = 64 * BATCH };

static int rank, size, *sent, *sent_at, *received, *received_at;
static long words, *table, *questions, *asked;
static MPI_Win window;

static void add_one_sided(const long *indices, long *values) {
    static const long one = 1;
    (void)values;
    for (int at = 0; at < BATCH; at++)
        MPI_Accumulate(&one, 1, MPI_LONG, indices[at] / words, indices[at] % words, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_flush_all(window);
}

static void get_one_sided(const long *indices, long *values) {
    for (int at = 0; at < BATCH; at++)
        MPI_Get(&values[at], 1, MPI_LONG, indices[at] / words, indices[at] % words, 1, MPI_LONG, window);
    MPI_Win_flush_all(window);
}

/* Takes each index to its owner's `asked`, notes its place in `questions`, and says how many came. */
static int ask_owners(const long *indices, long *places) {
    memset(sent, 0, size * sizeof *sent);
    for (int at = 0; at < BATCH; at++) {
        long owner = indices[at] / words, place = sent_at[owner] + sent[owner]++;
        questions[place] = indices[at] - owner * words, places[at] = place;
    }
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
    int total = 0;
    for (int other = 0; other < size; other++) received_at[other] = total, total += received[other];
    MPI_Alltoallv(questions, sent, sent_at, MPI_LONG, asked, received, received_at, MPI_LONG, MPI_COMM_WORLD);
    return total;
}

static void add_at_owners(const long *indices, long *values) {
    for (int at = 0, count = ask_owners(indices, values); at < count; at++) table[asked[at]]++;
}

static void get_from_owners(const long *indices, long *values) {
    for (int at = 0, count = ask_owners(indices, values); at < count; at++) asked[at] = table[asked[at]];
    MPI_Alltoallv(asked, received, received_at, MPI_LONG, questions, sent, sent_at, MPI_LONG, MPI_COMM_WORLD);
    for (int at = 0; at < BATCH; at++) values[at] = questions[values[at]];
}

static void synchronise(void) {
    MPI_Win_sync(window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window);
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void row(const char *name, void (*work)(const long *, long *), int adds) {
    static long indices[OPERATIONS], values[OPERATIONS];
    for (long at = 0; at < OPERATIONS; at++) indices[at] = random() % (words * size);
    for (long at = 0; at < words; at++) table[at] = adds ? 0 : rank * words + at;
    double times[REPEATS];
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        synchronise();
        double start = MPI_Wtime();
        for (long at = 0; at < OPERATIONS; at += BATCH) work(indices + at, values + at);
        synchronise();
        times[repeat] = MPI_Wtime() - start;
    }
    long sum = 0;
    for (long at = 0; at < words; at++) sum += table[at];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (adds ? sum != (long)REPEATS * OPERATIONS * size : memcmp(values, indices, sizeof values) != 0) {
        fprintf(stderr, "wrong data in %s\n", name);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    qsort(times, REPEATS, sizeof *times, ascending);
    if (rank == 0) printf("%-24s %10.1f ns\n", name, times[REPEATS / 2] * 1e9 / OPERATIONS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    words = argc > 1 ? atol(argv[1]) : 1 << 16;
    sent = calloc(4 * size, sizeof *sent);
    sent_at = sent + size, received = sent + 2 * size, received_at = sent + 3 * size;
    for (int other = 0; other < size; other++) sent_at[other] = other * BATCH;
    questions = calloc(2L * size * BATCH, sizeof *questions), asked = questions + (long)size * BATCH;
    MPI_Win_allocate(words * sizeof *table, sizeof *table, MPI_INFO_NULL, MPI_COMM_WORLD, &table, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    srandom(1 + rank);

    row("histogram/one-sided", add_one_sided, 1);
    row("histogram/all-to-all", add_at_owners, 1);
    row("gather/one-sided", get_one_sided, 0);
    row("gather/all-to-all", get_from_owners, 0);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    free(sent), free(questions);
    MPI_Finalize();
    return 0;
}
