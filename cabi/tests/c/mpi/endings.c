/* A buffered send to a freed receive, with an inactive persistent request alive, and then the
 * ending that the argument names. */
#include "test.h"

enum { COUNT = 100000 };
static int data[COUNT];
static char attached[sizeof data + MPI_BSEND_OVERHEAD];

int main(int argc, char **argv) {
    MPI_Comm comm;
    MPI_Session session;
    int is_session = !strcmp(argv[1], "session"), is_free = !strcmp(argv[1], "free");
    if (is_session) {
        MPI_Group group;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "endings", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
        MPI_Group_free(&group);
        MPI_Comm_rank(comm, &rank);
        MPI_Session_attach_buffer(session, attached, sizeof attached);
    } else {
        start();
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Buffer_attach(attached, sizeof attached);
    }

    int word = rank == 0 ? 77 : 0;
    MPI_Request idle, freed;
    if (rank == 0) {
        for (int i = 0; i < COUNT; i++) data[i] = i;
        MPI_Send_init(&word, 1, MPI_INT, 1, 1, comm, &idle);
        CHECK_EQ(MPI_Bsend(data, COUNT, MPI_INT, 1, 0, comm), MPI_SUCCESS);
    } else {
        MPI_Recv_init(&word, 1, MPI_INT, 0, 1, comm, &idle);
        MPI_Irecv(data, COUNT, MPI_INT, 0, 0, comm, &freed);
        MPI_Request_free(&freed);
    }

    int is_disconnect = !strcmp(argv[1], "disconnect");
    if (is_free) {
        MPI_Comm_free(&comm);
        CHECK(MPI_Start(&idle) == MPI_SUCCESS && MPI_Wait(&idle, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        CHECK_EQ(word, 77);
    }
    CHECK_EQ(is_disconnect ? MPI_Comm_disconnect(&comm)
             : is_session  ? MPI_Session_finalize(&session)
                           : MPI_Finalize(),
             MPI_SUCCESS);

    /* The attached buffer is drained, so spoiling it harms nothing. */
    memset(attached, 0xff, sizeof attached);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(data[i], i);
    FAILS(MPI_Start(&idle), MPI_ERR_REQUEST);
    CHECK_EQ(MPI_Request_free(&idle), MPI_SUCCESS);
    return is_disconnect ? MPI_Finalize() : 0;
}
