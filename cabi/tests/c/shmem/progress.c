/* Atomics, locks and signals while their target is busy with something else. */
#include <pthread.h>
#include <unistd.h>

#include "test.h"

enum { INCREMENTS = 1000, ROUNDS = 40, THREADS = 3 };

static void spin_on_own_word(long *word) {
    if (me == pes - 1)
        for (int i = 0; i < INCREMENTS; i++) CHECK_EQ(shmem_atomic_fetch_inc(word, 0), i);
    while (me == 0 && shmem_atomic_fetch(word, 0) < INCREMENTS) {}
    shmem_barrier_all();
    CHECK_EQ(*word, me == 0 ? INCREMENTS : 0);
}

static void stay_out_of_the_library(void) {
    static int word;
    if (me == pes - 1) shmem_atomic_add(&word, 1, 0);
    while (me == 0 && !*(volatile int *)&word) usleep(100);
    shmem_barrier_all();
}

static void exclude(long *lock) {
    int *count = shmem_calloc(1, sizeof *count);
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 3 || shmem_test_lock(lock)) shmem_set_lock(lock);
        shmem_p(count, shmem_g(count, 0) + 1, 0);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK_EQ(shmem_g(count, 0), ROUNDS * pes);
    CHECK_EQ(*lock, 0);
}

/* Each PE asks for the lock once its predecessor's copy shows that the one before has queued. */
static void first_come_first_served(long *lock) {
    int *served = shmem_calloc(1, sizeof *served);
    if (me == 0) shmem_set_lock(lock);
    shmem_barrier_all();
    while (me >= 2 && (int)shmem_atomic_fetch(lock, me - 2) == 0) usleep(100);
    if (me != 0) shmem_set_lock(lock);
    while (me == 0 && pes > 1 && (int)shmem_atomic_fetch(lock, pes - 2) == 0) usleep(100);
    CHECK_EQ(shmem_atomic_fetch_inc(served, 0), me);
    shmem_clear_lock(lock);
    shmem_barrier_all();
}

static long *slots;

static void *put_and_read_back(void *argument) {
    long *slot = slots + (intptr_t)argument;
    shmem_ctx_t context;
    CHECK_EQ(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context), 0);
    for (long i = 1; i <= ROUNDS; i++) {
        long seen = 0;
        shmem_put_nbi(context, slot, &i, 1, right);
        shmem_ctx_quiet(context);
        shmem_get_nbi(context, &seen, slot, 1, right);
        shmem_ctx_quiet(context);
        CHECK_EQ(seen, i);
    }
    shmem_ctx_destroy(context);
    return NULL;
}

int main(void) {
    static long global_word, global_lock;
    start();
    spin_on_own_word(shmem_calloc(1, sizeof(long)));
    spin_on_own_word(&global_word);
    stay_out_of_the_library();
    exclude(shmem_calloc(1, sizeof(long)));
    exclude(&global_lock);
    first_come_first_served(shmem_calloc(1, sizeof(long)));

    pthread_t threads[THREADS];
    slots = shmem_calloc(THREADS, sizeof *slots);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, put_and_read_back, (void *)i), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    shmem_finalize();
}
