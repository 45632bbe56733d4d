/* Misuse of a window is an error of the right class that writes nothing and leaves it usable. */
#include "test.h"

enum { SLOTS = 4 };
static MPI_Win win;
static int target, word = 7, old;

#define WORD &word, 1, MPI_INT

static int put(int to, MPI_Aint at) { return MPI_Put(WORD, to, at, 1, MPI_INT, win); }

static void outside_an_epoch(void) {
    MPI_Request request;
    FAILS(put(target, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Fetch_and_op(&word, &old, MPI_INT, target, 0, MPI_SUM, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Rget(WORD, target, 0, 1, MPI_INT, win, &request), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(target, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_flush(target, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(0, target, 0, win), MPI_ERR_LOCKTYPE);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win), MPI_ERR_RANK);
    FAILS(MPI_Win_lock_all(MPI_MODE_NOPUT, win), MPI_ERR_ASSERT);
    FAILS(MPI_Win_attach(win, &word, sizeof word), MPI_ERR_RMA_FLAVOR);
}

static void inside_an_epoch(void) {
    int pair[2] = {1, 2};
    MPI_Win same = win;
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(1, MPI_INT, &uncommitted);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_free(&same), MPI_ERR_RMA_SYNC);
    FAILS(put(size, 0), MPI_ERR_RANK);
    FAILS(put(-9, 0), MPI_ERR_RANK);
    FAILS(put(target, -1), MPI_ERR_DISP);
    FAILS(put(target, SLOTS), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(pair, 1, MPI_INT64_T, target, SLOTS - 1, 1, MPI_INT64_T, win), MPI_ERR_RMA_RANGE);
    FAILS(put(target, INTPTR_MAX / 2 + 1), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(pair, 2, MPI_INT, target, SLOTS - 1, 2, MPI_INT, win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(NULL, 1, MPI_INT, target, 0, 1, MPI_INT, win), MPI_ERR_BUFFER);
    FAILS(MPI_Put(&word, -1, MPI_INT, target, 0, 1, MPI_INT, win), MPI_ERR_COUNT);
    FAILS(MPI_Put(WORD, target, 0, 1, uncommitted, win), MPI_ERR_TYPE);
    CHECK(MPI_Put(pair, 2, MPI_INT, target, 0, 1, MPI_INT, win) != MPI_SUCCESS);
    CHECK(MPI_Put_c(pair, INT64_MAX, MPI_INT, target, 0, INT64_MAX, MPI_INT, win) != MPI_SUCCESS);
    FAILS(MPI_Accumulate(&word, 1, MPI_FLOAT, target, 0, 1, MPI_FLOAT, MPI_BOR, win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(WORD, target, 0, 1, MPI_INT, MPI_NO_OP, win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(WORD, target, 0, 1, MPI_FLOAT, MPI_SUM, win), MPI_ERR_TYPE);
    FAILS(MPI_Fetch_and_op(&word, NULL, MPI_INT, target, 0, MPI_SUM, win), MPI_ERR_BUFFER);
    FAILS(MPI_Fetch_and_op(MPI_IN_PLACE, &old, MPI_INT, target, 0, MPI_SUM, win), MPI_ERR_BUFFER);
    FAILS(MPI_Compare_and_swap(&word, &word, MPI_IN_PLACE, MPI_INT, target, 0, win), MPI_ERR_BUFFER);
    FAILS(MPI_Accumulate(pair, 2, MPI_INT, target, SLOTS - 1, 2, MPI_INT, MPI_SUM, win),
          MPI_ERR_RMA_RANGE);
    FAILS(MPI_Compare_and_swap(&word, &word, &old, MPI_FLOAT, target, 0, win), MPI_ERR_TYPE);
}

/* What real programs do, though the standard does not promise it. */
static void leniencies(void) {
    char zero = 0, fetched;
    CHECK(!MPI_Fetch_and_op(&zero, &fetched, MPI_CHAR, target, 0, MPI_SUM, win));
    CHECK(!MPI_Put(NULL, 0, MPI_DATATYPE_NULL, target, 0, 0, MPI_DATATYPE_NULL, win));
    CHECK(!MPI_Accumulate(NULL, 0, MPI_BYTE, target, SLOTS, 0, MPI_DOUBLE, MPI_SUM, win));
    CHECK(!MPI_Fetch_and_op(NULL, &old, MPI_INT, target, 0, MPI_NO_OP, win));
    CHECK(!put(MPI_PROC_NULL, 0));
}

static void misuse(int *slots) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    memset(slots, 0, SLOTS * sizeof *slots);
    MPI_Barrier(WORLD);
    outside_an_epoch();
    /* A lock may follow a fence that no operation has followed. */
    CHECK(!MPI_Win_fence(0, win) && !MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win));
    inside_an_epoch();
    leniencies();
    CHECK(!put(target, 1) && !MPI_Win_unlock(target, win) && !MPI_Win_fence(0, win));
    for (int i = 0; i < SLOTS; i++) CHECK_EQ(slots[i], i == 1 ? 7 : 0);
    CHECK(!MPI_Win_free(&win));
}

int main(void) {
    start();
    return_errors();
    target = (rank + 1) % size;
    int *allocated, own[SLOTS];
    FAILS(MPI_Win_create(own, -1, 1, MPI_INFO_NULL, WORLD, &win), MPI_ERR_SIZE);
    FAILS(MPI_Win_create(own, 4, 0, MPI_INFO_NULL, WORLD, &win), MPI_ERR_DISP);
    FAILS(MPI_Free_mem(own), MPI_ERR_BASE);
    MPI_Win_allocate(sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &allocated, &win);
    misuse(allocated);
    MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    misuse(own);
    return MPI_Finalize();
}
