/* The constants and handles in which Open MPI's OpenSHMEM differs from ours. */
#include <shmem.h>

#include "check.h"

static int value = 5, bits, data;
static uint64_t signal_word = 1;

int main(void) {
    char name[SHMEM_MAX_NAME_LEN];
    shmem_init();
    shmem_info_get_name(name);
    CHECK(strstr(name, "Farside"));
    int me = shmem_my_pe(), other = 1 - me;
    CHECK(shmem_team_n_pes(SHMEM_TEAM_WORLD) == 2 && shmem_team_my_pe(SHMEM_TEAM_SHARED) >= 0);

    int comparisons[] = {SHMEM_CMP_EQ, SHMEM_CMP_NE, SHMEM_CMP_GT, SHMEM_CMP_GE, SHMEM_CMP_LT, SHMEM_CMP_LE};
    for (int to = 4; to <= 6; to++) {
        int expected[] = {5 == to, 5 != to, 5 > to, 5 >= to, 5 < to, 5 <= to};
        for (int at = 0; at < LENGTH(expected); at++)
            CHECK_EQ(shmem_int_test(&value, comparisons[at], to), expected[at]);
    }

    shmem_ctx_int_atomic_or(SHMEM_CTX_DEFAULT, &bits, 1 << me, 0);
    shmem_int_put_signal(&data, &me, 1, &signal_word, 10, SHMEM_SIGNAL_SET, other);
    shmem_barrier_all();
    shmem_int_put_signal(&data, &me, 1, &signal_word, 3, SHMEM_SIGNAL_ADD, other);
    shmem_uint64_wait_until(&signal_word, SHMEM_CMP_GT, 10);
    CHECK_EQ(signal_word, 13);
    CHECK(data == other && bits == (me ? 0 : 3));
    shmem_finalize();
}
