/* A null, stale, wrong-kind or wild handle is an error, and there is no small cap on good ones. */
#include <pthread.h>

#include "test.h"

static void refused_everywhere(void *bad) {
    int number;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Request request = bad;
    MPI_Message message = bad;
    MPI_Info info;
    FAILS(MPI_Comm_size(bad, &number), MPI_ERR_COMM);
    FAILS(MPI_Send(name, 1, bad, 0, 0, WORLD), MPI_ERR_TYPE);
    FAILS(MPI_Group_size(bad, &number), MPI_ERR_GROUP);
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, bad, WORLD), MPI_ERR_OP);
    FAILS(MPI_Put(name, 1, MPI_CHAR, 0, 0, 1, MPI_CHAR, bad), MPI_ERR_WIN);
    FAILS(MPI_Info_get_nkeys(bad, &number), MPI_ERR_INFO);
    FAILS(MPI_Comm_set_errhandler(WORLD, bad), MPI_ERR_ERRHANDLER);
    FAILS(MPI_Session_get_info(bad, &info), MPI_ERR_SESSION);
    FAILS(MPI_Start(&request), MPI_ERR_REQUEST);
    FAILS(MPI_Mrecv(name, 1, MPI_CHAR, &message, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
}

static void *churn(void *unused) {
    enum { MANY = 20000 };
    MPI_Info *infos = malloc(MANY * sizeof *infos);
    for (int i = 0; i < MANY; i++) CHECK_EQ(MPI_Info_create(&infos[i]), MPI_SUCCESS);
    for (int i = 0; i < MANY; i++) {
        CHECK(MPI_Info_fromint(MPI_Info_toint(infos[i])) == infos[i]);
        CHECK_EQ(MPI_Info_free(&infos[i]), MPI_SUCCESS);
    }
    free(infos);
    return NULL;
}

int main(void) {
    start();
    return_errors();
    int number;
    void *wild[] = {NULL, MPI_FILE_NULL, &number, (void *)-1, (void *)0xdeadbeef, (void *)4096};
    for (int i = 0; i < LENGTH(wild); i++) refused_everywhere(wild[i]);
    FAILS(MPI_Comm_size(MPI_COMM_NULL, &number), MPI_ERR_COMM);
    FAILS(MPI_Win_flush(0, MPI_WIN_NULL), MPI_ERR_WIN);

    /* A stale handle stays stale when a new object takes its place. */
    MPI_Comm comm, stale, world = WORLD;
    MPI_Comm_dup(WORLD, &comm);
    stale = comm;
    FAILS(MPI_Type_size((MPI_Datatype)comm, &number), MPI_ERR_TYPE);
    FAILS(MPI_Comm_size((MPI_Comm)MPI_INT, &number), MPI_ERR_COMM);
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    refused_everywhere(stale);
    FAILS(MPI_Comm_free(&stale), MPI_ERR_COMM);
    FAILS(MPI_Comm_free(&world), MPI_ERR_COMM);
    FAILS(MPI_Comm_free(NULL), MPI_ERR_ARG);
    FAILS(MPI_Comm_size(comm, NULL), MPI_ERR_ARG);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm);
    CHECK(MPI_Comm_toint(WORLD) == (intptr_t)WORLD && MPI_Type_fromint(0x209) == MPI_INT);

    pthread_t threads[3];
    for (int i = 0; i < LENGTH(threads); i++) pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
    return MPI_Finalize();
}
