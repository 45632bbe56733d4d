/* MPI's accesses and forms of synchronisation, for the table of races. */
#include <mpi.h>

#include "table.h"

#define ONE 1, MPI_LONG
#define WORLD MPI_COMM_WORLD

static MPI_Win win;
static MPI_Group origins, owner;
static MPI_Request requests[2];
static long flags_raised;

static void operate(int which) {
    const char *access = accesses[which];
    long *buffer = buffer_of(which), *operand = &spare[which][1];
    MPI_Request *request = is(form, "request") ? &requests[which] : NULL;
    int word = word_of(which);
    if (is(access, "send")) MPI_Sendrecv(cell, ONE, 0, 0, operand, ONE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    else if (is(access, "receive")) MPI_Sendrecv(operand, ONE, 0, 0, cell, ONE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    else if (is(access, "put") && request) MPI_Rput(buffer, ONE, OWNER, word, ONE, win, request);
    else if (is(access, "put")) MPI_Put(buffer, ONE, OWNER, word, ONE, win);
    else if (is(access, "get") && request) MPI_Rget(buffer, ONE, OWNER, word, ONE, win, request);
    else if (is(access, "get")) MPI_Get(buffer, ONE, OWNER, word, ONE, win);
    else if (is(access, "add") && request) MPI_Raccumulate(buffer, ONE, OWNER, word, ONE, MPI_SUM, win, request);
    else if (is(access, "add")) MPI_Accumulate(buffer, ONE, OWNER, word, ONE, MPI_SUM, win);
    else if (request) MPI_Rget_accumulate(operand, ONE, buffer, ONE, OWNER, word, ONE, MPI_SUM, win, request);
    else if (is(access, "fetch")) MPI_Fetch_and_op(operand, buffer, MPI_LONG, OWNER, word, MPI_SUM, win);
    else MPI_Compare_and_swap(operand, operand, buffer, MPI_LONG, OWNER, word, win);
}

static void transfer(int which) {
    int mode = is(timing, "early") ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE;
    if (is(form, "lock")) MPI_Win_lock(mode, OWNER, 0, win);
    if (!touch(which)) operate(which);
    if (is(form, "lock")) MPI_Win_unlock(OWNER, win);
}

static void begin(void) {
    requests[0] = requests[1] = MPI_REQUEST_NULL;
    if (is(form, "fence")) MPI_Win_fence(0, win);
    else if (is(form, "post") && rank == OWNER) MPI_Win_post(origins, 0, win);
    else if (is(form, "post")) MPI_Win_start(owner, 0, win);
    else if (!is(form, "lock")) MPI_Win_lock_all(0, win);
}

static void close_epoch(void) {
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (is(form, "fence")) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    else if (is(form, "post") && rank == OWNER) MPI_Win_wait(win);
    else if (is(form, "post")) MPI_Win_complete(win);
    else if (!is(form, "lock")) MPI_Win_unlock_all(win);
}

static void complete(void) {
    if (is(form, "fence")) MPI_Win_fence(0, win);
    else if (is(form, "post") || is(form, "unlock")) close_epoch(), begin();
    else if (is(form, "request")) MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    else if (is(form, "flush_local")) MPI_Win_flush_local(OWNER, win);
    else if (is(form, "flush_all")) MPI_Win_flush_all(win);
    else if (!is(form, "lock")) MPI_Win_flush(OWNER, win);
}

static void pass_flag(void) {
    long one = 1, seen = 0;
    if (rank == actors[0]) MPI_Accumulate(&one, ONE, actors[1], FLAG, ONE, MPI_SUM, win);
    if (rank == actors[0]) MPI_Win_flush(actors[1], win);
    flags_raised += rank == actors[1];
    while (rank == actors[1] && seen != flags_raised) {
        MPI_Fetch_and_op(NULL, &seen, MPI_LONG, rank, FLAG, MPI_NO_OP, win);
        MPI_Win_flush(rank, win);
    }
}

static void order(void) {
    if (is(place, "origin")) return;
    if (is(form, "flush")) MPI_Barrier(WORLD);
    if (is(form, "flush_all")) MPI_Bcast(&(long){0}, ONE, actors[0], WORLD);
    if (is(form, "unlock") && rank == actors[0]) MPI_Send(NULL, 0, MPI_LONG, actors[1], 0, WORLD);
    if (is(form, "unlock") && rank == actors[1]) MPI_Recv(NULL, 0, MPI_LONG, actors[0], 0, WORLD, MPI_STATUS_IGNORE);
    if (is(form, "flag")) pass_flag();
}

static void end(void) {
    close_epoch();
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    MPI_Group world;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &(int){OWNER}, &owner);
    MPI_Group_difference(world, owner, &origins);
    MPI_Win_allocate(WORDS * sizeof *words, sizeof *words, MPI_INFO_NULL, WORLD, &words, &win);
    memset(words, 0, WORDS * sizeof *words);
    MPI_Barrier(WORLD);
    run_cases(argv + 1);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
