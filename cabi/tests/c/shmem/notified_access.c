/* The MPIX_ calls, round a ring in an epoch that is never flushed, and then in a fence epoch. */
#include <mpi-ext.h>

#include "check.h"

enum { ROUNDS = 20, WORDS = 500, SIGNAL = WORDS, REPLY, FENCED, TOTAL };

static void ring(MPI_Win win, uint64_t *memory) {
    int rank, size, flag;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Datatype word = MPI_UINT64_T;
    uint64_t data[WORDS], seen = 9;
    memset(memory, 0, TOTAL * 8);
    MPIX_Test_signal(SIGNAL, 1, &flag, &seen, win);
    CHECK(!flag && seen == 0);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock_all(0, win);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) data[i] = round * 1000 + rank + i;
        MPIX_Put_signal(data, WORDS, word, right, 0, WORDS, word, SIGNAL, round, MPI_REPLACE, win);
        MPIX_Wait_signal(SIGNAL, round, &seen, win);
        CHECK_EQ(seen, round);
        for (int i = 0; i < WORDS; i++) CHECK_EQ(memory[i], round * 1000 + left + i);
        MPIX_Put_signal(NULL, 0, word, left, 0, 0, word, REPLY, 1, MPI_SUM, win);
        do MPIX_Test_signal(REPLY, round, &flag, NULL, win);
        while (!flag);
        MPI_Win_flush_local(right, win);
    }
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int class;
    MPI_Error_class(MPIX_Put_signal(data, 1, word, right, 0, 1, word, TOTAL, 1, MPI_SUM, win), &class);
    CHECK_EQ(class, MPI_ERR_RMA_RANGE);
    MPI_Error_class(MPIX_Put_signal(data, 1, word, right, 0, 1, word, REPLY, 1, MPI_MAX, win), &class);
    CHECK_EQ(class, MPI_ERR_OP);
    MPI_Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL);
    MPI_Win_unlock_all(win);

    MPI_Win_fence(0, win);
    MPIX_Put_signal(&data[1], 1, word, right, 0, 1, word, FENCED, 5, MPI_SUM, win);
    MPIX_Wait_signal(FENCED, 5, NULL, win);
    CHECK_EQ(memory[0], ROUNDS * 1000 + left + 1);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_free(&win);
}

int main(void) {
    MPI_Win win;
    uint64_t *allocated, own[TOTAL];
    MPI_Init(NULL, NULL);
    MPI_Win_allocate(sizeof own, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    ring(win, allocated);
    MPI_Win_create(own, sizeof own, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    ring(win, own);
    MPI_Finalize();
}
