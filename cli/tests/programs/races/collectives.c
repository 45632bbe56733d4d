/* Collectives and messages that do not match. Without the checker, most of the wrong ones hang. */
#include "cases.h"
#include "mpi/test.h"

static int word, words[3];

/* mismatch of roots */
static void two_roots_of_a_broadcast(void) {
    MPI_Bcast(&word, 1, MPI_INT, wrong && rank == 2 ? 1 : 0, WORLD); // !
}

/* mismatch of roots */
static void each_its_own_root(void) {
    MPI_Gather(&word, 1, MPI_INT, words, 1, MPI_INT, wrong ? rank : 1, WORLD); // !
}

/* mismatch of calls */
static void barrier_and_allreduce_swapped(void) {
    int is_early = wrong && rank == 1;
    if (is_early) MPI_Barrier(WORLD); // !
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD); // !
    if (!is_early) MPI_Barrier(WORLD);
}

/* mismatch of calls */
static void two_operations_of_a_reduction(void) {
    MPI_Reduce(&word, words, 1, MPI_INT, wrong && rank == 0 ? MPI_MAX : MPI_SUM, 0, WORLD); // !
}

/* mismatch of calls */
static void nonblocking_calls_swapped(void) {
    MPI_Request requests[2];
    int is_early = wrong && rank == 1;
    if (is_early) MPI_Ibarrier(WORLD, &requests[0]); // !
    MPI_Ibcast(&word, 1, MPI_INT, 0, WORLD, &requests[1]); // !
    if (!is_early) MPI_Ibarrier(WORLD, &requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* mismatch of calls */
static void split_by_some_ranks(void) {
    MPI_Comm part = MPI_COMM_NULL;
    if (rank > 0 || !wrong) MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &part); // !
    MPI_Barrier(WORLD); // !
    if (part != MPI_COMM_NULL) MPI_Comm_free(&part);
}

/* mismatch of roots */
static void two_roots_between_groups(void) {
    MPI_Comm side, both;
    MPI_Comm_split(WORLD, rank == 2, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 2 ? 0 : 2, 0, &both);
    MPI_Bcast(&word, 1, MPI_INT, (int[]){MPI_PROC_NULL, MPI_ROOT, !wrong}[rank], both); // !
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

/* mismatch of calls */
static void one_fence_too_many(void) {
    MPI_Win win;
    MPI_Win_create(words, sizeof words, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 0 || !wrong) MPI_Win_fence(0, win); // !
    MPI_Win_free(&win); // !
}

/* mismatch in the order */
static void fence_and_barrier_swapped(void) {
    MPI_Win win;
    MPI_Win_create(words, sizeof words, 1, MPI_INFO_NULL, WORLD, &win);
    int is_early = wrong && rank == 1;
    if (is_early) MPI_Barrier(WORLD); // !
    MPI_Win_fence(0, win); // !
    if (!is_early) MPI_Barrier(WORLD);
    MPI_Win_free(&win);
}

/* MPI_Finalize */
static void barrier_that_one_rank_skips(void) {
    if (rank != 1 || !wrong) MPI_Barrier(WORLD); // !
}

/* Rank 1 waits for a late root, while rank 2 has gone on to wait for rank 1. Nothing is wrong. */
static void late_root(void) {
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    if (rank == 0) usleep(2300000);
    MPI_Reduce(&word, words, 1, MPI_INT, MPI_SUM, 1, WORLD);
    MPI_Barrier(other);
    MPI_Comm_free(&other);
}

/* mismatch of counts in collective */
static void two_lengths_of_a_broadcast(void) {
    MPI_Bcast(words, wrong && rank == 2 ? 3 : 2, MPI_INT, 0, WORLD); // !
}

/* mismatch of types in collective */
static void two_types_of_a_sum(void) {
    MPI_Allreduce(&word, words, 1, wrong && rank == 1 ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD); // !
}

/* At byte 0 the message has I32, and the receive takes F32 */
static void integers_received_as_reals(void) {
    if (rank == 0) MPI_Send(words, 2, MPI_INT, 1, 0, WORLD); // !
    if (rank == 1) MPI_Recv(words, 2, wrong ? MPI_FLOAT : MPI_UNSIGNED, 0, 0, WORLD, MPI_STATUS_IGNORE); // !
}

/* The message has 8 bytes, and the receive has room for 4 */
static void message_longer_than_its_receive(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) MPI_Irecv(words, wrong ? 1 : 3, MPI_INT, 0, 0, WORLD, &request); // !
    if (rank == 0) MPI_Send(words, 2, MPI_INT, 1, 0, WORLD); // !
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The cycle of ranks is 0 -> 1 -> 0 */
static void both_receive_first(void) {
    if (rank == 0 && !wrong) MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 0) MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE); // !
    if (rank == 1) MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE); // !
    if (rank == 1) MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
}

static void nothing(void) {}

int main(int argc, char **argv) {
    const struct Case cases[] = {
        CASE(two_roots_of_a_broadcast),
        CASE(each_its_own_root),
        CASE(barrier_and_allreduce_swapped),
        CASE(two_operations_of_a_reduction),
        CASE(nonblocking_calls_swapped),
        CASE(split_by_some_ranks),
        CASE(two_roots_between_groups),
        CASE(one_fence_too_many),
        CASE(fence_and_barrier_swapped),
        CASE(barrier_that_one_rank_skips),
        CASE(two_lengths_of_a_broadcast),
        CASE(two_types_of_a_sum),
        CASE(integers_received_as_reals),
        CASE(message_longer_than_its_receive),
        CASE(both_receive_first),
    };
    start();
    run_cases(cases, LENGTH(cases), argv[1], nothing, nothing);
    if (!wrong) late_root();
    return MPI_Finalize();
}
