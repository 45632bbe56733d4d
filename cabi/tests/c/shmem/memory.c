/* Global variables of a position-independent executable, and a heap that nobody sized. */
#include "test.h"

static long initialised = 5, zeroed;
static long double wide;

static void globals(void) {
    CHECK_EQ(shmem_g(&initialised, right), 5);
    shmem_barrier_all();
    shmem_p(&initialised, 10 + me, right);
    shmem_p(&zeroed, 20 + me, right);
    shmem_p(&wide, 1 + 0x1p-60L * me, right);
    shmem_barrier_all();
    CHECK(initialised == 10 + left && zeroed == 20 + left);
    CHECK(shmem_g(&wide, right) == 1 + 0x1p-60L * me);
    long on_stack = 0;
    CHECK(shmem_addr_accessible(&zeroed, right) && !shmem_addr_accessible(&on_stack, right));
    CHECK(shmem_ptr(&zeroed, me) == &zeroed && !shmem_ptr(&on_stack, me));
}

static void growth(void) {
    enum { WORDS = 300000 };
    long *source = malloc(WORDS * sizeof *source), *words = shmem_malloc(sizeof *words);
    long *in_the_way = shmem_malloc(1);
    *words = me;
    words = shmem_realloc(words, WORDS * sizeof *words);
    CHECK(words && *words == me);
    shmem_barrier_all();
    for (int i = 0; i < WORDS; i++) source[i] = i ^ me;
    shmem_put(words, source, WORDS, right);
    memset(source, 0, WORDS * sizeof *source);

    CHECK(!shmem_realloc(words, SIZE_MAX / 2) && !shmem_calloc(SIZE_MAX / 2, 4));
    for (int i = 0; i < WORDS; i++) CHECK_EQ(words[i], i ^ left);
    long *mapped = shmem_ptr(words, right);
    CHECK_EQ(mapped != NULL, shmem_team_translate_pe(SHMEM_TEAM_WORLD, right, SHMEM_TEAM_SHARED) >= 0);
    if (mapped) CHECK_EQ(mapped[WORDS - 1], (WORDS - 1) ^ me);
    shmem_free(words);
    shmem_free(in_the_way);
    free(source);

    char *reused = shmem_calloc(WORDS, 1), *aligned = shmem_align(1 << 23, 1);
    for (int i = 0; i < WORDS; i++) CHECK_EQ(reused[i], 0);
    CHECK(aligned && (uintptr_t)aligned % (1 << 23) == 0);
    shmem_p(aligned, me, right);
    shmem_barrier_all();
    CHECK_EQ(*aligned, left);
    CHECK(!shmem_malloc(0));
}

int main(void) {
    start();
    globals();
    growth();
    shmem_finalize();
}
