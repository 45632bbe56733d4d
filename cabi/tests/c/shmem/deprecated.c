/* A program from before OpenSHMEM 1.2, which never finalizes. */
#include <mpp/shmem.h>

#include "check.h"

static long work[_SHMEM_REDUCE_SYNC_SIZE], scratch[_SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long mine, total, heard = -1;

int main(void) {
    start_pes(0);
    int me = _my_pe(), pes = _num_pes(), evens = (pes + 1) / 2;
    long *counter = shmalloc(sizeof *counter);
    *counter = 0;
    shmem_barrier(0, 0, pes, work);
    CHECK(shmem_long_finc(counter, 0) < pes);
    if (me == 0) shmem_long_wait_until(counter, _SHMEM_CMP_EQ, pes);

    if (me % 2 == 0) {
        mine = me + 1;
        shmem_long_sum_to_all(&total, &mine, 1, 0, 1, evens, scratch, work);
        CHECK_EQ(total, evens * evens);
        shmem_broadcast64(&heard, &mine, 1, evens - 1, 0, 1, evens, work);
        CHECK_EQ(heard, me / 2 == evens - 1 ? -1 : 2 * evens - 1);
    }
    /* PE 0 may have returned by now, and must still answer. */
    while (me != 0 && shmem_long_fetch(counter, 0) != pes) {}
}
