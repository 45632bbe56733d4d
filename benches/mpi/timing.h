/* How every C benchmark here times a row and prints it. */
#ifndef TIMING_H
#define TIMING_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_BATCHES = 21, FEWEST_BATCHES = 3 };
/* A brief measurement is for sweeps, which have many rows. */
static const double BATCH_SECONDS = 0.003, BRIEF_BATCH_SECONDS = 0.0005;

typedef struct {
    double seconds; /* the median for one iteration */
    double spread;  /* half the range between the quartiles, as a share of that */
} Timing;

/* Runs so many iterations, and returns how many seconds they took. */
typedef double Batch(void *context, long iterations);

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline Timing summarise(double *times, int count) {
    qsort(times, count, sizeof *times, ascending);
    double median = times[count / 2];
    return (Timing){median, (times[count * 3 / 4] - times[count / 4]) / 2 / median};
}

static inline Timing time_batches(Batch *batch, void *context, double batch_seconds) {
    /* Finding the batch size warms up. One slow batch may be a hiccup, so it takes two. */
    long iterations = 1;
    while (batch(context, iterations) < batch_seconds || batch(context, iterations) < batch_seconds)
        iterations *= 2;

    double times[MOST_BATCHES], left = 2 * MOST_BATCHES * batch_seconds;
    int count = 0;
    while (count < FEWEST_BATCHES || (count < MOST_BATCHES && left > 0)) {
        double seconds = batch(context, iterations);
        times[count++] = seconds / iterations;
        left -= seconds;
    }
    return summarise(times, count);
}

/* `bytes` is what one iteration moves, or 0 if a bandwidth would say nothing. */
static inline void print_timing(const char *name, Timing timing, double bytes) {
    printf("%-36s %12.1f ns +-%3.0f%%", name, timing.seconds * 1e9, timing.spread * 100);
    if (bytes > 8) printf(" %9.0f MB/s", bytes / timing.seconds / 1e6);
    putchar('\n');
    fflush(stdout);
}

#endif
