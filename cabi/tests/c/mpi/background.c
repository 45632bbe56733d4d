/* Messages and nonblocking collectives finish while a rank computes. Rank 1 computes until rank 0
   has finished, which it learns from a file, so a wait for rank 1 would never end. */
#include "test.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

enum { LONGEST = 8 << 20, FLOOD = 5000 };

static const char *flag;
static int *data;
static pthread_t main_thread;

static void compute_or_finish(int count, MPI_Request *requests, MPI_Status *statuses) {
    if (rank == 1) {
        while (unlink(flag)) usleep(500);
    }
    MPI_Waitall(count, requests, statuses);
    if (rank == 0) CHECK(!close(creat(flag, 0600)));
    MPI_Barrier(WORLD);
}

static void transfer(int sender, int count, int has_gaps) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Status status;
    MPI_Type_vector(count, 1, 1 + has_gaps, MPI_INT, &type), MPI_Type_commit(&type);
    for (int i = 0; i < count << has_gaps; i++) data[i] = rank == sender ? i : -1;
    /* The receive is posted before the message comes, and the send before its receive. */
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 1, WORLD, &status);
    if (rank == sender) MPI_Issend(data, 1, type, 1 - rank, 0, WORLD, &request);
    else MPI_Irecv(data, 1, type, 1 - rank, 0, WORLD, &request);
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD);
    compute_or_finish(1, &request, &status);
    for (int i = 0; i < count; i++) CHECK_EQ(data[i << has_gaps], i << has_gaps);
    MPI_Type_free(&type);
}

/* More short messages than a channel holds. */
static void flood(int sender) {
    static MPI_Request requests[FLOOD];
    static MPI_Status statuses[FLOOD];
    for (int i = 0; i < FLOOD; i++) {
        data[i] = rank == sender ? i : -1;
        if (rank == sender) MPI_Isend(&data[i], 1, MPI_INT, 1 - rank, 0, WORLD, &requests[i]);
        else MPI_Irecv(&data[i], 1, MPI_INT, 1 - rank, 0, WORLD, &requests[i]);
    }
    compute_or_finish(FLOOD, requests, statuses);
    for (int i = 0; i < FLOOD; i++) CHECK_EQ(data[i], i);
}

static void cancel(int count) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    int is_cancelled;
    if (rank == 0) MPI_Isend(data, count, MPI_INT, 1, 2, WORLD, &request), MPI_Cancel(&request);
    compute_or_finish(1, &request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK_EQ(is_cancelled, rank == 0);
}

static void add(void *input, void *inout, int *count, MPI_Datatype *type) {
    CHECK(pthread_equal(pthread_self(), main_thread) && *type == MPI_INT);
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)input)[i];
}

static void allreduce(int count, MPI_Op op) {
    MPI_Request request;
    MPI_Status status;
    for (int i = 0; i < count; i++) data[i] = i + rank;
    MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_INT, op, WORLD, &request);
    if (op == MPI_SUM) compute_or_finish(1, &request, &status);
    else usleep(30000 * rank), MPI_Wait(&request, &status);
    for (int i = 0; i < count; i++) CHECK_EQ(data[i], 2 * i + 1);
}

int main(int argc, char **argv) {
    const int counts[] = {1, 3000, 6000, LONGEST / sizeof(int)};
    CHECK(argc == 2 && (data = malloc(2 * LONGEST)));
    flag = argv[1], main_thread = pthread_self();
    start();
    MPI_Op own;
    MPI_Op_create(add, 1, &own);
    for (int i = 0; i < LENGTH(counts); i++) {
        for (int way = 0; way < 4; way++) transfer(way / 2, counts[i], way % 2);
        cancel(counts[i]), allreduce(counts[i], MPI_SUM), allreduce(counts[i], own);
    }
    flood(0), flood(1);
    MPI_Op_free(&own), free(data);
    return MPI_Finalize();
}
