/* The wait and test families, probes, cancelling and generalized requests. */
#include <pthread.h>

#include "test.h"

static int peer, queries, frees, cancels;

static void families(void) {
    int words[3], index, flag, count, indices[3];
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[3];
    MPI_Recv_init(&words[1], 1, MPI_INT, peer, 1, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &index, &status);
    CHECK(index == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE);
    MPI_Testsome(2, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);

    MPI_Start(&requests[1]);
    FAILS(MPI_Start(&requests[1]), MPI_ERR_REQUEST);
    MPI_Irecv(&words[2], 1, MPI_INT, peer, 2, WORLD, &requests[2]);
    MPI_Testany(3, requests, &index, &flag, &status);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, peer, 2, WORLD);
    do MPI_Request_get_status_some(3, requests, &count, indices, statuses);
    while (count == 0);
    CHECK(count == 1 && indices[0] == 2 && statuses[0].MPI_TAG == 2);
    /* A bad handle after a complete request leaves that as it is. */
    MPI_Request mixed[2] = {requests[2], (MPI_Request)WORLD};
    FAILS(MPI_Waitsome(2, mixed, &count, indices, statuses), MPI_ERR_REQUEST);
    CHECK(mixed[0] == requests[2]);
    MPI_Testall(3, requests, &flag, statuses);
    CHECK(!flag && requests[2] != MPI_REQUEST_NULL);
    MPI_Barrier(WORLD);

    MPI_Send(indices, 2, MPI_INT, peer, 1, WORLD);
    statuses[0].MPI_ERROR = statuses[2].MPI_ERROR = -1;
    CHECK_EQ(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS);
    FAILS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    CHECK(!statuses[0].MPI_ERROR && !statuses[2].MPI_ERROR && words[2] == peer);
    CHECK(requests[1] != MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);

    MPI_Start(&requests[1]);
    MPI_Cancel(&requests[1]);
    status.MPI_ERROR = 123;
    MPI_Wait(&requests[1], &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && status.MPI_ERROR == 123);
}

static void probes(void) {
    int word = -1, flag, count;
    MPI_Message message;
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(&rank, 1, MPI_INT, peer, 3, WORLD, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, 3, WORLD, &message, &status);
    MPI_Iprobe(peer, 3, WORLD, &flag, MPI_STATUS_IGNORE);
    MPI_Mrecv(&word, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(!flag && status.MPI_SOURCE == peer && word == peer && message == MPI_MESSAGE_NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Improbe(MPI_PROC_NULL, 0, WORLD, &flag, &message, &status);
    CHECK(flag && message == MPI_MESSAGE_NO_PROC);
    MPI_Imrecv(&word, 1, MPI_INT, &message, &request);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count == 0);
}

static int on_query(void *state, MPI_Status *status) {
    status->MPI_TAG = ++queries;
    return MPI_Status_set_elements_c(status, MPI_BYTE, 5000000000);
}

static int on_free(void *state) { return frees++, MPI_SUCCESS; }

static int on_cancel(void *state, int is_complete) { return cancels += !is_complete, MPI_SUCCESS; }

static void *complete(void *request) { return MPI_Grequest_complete(request), NULL; }

static void generalized(void) {
    MPI_Request request, copy;
    MPI_Status status;
    MPI_Count bytes;
    pthread_t thread;
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    MPI_Cancel(&request);
    pthread_create(&thread, NULL, complete, request);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Get_count_c(&status, MPI_BYTE, &bytes);
    CHECK(status.MPI_TAG == 1 && bytes == 5000000000 && frees == 1 && cancels == 1);

    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK_EQ(frees, 1);
    MPI_Grequest_complete(copy);
    CHECK(frees == 2 && queries == 1);
}

int main(void) {
    start();
    return_errors();
    peer = 1 - rank;
    families();
    probes();
    generalized();
    return MPI_Finalize();
}
