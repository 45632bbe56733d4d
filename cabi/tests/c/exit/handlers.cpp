// Exit handlers and static destructors that were registered before the library started can use it.
#include <mpi.h>
#include <shmem.h>

#include "check.h"

static const char *mode = "";
static long *object;

static void use_openshmem() {
    shmem_long_p(object, 7, (shmem_my_pe() + 1) % shmem_n_pes());
    shmem_barrier_all();
    CHECK_EQ(*object, 7);
    shmem_free(object);
    if (!strstr(mode, "unfinalized")) shmem_finalize();
}

static void use_a_session() {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "exit", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

static void leave(const char *place) {
    if (!strstr(mode, place)) return;
    object ? use_openshmem() : use_a_session();
    puts("left");
}

static struct Static {
    ~Static() { leave("static"); }
} instance;

__attribute__((destructor)) static void destructor() { leave("destructor"); }

int main(int, char **argv) {
    mode = argv[1];
    atexit([] { leave("atexit"); });
    if (strstr(mode, "session")) {
        use_a_session();
    } else {
        shmem_init();
        object = (long *)shmem_calloc(1, sizeof *object);
    }
}
