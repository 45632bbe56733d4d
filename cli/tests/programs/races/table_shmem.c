/* OpenSHMEM's accesses and forms of synchronisation, for the table of races. */
#include <shmem.h>

#include "table.h"

static shmem_ctx_t private_context;
static long lock, flags_raised;
static uint64_t signal_word, signals_sent;

static void operate(int which) {
    const char *access = accesses[which];
    shmem_ctx_t context = is(form, "context") ? private_context : SHMEM_CTX_DEFAULT;
    long *buffer = buffer_of(which), *word = &words[word_of(which)];
    if (is(access, "put")) shmem_ctx_long_put(context, word, buffer, 1, OWNER);
    else if (is(access, "put_nbi")) shmem_ctx_long_put_nbi(context, word, buffer, 1, OWNER);
    else if (is(access, "get")) shmem_ctx_long_get(context, buffer, word, 1, OWNER);
    else if (is(access, "get_nbi")) shmem_ctx_long_get_nbi(context, buffer, word, 1, OWNER);
    else if (is(access, "add")) shmem_ctx_long_atomic_add(context, word, 1, OWNER);
    else shmem_ctx_long_atomic_fetch_add(context, word, 1, OWNER);
}

static void transfer(int which) {
    bool is_locked = is(form, "lock") && !is(timing, "early");
    if (is_locked) shmem_set_lock(&lock);
    if (!touch(which)) operate(which);
    if (is_locked) shmem_clear_lock(&lock);
}

static void begin(void) {}

static void complete(void) {
    if (is(form, "barrier")) shmem_barrier_all();
    else if (is(form, "context")) shmem_ctx_quiet(private_context);
    else if (is(form, "fence")) shmem_fence();
    else if (!is(form, "lock")) shmem_quiet();
}

static void order(void) {
    if (is(place, "origin")) return;
    if (is(form, "quiet") || is(form, "context")) shmem_sync_all();
    if (is(form, "flag") || is(form, "fence")) {
        if (rank == actors[0]) shmem_long_atomic_inc(&words[FLAG], actors[1]);
        if (rank == actors[1]) shmem_long_wait_until(&words[FLAG], SHMEM_CMP_EQ, ++flags_raised);
    }
    if (is(form, "signal")) {
        if (rank == actors[0])
            shmem_long_put_signal(&words[FLAG + 1], &(long){0}, 1, &signal_word, 1, SHMEM_SIGNAL_ADD, actors[1]);
        if (rank == actors[1]) shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, ++signals_sent);
    }
}

static void end(void) {
    shmem_ctx_quiet(private_context);
    shmem_barrier_all();
}

int main(int argc, char **argv) {
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &(int){0});
    rank = shmem_my_pe();
    words = shmem_calloc(WORDS, sizeof *words);
    if (shmem_ctx_create(0, &private_context)) abort();
    run_cases(argv + 1);
    shmem_ctx_destroy(private_context);
    shmem_finalize();
}
