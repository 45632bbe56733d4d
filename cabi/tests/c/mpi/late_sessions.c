/* The even ranks share a window in a session, and the odd ones have ended. With an argument, all have
   initialized and finalized MPI before. */
#include "test.h"

static void session_of_even_ranks(void) {
    MPI_Session session;
    MPI_Group world, even;
    MPI_Comm comm;
    MPI_Win win;
    int ranks, total, *word;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_size(world, &size);
    MPI_Group_range_incl(world, 1, (int[][3]){{0, size - 1, 2}}, &even);
    MPI_Comm_create_from_group(even, "even", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_size(comm, &ranks);
    MPI_Allreduce(&(int){1}, &total, 1, MPI_INT, MPI_SUM, comm);
    CHECK(ranks == (size + 1) / 2 && total == ranks);
    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, comm, &word, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&total, 1, MPI_INT, (rank / 2 + 1) % ranks, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(*word, total);
    MPI_Win_free(&win);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        start();
        MPI_Finalize();
    } else {
        rank = atoi(getenv("PMI_RANK"));
    }
    for (int round = 0; round < 2 && rank % 2 == 0; round++) session_of_even_ranks();
}
