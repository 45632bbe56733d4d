/* An atomic read of one range does not wait for that of another: rank 1 is held up in the middle of
 * its read, by a fault on its result buffer, until rank 0 has read elsewhere. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test.h"

enum { BYTES = 1 << 20, RANGE = 64 << 10, COUNT = RANGE / sizeof(long) };
enum { STARTING, HELD_UP, RELEASED };
static _Atomic int *stage;
static long *result;

static void hold_up(int signal) {
    *stage = HELD_UP;
    while (*stage != RELEASED) usleep(1000);
    mprotect(result, RANGE, PROT_READ | PROT_WRITE);
}

int main(void) {
    MPI_Comm node;
    MPI_Win win, flags;
    MPI_Aint bytes;
    long *words;
    int unit;
    start();
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank);
    MPI_Win_allocate_shared(sizeof *stage, 1, MPI_INFO_NULL, node, &stage, &flags);
    *stage = STARTING;
    MPI_Win_shared_query(flags, 0, &bytes, &unit, &stage);
    MPI_Win_allocate(BYTES, sizeof(long), MPI_INFO_NULL, node, &words, &win);
    for (int i = 0; i < BYTES / sizeof(long); i++) words[i] = i;
    MPI_Comm_size(node, &size);
    MPI_Barrier(node);

    int access = rank == 1 ? PROT_NONE : PROT_READ | PROT_WRITE, first = rank == 1 ? 0 : 2 * COUNT;
    result = mmap(NULL, RANGE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rank == 1) signal(SIGSEGV, hold_up);
    while (rank == 0 && size > 1 && *stage != HELD_UP) usleep(1000);
    MPI_Win_lock_all(0, win);
    MPI_Get_accumulate(NULL, 0, MPI_LONG, result, COUNT, MPI_LONG, 0, first, COUNT, MPI_LONG,
                       MPI_NO_OP, win);
    MPI_Win_unlock_all(win);
    if (rank == 0) *stage = RELEASED;
    for (int i = 0; i < COUNT; i++) CHECK_EQ(result[i], first + i);
    MPI_Win_free(&win);
    MPI_Win_free(&flags);
    return MPI_Finalize();
}
