/* A child of fork may free and finalize, or is refused if it communicates. Its parent goes on. */
#include <mpi.h>
#include <shmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int communicates;

/* Returns 1 in the child, and 0 in the parent once the child has ended as it should. */
static int in_child(void) {
    int status;
    pid_t child = fork();
    if (child == 0) return 1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK(WIFEXITED(status));
    CHECK_EQ(WEXITSTATUS(status) != 0, communicates);
    return 0;
}

static void with_openshmem(void) {
    shmem_init();
    int pe = shmem_my_pe();
    long *object = shmem_calloc(1, sizeof *object);
    shmem_ctx_t context;
    shmem_team_t team;
    CHECK_EQ(shmem_ctx_create(0, &context), 0);
    CHECK_EQ(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &team), 0);
    shmem_long_p(object, 1, 1 - pe);
    shmem_barrier_all();
    if (in_child()) {
        CHECK_EQ(shmem_my_pe(), pe);
        if (communicates) shmem_long_p(object, 99, 1 - pe);
    } else {
        shmem_barrier_all();
        shmem_ctx_long_atomic_add(context, object, 1, 1 - pe);
        shmem_barrier_all();
        CHECK_EQ(*object, 2);
    }
    shmem_ctx_destroy(context);
    shmem_team_destroy(team);
    shmem_free(object);
    shmem_finalize();
}

static void with_mpi(int has_session) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    if (has_session) {
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "child", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    } else {
        MPI_Init(NULL, NULL);
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_group(comm, &group);
    }
    int rank, again;
    long *word, *memory, one = 1, wrong = 99, received = 0;
    MPI_Win win;
    MPI_Request request;
    MPI_Comm_rank(comm, &rank);
    MPI_Alloc_mem(sizeof *memory, MPI_INFO_NULL, &memory);
    *memory = 7;
    MPI_Win_allocate(sizeof *word, 1, MPI_INFO_NULL, comm, &word, &win);
    MPI_Irecv(&received, 1, MPI_LONG, 1 - rank, 0, comm, &request);
    MPI_Win_lock_all(0, win);
    MPI_Put(&one, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, win);
    if (in_child()) {
        CHECK(MPI_Comm_rank(comm, &again) == MPI_SUCCESS && again == rank);
        if (communicates) MPI_Put(&wrong, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, win);
        MPI_Request_free(&request);
    } else {
        MPI_Win_unlock_all(win);
        MPI_Send(memory, 1, MPI_LONG, 1 - rank, 0, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(received == 7 && *word == 1);
    }
    MPI_Win_free(&win);
    MPI_Free_mem(memory);
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    CHECK(win == MPI_WIN_NULL && comm == MPI_COMM_NULL && request == MPI_REQUEST_NULL);
    CHECK_EQ(has_session ? MPI_Session_finalize(&session) : MPI_Finalize(), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    communicates = argc > 2;
    if (!strcmp(argv[1], "shmem")) {
        with_openshmem();
    } else {
        with_mpi(!strcmp(argv[1], "session"));
    }
    return 0;
}
