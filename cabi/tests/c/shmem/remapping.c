/* Busy global variables move to shared memory, and no update is lost on the way. */
#include <shmem.h>

#include "remapped.h"

enum { UPDATES = 2000, MOST_ROUNDS = 2000 };

static long counter, last[2] = {1, 1};
static int has_moved, have_moved;

int main(void) {
    shmem_init();
    int next = (shmem_my_pe() + 1) % shmem_n_pes();
    long updates = 0;
    for (int round = 0, rounds_moved = 0; rounds_moved < 2; round++) {
        CHECK(round < MOST_ROUNDS);
        for (int i = 0; i < UPDATES; i++) {
            CHECK_EQ(shmem_long_atomic_fetch_inc(&counter, next), updates++);
            shmem_long_p(&last[1], updates, next);
            CHECK_EQ(shmem_long_g(&last[1], next), updates);
        }
        shmem_barrier_all();
        CHECK(counter == updates && last[0] == 1 && last[1] == updates);
        has_moved = is_remapped(&counter);
        shmem_int_min_reduce(SHMEM_TEAM_WORLD, &have_moved, &has_moved, 1);
        rounds_moved += have_moved;
    }
    shmem_finalize();
    CHECK(counter == updates && last[1] == updates);
}
