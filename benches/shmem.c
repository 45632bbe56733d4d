/* A benchmark in OpenSHMEM 1.4, so that the same source runs on any implementation.

     oshcc -O2 shmem.c -o shmem
     oshrun -n 2 ./shmem               every row
     oshrun -n 2 ./shmem put-8         some rows

   Each line of output is a row's name and its median time in nanoseconds. PE 0 works on the
   symmetric heap of PE 1, which waits in a barrier. */
#include "mpi/timing.h"

#include <shmem.h>
#include <string.h>

enum { TARGET = 1, WORDS = (1 << 20) / 8 };

/* Word i of both starts as i. */
static long *remote, source[WORDS];

static void expect(long found, long wanted) {
    if (found == wanted) return;
    fprintf(stderr, "wrong data: found %ld, expected %ld\n", found, wanted);
    shmem_global_exit(1);
}

/* Each row runs iterations `from` to `to`. Those that write leave `to` in word 0. */
static void put_8(long from, long to) {
    for (long i = from; i < to; i++) {
        long value = i + 1;
        shmem_long_put(remote, &value, 1, TARGET);
        shmem_quiet();
    }
}

static void get_8(long from, long to) {
    for (long i = from; i < to; i++) {
        long value;
        shmem_long_get(&value, remote + (i & 7), 1, TARGET);
        if (value != (i & 7)) expect(value, i & 7);
    }
}

static void fetch_add_8(long from, long to) {
    for (long i = from; i < to; i++) {
        long old = shmem_long_atomic_fetch_add(remote, 1, TARGET);
        if (old != i) expect(old, i);
    }
}

static void put_1m(long from, long to) {
    for (long i = from; i < to; i++) {
        source[0] = i + 1;
        shmem_long_put(remote, source, WORDS, TARGET);
        shmem_quiet();
    }
}

static const struct Row {
    const char *name;
    void (*run)(long from, long to);
    int writes;
} ROWS[] = {
    {"put-8", put_8, 1},
    {"get-8", get_8, 0},
    {"fetch-add-8", fetch_add_8, 1},
    {"put-1m", put_1m, 1},
};
static const struct Row *const END = ROWS + sizeof ROWS / sizeof *ROWS;

static long done;

static double time_batch(void *row, long iterations) {
    double start = now();
    ((const struct Row *)row)->run(done, done + iterations);
    done += iterations;
    return now() - start;
}

static void measure(const struct Row *row) {
    done = 0;
    Timing timing = time_batches(time_batch, (void *)row, BATCH_SECONDS);
    expect(shmem_long_g(remote, TARGET), row->writes ? done : 0);
    print_timing(row->name, timing, 0);
}

static void run(const struct Row *row) {
    for (long i = 0; i < WORDS; i++) remote[i] = source[i] = i;
    shmem_barrier_all();
    if (shmem_my_pe() == 0) measure(row);
    shmem_barrier_all();
}

int main(int argc, char **argv) {
    shmem_init();
    remote = shmem_malloc(sizeof source);
    if (shmem_n_pes() < 2 || !remote) {
        fputs("the benchmark needs at least 2 PEs, and 1 MiB of symmetric heap\n", stderr);
        shmem_global_exit(1);
    }
    for (const struct Row *row = ROWS; argc == 1 && row < END; row++) run(row);
    for (int i = 1; i < argc; i++) {
        const struct Row *row = ROWS;
        while (row < END && strcmp(row->name, argv[i])) row++;
        if (row == END) {
            fprintf(stderr, "no row is called %s\n", argv[i]);
            shmem_global_exit(1);
        }
        run(row);
    }
    shmem_free(remote);
    shmem_finalize();
    return 0;
}
