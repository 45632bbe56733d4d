/* A benchmark in plain MPI, so that the same source runs on any implementation.

     mpicc -O2 bench.c rows.c -o bench
     mpiexec -n 2 ./bench                     every row
     mpiexec -n 2 ./bench put-8 sum-1m/heap   some rows, over both kinds of window or one
     mpiexec -n 2 ./bench start-up            only initialise and finalize
     ./bench --list

   Each line of output is a row's name and its median time in nanoseconds. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BATCHES = 21, FEWEST_BATCHES = 3 };
static const double BATCH_SECONDS = 0.004, ROW_SECONDS = 0.5;

typedef enum { NONE, ALLOCATED, HEAP } Flavour;
static const char *const SUFFIXES[] = {"", "/allocated", "/heap"};

static char current[64]; /* the full name of the row in hand */

void expect(double found, double wanted) {
    if (found == wanted) return;
    fprintf(stderr, "%s: wrong data: found %.17g, expected %.17g\n", current, found, wanted);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double *words(double step) {
    double *array = malloc(WORDS * sizeof *array);
    if (!array) MPI_Abort(MPI_COMM_WORLD, 1);
    for (int i = 0; i < WORDS; i++) array[i] = i * step;
    return array;
}

static void open_window(State *s, Flavour flavour) {
    if (flavour == ALLOCATED) {
        MPI_Win_allocate(WORDS * 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &s->memory, &s->win);
    } else {
        s->memory = words(0);
        MPI_Win_create(s->memory, WORDS * 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &s->win);
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, s->rank, 0, s->win);
    memcpy(s->memory, s->source, WORDS * 8);
    MPI_Win_unlock(s->rank, s->win);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* The slowest rank's time for one batch. */
static double time_batch(const Row *row, State *s, long iterations) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    if (row->kind != ONE_SIDED || s->rank == ORIGIN) row->run(s, iterations);
    double seconds = MPI_Wtime() - start;
    MPI_Barrier(MPI_COMM_WORLD);
    s->done += iterations;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(const Row *row, State *s) {
    /* Finding the batch size warms up. One slow batch may be a hiccup, so it takes two. */
    long iterations = 1;
    while (time_batch(row, s, iterations) < BATCH_SECONDS ||
           time_batch(row, s, iterations) < BATCH_SECONDS)
        iterations *= 2;

    double times[MOST_BATCHES], spent = 0;
    int count = 0;
    while (count < FEWEST_BATCHES || (count < MOST_BATCHES && spent < ROW_SECONDS))
        spent += times[count++] = time_batch(row, s, iterations);
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2] / iterations;
}

static void measure(const Row *row, Flavour flavour, int rank, int size) {
    State s = {.rank = rank, .size = size, .source = words(1), .result = words(0)};
    int locks_all = row->kind == LOCK_ALL || row->kind == ONE_SIDED;
    if (flavour != NONE) open_window(&s, flavour);
    if (locks_all) MPI_Win_lock_all(0, s.win);
    double seconds = median_seconds(row, &s);
    if (locks_all) MPI_Win_unlock_all(s.win);
    MPI_Barrier(MPI_COMM_WORLD);

    if (flavour != NONE) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, s.win);
    if (row->check) row->check(&s);
    if (flavour != NONE) {
        MPI_Win_unlock(rank, s.win);
        MPI_Win_free(&s.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%-32s %12.1f\n", current, seconds * 1e9);
    fflush(stdout);
    if (flavour == HEAP) free(s.memory);
    free(s.source);
    free(s.result);
}

/* Measures or lists the rows that `wanted` names, or all if it is null. Returns how many. */
static int visit(const char *wanted, int list, int rank, int size) {
    int found = 0;
    for (const Row *row = ROWS; row < ROWS + ROW_COUNT; row++) {
        for (Flavour flavour = NONE; flavour <= HEAP; flavour++) {
            if ((flavour == NONE) != (row->kind == NO_WINDOW)) continue;
            snprintf(current, sizeof current, "%s%s", row->name, SUFFIXES[flavour]);
            if (wanted && strcmp(wanted, current) && strcmp(wanted, row->name)) continue;
            if (list) puts(current);
            else measure(row, flavour, rank, size);
            found++;
        }
    }
    return found;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "--list")) return !visit(0, 1, 0, 0);

    int rank, size, failed = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2) {
        fputs("the benchmark needs at least 2 ranks\n", stderr);
        failed = 1;
    } else if (argc == 1) {
        visit(0, 0, rank, size);
    }
    for (int i = 1; i < argc && !failed; i++) {
        failed = strcmp(argv[i], "start-up") && !visit(argv[i], 0, rank, size);
        if (failed && rank == 0) fprintf(stderr, "no row is called %s; try --list\n", argv[i]);
    }
    MPI_Finalize();
    return failed;
}
