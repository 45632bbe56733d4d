/* Sessions before, beside and after the world model. */
#include "test.h"

static void use_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Info info;
    char name[MPI_MAX_PSET_NAME_LEN], size_text[16];
    int sets, len = 0, members, total;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "several");
    FAILS(MPI_Session_init(info, MPI_ERRORS_RETURN, &session), MPI_ERR_ARG);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &len, NULL);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &len, name);
    CHECK(sets == 2 && !strcmp(name, "mpi://WORLD"));
    FAILS(MPI_Group_from_session_pset(session, "mpi://MOON", &group), MPI_ERR_ARG);

    MPI_Group_from_session_pset(session, name, &group);
    FAILS(MPI_Comm_create_from_group(group, "", info, MPI_ERRORS_RETURN, NULL), MPI_ERR_ARG);
    MPI_Comm_create_from_group(group, "a tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_size(group, &members);
    MPI_Allreduce(&(int){1}, &total, 1, MPI_INT, MPI_SUM, comm);
    MPI_Session_get_pset_info(session, name, &info);
    sprintf(size_text, "%d", members);
    CHECK(total == members && info_says(info, "mpi_size", size_text));
    MPI_Comm_disconnect(&comm);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS && session == MPI_SESSION_NULL);
}

/* MPI_Finalize must leave a session's pending and persistent requests alone. */
static void outlive_the_world(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Request requests[2];
    int previous = (rank + size - 1) % size, got = -1;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "survivor", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, comm, &requests[0]);
    MPI_Send_init(&rank, 1, MPI_INT, (rank + 1) % size, 0, comm, &requests[1]);
    MPI_Finalize();
    MPI_Start(&requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(got, previous);
    MPI_Session_finalize(&session);
}

int main(void) {
    int flag;
    use_a_session();
    use_a_session();
    MPI_Initialized(&flag);
    CHECK(!flag);
    start();
    use_a_session();
    outlive_the_world();
    MPI_Finalized(&flag);
    CHECK(flag);
    use_a_session();
}
