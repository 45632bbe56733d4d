/* Conflicts between OpenSHMEM's calls. PEs 0 and 1 are the origins, and PE 2 the target. */
#include <shmem.h>

#include "cases.h"

enum { TARGET = 2, LONGS = 16 };

static int me;
static long *heap, data[LONGS];

/* conflict in window "symmetric heap" */
static void barrier_that_does_not_complete(void) {
    if (me == 0) shmem_long_p(heap, 1, TARGET); // !
    if (wrong) shmem_sync_all();
    else shmem_barrier_all();
    if (me == 1) shmem_long_g(heap, TARGET); // !
    shmem_sync_all();
}

/* had not been completed */
static void puts_without_a_fence(void) {
    static long global;
    if (me != 0) return;
    shmem_long_p(&global, 1, TARGET); // !
    if (!wrong) shmem_fence();
    shmem_long_p(&global, 2, TARGET); // !
}

/* conflict */
static void update_without_the_lock(void) {
    static long lock;
    if (me == TARGET) return;
    if (!wrong) shmem_set_lock(&lock);
    shmem_long_p(heap, shmem_long_g(heap, TARGET) + 1, TARGET); // !
    if (!wrong) shmem_clear_lock(&lock);
}

/* mismatch of types */
static void atomics_of_two_widths(void) {
    if (me == 0) shmem_long_atomic_inc(heap, TARGET); // !
    if (me == 1) shmem_int_atomic_inc((int *)&heap[!wrong], TARGET); // !
}

/* conflict */
static void strides_that_meet(void) {
    if (me < 2) shmem_long_iput(&heap[me], data, me == 1 && wrong ? 3 : 2, 1, 4, TARGET); // !
}

/* conflict */
static void flag_set_twice(void) {
    for (long turn = 1; turn <= 2; turn++)
        if (me == 0) {
            shmem_long_p(heap, turn, TARGET); // !
            if (!wrong) shmem_long_wait_until(heap, SHMEM_CMP_EQ, turn);
        } else if (me == TARGET && !wrong) {
            shmem_long_wait_until(heap, SHMEM_CMP_EQ, turn);
            shmem_long_p(heap, turn, 0);
        }
}

/* origin buffer */
static void source_changed_before_the_quiet(void) {
    if (me != 0) return;
    if (wrong) shmem_long_put_nbi(heap, data, 4, TARGET); // !
    else shmem_long_put(heap, data, 4, TARGET);
    data[2]++;
    shmem_quiet(); // !
}

/* mismatch of roots */
static void two_roots(void) {
    shmem_long_broadcast(SHMEM_TEAM_WORLD, heap, data, 1, wrong && me == 1); // !
}

static void allocate(void) { heap = shmem_calloc(LONGS, sizeof *heap); }
static void release(void) { shmem_free(heap); }

int main(int argc, char **argv) {
    const struct Case cases[] = {
        CASE(barrier_that_does_not_complete),
        CASE(puts_without_a_fence),
        CASE(update_without_the_lock),
        CASE(atomics_of_two_widths),
        CASE(strides_that_meet),
        CASE(flag_set_twice),
        CASE(source_changed_before_the_quiet),
        CASE(two_roots),
    };
    shmem_init();
    me = shmem_my_pe();
    run_cases(cases, LENGTH(cases), argv[1], allocate, release);
    shmem_finalize();
}
