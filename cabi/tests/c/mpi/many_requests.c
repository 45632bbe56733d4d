/* Thousands of requests at once, which finish in another order than they began. */
#include "test.h"

enum { MANY = 3000, COMMS = 40, EACH = MANY / COMMS };

static MPI_Request requests[MANY];
static MPI_Status statuses[MANY];
static int values[MANY];

/* The requests outlive their communicator's handle. */
static void any_in_turn(int step) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    for (int i = 0; i < MANY; i++) MPI_Irecv(&values[i], 1, MPI_INT, 0, i, comm, &requests[i]);
    for (int turn = 0, index; turn < MANY; turn++) {
        int tag = turn * step % MANY;
        MPI_Send(&turn, 1, MPI_INT, 0, tag, comm);
        if (turn == MANY - 1) MPI_Comm_free(&comm);
        MPI_Waitany(MANY, requests, &index, statuses);
        CHECK(index == tag && statuses->MPI_TAG == tag && values[tag] == turn);
        CHECK(requests[tag] == MPI_REQUEST_NULL);
    }
    MPI_Waitany(MANY, requests, values, statuses);
    CHECK_EQ(values[0], MPI_UNDEFINED);
}

/* Rank 0's newest collective must advance while all of its older ones wait. */
static void newest_first(void) {
    MPI_Comm comms[COMMS];
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int turn = 0; turn < MANY; turn++) {
        int i = rank == 0 ? turn : turn % EACH + MANY - (turn / EACH + 1) * EACH;
        values[i] = i;
        MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, comms[i / EACH],
                       &requests[i]);
        if (rank != 0 && (turn + 1) % EACH == 0) MPI_Wait(&requests[i], statuses);
    }
    MPI_Waitall(MANY, requests, statuses);
    for (int i = 0; i < MANY; i++) CHECK_EQ(values[i], size * i);
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
}

int main(void) {
    start();
    any_in_turn(1), any_in_turn(MANY - 1), any_in_turn(7);
    newest_first();
    return MPI_Finalize();
}
