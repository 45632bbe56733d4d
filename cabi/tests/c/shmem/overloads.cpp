// The generic forms in C++, and a profiler that replaces one call.
#include <pshmem.h>

#include "test.h"

static int puts_seen;

extern "C" void shmem_double_p(double *dest, double value, int pe) {
    puts_seen++;
    pshmem_double_p(dest, value, pe);
}

int main() {
    static double number;
    static int64_t count;
    start();
    shmem_p(&number, me + 0.5, right);
    shmem_fence();
    shmem_atomic_inc(SHMEM_CTX_DEFAULT, &count, right);
    shmem_wait_until(&count, SHMEM_CMP_EQ, 1);
    CHECK(number == left + 0.5 && puts_seen == 1);
    shmem_max_reduce(SHMEM_TEAM_WORLD, &number, &number, 1);
    CHECK(number == pes - 0.5);
    shmem_sync(SHMEM_TEAM_WORLD);
    shmem_finalize();
}
