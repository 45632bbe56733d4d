/* Random access (GUPS): every PE adds to random words of a table that is spread over all of them.

     oshcc -O2 gups.c -o gups
     oshrun -n 4 ./gups [UPDATES_PER_PE] */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WORDS_PER_PE = 1 << 18 };

static uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

static double seconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    long updates = argc > 1 ? atol(argv[1]) : 1000000;
    shmem_init();
    uint64_t me = shmem_my_pe(), pes = shmem_n_pes();
    uint64_t *table = shmem_calloc(WORDS_PER_PE, sizeof *table);
    if (!table) shmem_global_exit(1);

    /* Each value counts with a weight that depends on its word, so that a lost update and a
       misplaced one both leave a balance. */
    static uint64_t balance;
    uint64_t state = 0x9e3779b97f4a7c15 * (me + 1);
    double start = seconds();
    for (long i = 0; i < updates; i++) {
        uint64_t value = next_random(&state), word = value % (pes * WORDS_PER_PE);
        shmem_atomic_add(&table[word % WORDS_PER_PE], value, word / WORDS_PER_PE);
        balance += value * (2 * word + 1);
    }
    shmem_barrier_all();
    double elapsed = seconds() - start;

    for (uint64_t i = 0; i < WORDS_PER_PE; i++)
        balance -= table[i] * (2 * (me * WORDS_PER_PE + i) + 1);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &balance, &balance, 1);
    if (me == 0)
        printf("%.6f GUPS: %s\n", pes * updates / elapsed * 1e-9, balance ? "WRONG" : "verified");

    shmem_free(table);
    shmem_finalize();
    return balance != 0;
}
