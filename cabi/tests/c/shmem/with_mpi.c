/* MPI and OpenSHMEM in one program. The argument spells the order: M and S start them, and m and s
   end them. Whichever is running is used after each step. */
#include <mpi.h>

#include "test.h"

static void use_mpi(void) {
    int one = 1, sum, size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, size);
}

static void use_shmem(void) {
    enum { WORDS = 20000 };
    int *words = shmem_calloc(WORDS, sizeof *words);
    shmem_p(&words[WORDS - 1], me + 1, right);
    shmem_barrier_all();
    CHECK_EQ(words[WORDS - 1], left + 1);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, words, words, WORDS);
    CHECK_EQ(words[WORDS - 1], pes * (pes + 1) / 2);
    shmem_free(words);
}

/* A PE that waits in OpenSHMEM must still match the message that its neighbour waits for. */
static void use_both(void) {
    int rank, heard, *flag = shmem_calloc(1, sizeof *flag);
    MPI_Request request;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK_EQ(rank, me);
    if (me == 0) {
        MPI_Irecv(&heard, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        shmem_wait_until(flag, SHMEM_CMP_EQ, 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(heard, 1);
    } else if (me == 1) {
        MPI_Ssend(&me, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        shmem_atomic_set(flag, 1, 0);
    }
    shmem_free(flag);
}

int main(int argc, char **argv) {
    int has_mpi = 0, has_shmem = 0;
    for (const char *step = argv[1]; *step; step++) {
        if (*step == 'M') has_mpi = 1, MPI_Init(NULL, NULL);
        if (*step == 'm') has_mpi = 0, MPI_Finalize();
        if (*step == 'S') has_shmem = 1, start();
        if (*step == 's') has_shmem = 0, shmem_finalize();
        if (has_mpi) use_mpi();
        if (has_shmem) use_shmem();
        if (has_mpi && has_shmem) use_both();
    }
}
