/* Threads broadcast at once, each from its own root on its own communicator, with one fresh
 * datatype that is freed while they use it. */
#include <pthread.h>

#include "test.h"

enum { MOST = 8, INTS = 3000, ROUNDS = 20 };
static MPI_Comm comms[MOST];
static MPI_Datatype shared_type;
static pthread_barrier_t started;

static void *broadcast(void *argument) {
    int root = (intptr_t)argument, data[2][INTS], is_main;
    for (int i = 0; i < INTS; i++) data[0][i] = data[1][i] = rank == root ? root + i : -1;
    MPI_Comm own;
    MPI_Request request;
    MPI_Comm_dup(comms[root], &own);
    MPI_Bcast(data[0], 1, shared_type, root, own);
    MPI_Ibcast(data[1], 1, shared_type, root, own, &request);
    MPI_Comm_free(&own);
    if (pthread_barrier_wait(&started)) MPI_Type_free(&shared_type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < INTS; i++) CHECK(data[0][i] == root + i && data[1][i] == root + i);
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    return NULL;
}

int main(void) {
    start();
    pthread_t threads[MOST];
    pthread_barrier_init(&started, NULL, size);
    for (int i = 0; i < size; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Type_contiguous(INTS, MPI_INT, &shared_type);
        MPI_Type_commit(&shared_type);
        for (intptr_t i = 0; i < size; i++) pthread_create(&threads[i], NULL, broadcast, (void *)i);
        for (int i = 0; i < size; i++) pthread_join(threads[i], NULL);
    }
    return MPI_Finalize();
}
