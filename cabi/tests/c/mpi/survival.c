/* The last of four ranks dies while it holds a lock, and the others use each call of ULFM. */
#include <signal.h>

#include "test.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum { VICTIM = 3 };

static void is_just_the_victim(MPI_Group failed) {
    MPI_Group world;
    int count, which;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(failed, &count);
    MPI_Group_translate_ranks(failed, 1, &(int){0}, world, &which);
    CHECK(count == 1 && which == VICTIM);
}

static void messages(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Group failed;
    int word = 0, flag = 1;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    FAILS(MPI_Wait(&request, &status), MPIX_ERR_PROC_FAILED_PENDING);
    FAILS(MPI_Test(&request, &flag, &status), MPIX_ERR_PROC_FAILED_PENDING);
    FAILS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    CHECK(!flag && class_of(status.MPI_ERROR) == MPIX_ERR_PROC_FAILED_PENDING);
    FAILS(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Recv(&flag, 1, MPI_INT, VICTIM, 1, WORLD, &status), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Ssend(&flag, 1, MPI_INT, VICTIM, 1, WORLD), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Barrier(WORLD), MPIX_ERR_PROC_FAILED);

    flag = ~(1 << rank);
    FAILS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED);
    CHECK_EQ(flag, ~7);
    MPIX_Comm_get_failed(WORLD, &failed);
    is_just_the_victim(failed);
    MPIX_Comm_failure_ack(WORLD);
    MPIX_Comm_failure_get_acked(WORLD, &failed);
    is_just_the_victim(failed);
    FAILS(MPIX_Comm_agree(WORLD, &flag), MPI_SUCCESS);

    FAILS(MPI_Send(&rank, 1, MPI_INT, (rank + 1) % VICTIM, 0, WORLD), MPI_SUCCESS);
    FAILS(MPI_Wait(&request, &status), MPI_SUCCESS);
    CHECK_EQ(word, (rank + VICTIM - 1) % VICTIM);
    MPIX_Comm_agree(WORLD, &flag);
    if (rank == 0) MPIX_Comm_revoke(WORLD);
    FAILS(MPI_Recv(&word, 1, MPI_INT, 0, 2, WORLD, &status), MPIX_ERR_REVOKED);
}

static void window(MPI_Win win) {
    long seen, one = 1;
    int flag = 1;
    FAILS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), MPI_SUCCESS);
    MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, 0, MPI_SUM, win);
    FAILS(MPI_Win_unlock(0, win), MPI_SUCCESS);
    CHECK(100 <= seen && seen < 100 + VICTIM);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, VICTIM, 0, win), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Win_fence(0, win), MPIX_ERR_PROC_FAILED);
#ifdef FARSIDE_MPI_EXT_H
    MPI_Group failed;
    MPIX_Win_get_failed(win, &failed);
    is_just_the_victim(failed);
    MPIX_Comm_agree(WORLD, &flag);
    if (rank == 0) MPIX_Win_revoke(win);
    int code;
    while (!(code = MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win)) && !(code = MPI_Win_unlock(1, win))) {}
    FAILS(code, MPIX_ERR_REVOKED);
#endif
    MPIX_Comm_agree(WORLD, &flag);
    FAILS(MPI_Win_free(&win), MPI_SUCCESS);
}

static void file(MPI_File file) {
    int code = MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(code == MPI_SUCCESS || class_of(code) == MPIX_ERR_PROC_FAILED);
    FAILS(MPI_File_sync(file), MPIX_ERR_PROC_FAILED);
    FAILS(MPI_File_close(&file), MPIX_ERR_PROC_FAILED);
}

static void recover(void) {
    MPI_Comm shrunk;
    int total;
    FAILS(MPIX_Comm_shrink(WORLD, &shrunk), MPI_SUCCESS);
#ifdef FARSIDE_MPI_EXT_H
    MPI_Comm again;
    MPI_Request requests[2];
    int flag = 6 | rank, count;
    MPIX_Comm_is_revoked(WORLD, &count);
    CHECK(count);
    MPIX_Comm_ack_failed(WORLD, size, &count);
    CHECK_EQ(count, 1);
    MPIX_Comm_iagree(WORLD, &flag, &requests[0]);
    MPIX_Comm_ishrink(WORLD, &again, &requests[1]);
    FAILS(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    MPI_Comm_compare(shrunk, again, &count);
    CHECK(flag == 6 && count == MPI_CONGRUENT);
#endif
    FAILS(MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, shrunk), MPI_SUCCESS);
    CHECK_EQ(total, 3);
}

int main(int argc, char **argv) {
    MPI_Win win;
    MPI_File shared;
    long *word, hundred = 100;
    int flag = 1;
    start();
    return_errors();
    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, WORLD, &word, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &shared);
    MPI_File_set_atomicity(shared, 1);
    if (rank == VICTIM) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Put(&hundred, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
        MPI_Win_flush(0, win);
    }
    MPIX_Comm_agree(WORLD, &flag);
    if (rank == VICTIM) raise(SIGKILL);
    window(win);
    file(shared);
    messages();
    recover();
    printf("rank %d has recovered\n", rank);
    fflush(stdout);
    return MPI_Finalize();
}
