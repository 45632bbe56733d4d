/* What the benchmark's rows and its harness share. */
#ifndef BENCH_H
#define BENCH_H

#include <mpi.h>
#include <stdint.h>

enum { ORIGIN = 0, FEWEST_WORDS = (1 << 20) / 8 };

typedef struct {
    int rank, size;
    int target;     /* the last rank, which is the likeliest to be on another node */
    int count;      /* the words that one iteration moves */
    int words;      /* the length of the three arrays: `count`, or FEWEST_WORDS if that is more */
    MPI_Win win;    /* its displacement unit is one word */
    void *memory;   /* this rank's part of the window; word i starts as (double)i */
    double *source; /* word i starts as i + 1 */
    double *result; /* every word starts as -1 */
    long done;      /* iterations before this batch; in a check, all of them */
    long extra;     /* for a row's own use; starts as 0 */
} State;

enum {
    SIZED = 1,     /* the row's name ends with its size */
    WINDOW = 2,    /* it needs a window */
    LOCK_ALL = 4,  /* every rank runs it inside one lock_all */
    ONE_SIDED = 8, /* only the origin runs it; the target waits in a barrier, or computes */
};

typedef struct {
    const char *name; /* null after the last row */
    int traits;
    int count; /* for State, unless the row is SIZED */
    void (*run)(State *, long iterations);
    void (*check)(State *); /* runs on every rank at the end, and may read `memory` */
} Row;

extern const Row RMA_ROWS[], MESSAGE_ROWS[];

#define REPEAT(i) for (long i = s->done, end = s->done + n; i < end; i++)

void wrong_data(double found, double wanted);

/* Ends the job unless a value is as it should be. */
static inline void expect(double found, double wanted) {
    if (found != wanted) wrong_data(found, wanted);
}

#endif
