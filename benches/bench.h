/* What the benchmark's rows and its harness share. */
#ifndef BENCH_H
#define BENCH_H

#include <mpi.h>
#include <stdint.h>

enum { ORIGIN = 0, TARGET = 1, WORDS = (1 << 20) / 8 };

typedef struct {
    int rank, size;
    MPI_Win win;    /* WORDS words on every rank, with a displacement unit of one word */
    void *memory;   /* this rank's part of the window; word i starts as (double)i */
    double *source; /* word i starts as (double)i */
    double *result; /* starts as zeroes */
    long done;      /* iterations before this batch; in a check, all of them */
    long extra;     /* for a row's own use; starts as 0 */
} State;

typedef enum {
    NO_WINDOW,
    OWN_EPOCHS, /* the row synchronises its window itself */
    LOCK_ALL,   /* every rank runs the row inside one lock_all */
    ONE_SIDED   /* the same, but only the origin runs it and the target waits in a barrier */
} Kind;

typedef struct {
    const char *name;
    Kind kind;
    void (*run)(State *, long iterations);
    void (*check)(State *); /* runs on every rank at the end, and may read `memory` */
} Row;

extern const Row ROWS[];
extern const int ROW_COUNT;

/* Ends the job unless a value is as it should be. */
void expect(double found, double wanted);

#endif
