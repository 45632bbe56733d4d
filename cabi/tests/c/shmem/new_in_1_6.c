/* Each call that OpenSHMEM 1.6 added or changed. */
#include <complex.h>

#include "test.h"

enum { BLOCKS = 40, BLOCK = 3, NEAR = 5, FAR = 7 };
static int global_blocks[BLOCKS * FAR];

static void block_strides(int *remote) {
    int local[BLOCKS * NEAR];
    for (int i = 0; i < LENGTH(local); i++) local[i] = 1000 * me + i;
    for (int i = 0; i < BLOCKS * FAR; i++) remote[i] = -1;
    shmem_barrier_all();
    shmem_ibput(remote, local, FAR, NEAR, BLOCK, BLOCKS, right);
    memset(local, 0, sizeof local);
    shmem_barrier_all();
    for (int i = 0; i < BLOCKS * FAR; i++)
        CHECK_EQ(remote[i], i % FAR < BLOCK ? 1000 * left + i / FAR * NEAR + i % FAR : -1);
    shmem_ctx_ibget32(SHMEM_CTX_DEFAULT, local, remote, NEAR, FAR, BLOCK, BLOCKS, right);
    for (int i = 0; i < LENGTH(local); i++)
        CHECK_EQ(local[i], i % NEAR < BLOCK ? 1000 * me + i : 0);
    shmem_barrier_all();
}

static void signals_without_data(uint64_t *signals) {
    shmem_signal_set(&signals[0], 100 + me, right);
    for (int i = 0; i < 10; i++) shmem_signal_add(SHMEM_CTX_DEFAULT, &signals[1], 3, 0);
    CHECK_EQ(shmem_signal_wait_until(&signals[0], SHMEM_CMP_NE, 0), 100 + left);
    shmem_barrier_all();
    CHECK_EQ(shmem_signal_fetch(&signals[1]), me == 0 ? 30 * pes : 0);
}

static void scans(void) {
    static long source[2], sums[2];
    source[0] = me + 1, source[1] = -1;
    CHECK_EQ(shmem_sum_inscan(SHMEM_TEAM_WORLD, sums, source, 2), 0);
    CHECK(sums[0] == (me + 1) * (me + 2) / 2 && sums[1] == -me - 1);
    CHECK_EQ(shmem_sum_exscan(SHMEM_TEAM_WORLD, sums, source, 2), 0);
    CHECK(sums[0] == me * (me + 1) / 2 && sums[1] == -me);
    static double complex in_place;
    in_place = 1 + 2 * I;
    shmem_sum_exscan(SHMEM_TEAM_WORLD, &in_place, &in_place, 1);
    CHECK(in_place == me + 2 * me * I);
}

/* A reversed team numbers the PEs of its contexts, its pointers and its quiets. */
static void reversed_team(long *word) {
    shmem_team_t team, found;
    shmem_ctx_t context;
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &team), 0);
    CHECK_EQ(shmem_team_my_pe(team), pes - 1 - me);
    CHECK_EQ(shmem_team_create_ctx(team, 0, &context), 0);
    CHECK(shmem_ctx_get_team(context, &found) == 0 && found == team);
    CHECK(shmem_team_ptr(team, word, pes - 1 - right) == shmem_ptr(word, right));
    CHECK(!shmem_team_ptr(SHMEM_TEAM_INVALID, word, 0));

    shmem_ctx_session_config_t config = {.total_ops = 1};
    shmem_ctx_session_start(context, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
    long value = 7 + me;
    int target = pes - 1 - right;
    shmem_put_nbi(context, word, &value, 1, target);
    shmem_ctx_session_stop(context);
    shmem_ctx_pe_quiet(context, &target, 1);
    shmem_sync(team);
    CHECK_EQ(*word, 7 + left);
    shmem_get_nbi(&value, word, 1, left);
    shmem_pe_quiet(&left, 1);
    CHECK_EQ(value, 7 + (left + pes - 1) % pes);
    shmem_pe_quiet(NULL, 0);
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    shmem_team_destroy(team);

    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes + 1, NULL, 0, &team) != 0);
    CHECK(team == SHMEM_TEAM_INVALID);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, 0, 1, NULL, 0, &team), 0);
    CHECK_EQ(shmem_team_n_pes(team), me == pes - 1 ? 1 : -1);
}

static int is_initialized(void) {
    int initialized;
    shmem_query_initialized(&initialized);
    return initialized;
}

int main(void) {
    int major, minor;
    shmem_info_get_version(&major, &minor);
    CHECK(major == 1 && minor == 6);
    /* The library can be started again once it has ended, and starts nest. */
    for (int life = 0; life < 2; life++) {
        CHECK(!is_initialized());
        start();
        shmem_init();
        int *blocks = shmem_malloc(sizeof global_blocks);
        shmem_finalize();
        CHECK(is_initialized());

        block_strides(blocks);
        block_strides(global_blocks);
        signals_without_data(shmem_calloc(2, sizeof(uint64_t)));
        scans();
        reversed_team(shmem_calloc(1, sizeof(long)));
        shmem_finalize();
    }
    CHECK(!is_initialized());
}
