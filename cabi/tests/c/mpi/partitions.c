/* Partitioned messages, from each rank to the next. */
#include "test.h"

#include <pthread.h>

enum { LEN = 33 * 17 * 40, THREADS = 3 };
static int out[2 * LEN], in[2 * LEN], next, previous;
static MPI_Request requests[2];

static void prepare(int sends, int send_step, int receives, int receive_step) {
    MPI_Datatype types[2];
    MPI_Type_create_resized(MPI_INT, 0, send_step * sizeof(int), &types[0]);
    MPI_Type_create_resized(MPI_INT, 0, receive_step * sizeof(int), &types[1]);
    for (int i = 0; i < 2; i++) MPI_Type_commit(&types[i]);
    MPI_Psend_init(out, sends, LEN / sends, types[0], next, 7, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, receives, LEN / receives, types[1], previous, 7, WORLD, MPI_INFO_NULL,
                   &requests[1]);
    for (int i = 0; i < 2; i++) MPI_Type_free(&types[i]);
}

static void release(void) {
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static int arrived(int partition) {
    int flag;
    MPI_Parrived(requests[1], partition, &flag);
    return flag;
}

static void *mark_some(void *first) {
    for (int i = (intptr_t)first; i < 33; i += THREADS) MPI_Pready(i, requests[0]);
    return NULL;
}

static void unlike_ends(int send_step, int receive_step) {
    prepare(33, send_step, 17, receive_step);
    for (int round = 0; round < 3; round++) {
        pthread_t threads[THREADS];
        MPI_Status statuses[2];
        int count;
        for (int i = 0; i < LEN; i++) out[i * send_step] = i + round + rank;
        memset(in, 0, sizeof in);
        MPI_Startall(2, requests);
        for (intptr_t i = 0; i < THREADS; i++)
            pthread_create(&threads[i], NULL, mark_some, (void *)i);
        MPI_Waitall(2, requests, statuses);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        MPI_Get_count(&statuses[1], MPI_INT, &count);
        CHECK(count == LEN && statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 7);
        for (int i = 0; i < LEN; i++) CHECK_EQ(in[i * receive_step], i + round + previous);
        CHECK(receive_step == 1 || in[1] == 0);
    }
    release();
}

/* A ready partition does not wait for the others, and none lands before its receive has started. */
static void one_at_a_time(void) {
    prepare(4, 1, 4, 1);
    out[LEN - 1] = 5, in[LEN - 1] = 0;
    MPI_Start(&requests[0]);
    MPI_Pready(3, requests[0]);
    MPI_Barrier(WORLD);
    CHECK_EQ(in[LEN - 1], 0);
    MPI_Start(&requests[1]);
    while (!arrived(3)) {}
    CHECK(in[LEN - 1] == 5 && !arrived(0));
    MPI_Barrier(WORLD);
    FAILS(MPI_Pready(3, requests[0]), MPI_ERR_ARG);
    FAILS(MPI_Pready(4, requests[0]), MPI_ERR_ARG);
    FAILS(MPI_Pready(0, requests[1]), MPI_ERR_REQUEST);
    MPI_Pready_range(0, 1, requests[0]);
    MPI_Pready_list(1, (int[]){2}, requests[0]);
    CHECK_EQ(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    FAILS(MPI_Pready(0, requests[0]), MPI_ERR_REQUEST);
    release();
}

/* Partitions with no bytes still arrive one by one, at every start. */
static void empty(void) {
    MPI_Psend_init(out, 4, 0, MPI_INT, next, 7, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, 2, 0, MPI_INT, previous, 7, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 2; round++) {
        MPI_Startall(2, requests);
        MPI_Pready_range(1, 3, requests[0]);
        while (!arrived(1)) {}
        CHECK(!arrived(0));
        MPI_Barrier(WORLD);
        MPI_Pready(0, requests[0]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    release();
}

static void lengths(int sent, int room, int class) {
    in[room] = -1;
    MPI_Psend_init(out, 1, sent, MPI_INT, next, 7, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, 2, room / 2, MPI_INT, previous, 7, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Pready(0, requests[0]);
    CHECK_EQ(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), MPI_SUCCESS);
    FAILS(MPI_Wait(&requests[1], MPI_STATUS_IGNORE), class);
    CHECK_EQ(in[room], -1);
    release();
}

int main(void) {
    start();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    /* A pair that never starts still matches, so the next pair does too. */
    prepare(1, 1, 1, 1);
    release();
    for (int i = 0; i < 4; i++) unlike_ends(1 + i % 2, 1 + i / 2);
    empty();
    return_errors();
    one_at_a_time();
    lengths(0, 0, MPI_SUCCESS);
    lengths(3, 8, MPI_SUCCESS);
    lengths(9, 8, MPI_ERR_TRUNCATE);
    next = previous = MPI_PROC_NULL;
    lengths(4, 4, MPI_SUCCESS);
    MPI_Finalize();
}
