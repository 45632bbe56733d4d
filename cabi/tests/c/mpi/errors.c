/* Which handler hears of an error, and what the codes say. */
#include "test.h"

static MPI_Comm heard_on;
static int heard_class;

static void listen(MPI_Comm *comm, int *code, ...) {
    heard_on = *comm;
    heard_class = class_of(*code);
}

static int string_has(int code, const char *part) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Error_string(code, text, &len);
    return strlen(text) == len && strstr(text, part);
}

static void handlers(void) {
    MPI_Errhandler handler, again;
    MPI_Comm parent, child;
    int number, pair[2] = {0};
    MPI_Comm_create_errhandler(listen, &handler);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_dup(parent, &child);
    MPI_Comm_get_errhandler(child, &again);
    CHECK(again == handler);
    MPI_Errhandler_free(&again);

    /* An error of no object goes to MPI_COMM_SELF, or to the world until that has a handler. */
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Type_size(MPI_DATATYPE_NULL, &number);
    CHECK(heard_on == WORLD && heard_class == MPI_ERR_TYPE);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    MPI_Group_size(MPI_GROUP_NULL, &number);
    CHECK(heard_on == MPI_COMM_SELF && heard_class == MPI_ERR_GROUP);

    int code = MPI_Send(pair, 1, MPI_INT, -9, 0, child);
    CHECK(heard_on == child && string_has(code, "MPI_Send") && string_has(code, "-9"));
    FAILS(MPI_Comm_join(-1, &child), MPI_ERR_ARG);

    /* A request's error goes to its communicator, even a freed one. */
    MPI_Request request;
    MPI_Comm freed = parent;
    MPI_Irecv(pair, 1, MPI_INT, 1 - rank, 0, parent, &request);
    MPI_Send(pair, 2, MPI_INT, 1 - rank, 0, parent);
    MPI_Comm_free(&parent);
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(heard_on == freed && request == MPI_REQUEST_NULL);
}

static void added_codes(void) {
    int class, code, *last, found;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "the kettle is cold");
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found);
    CHECK(class > MPI_ERR_LASTCODE && *last == class && class_of(code) == class);
    CHECK(string_has(code, "kettle") && MPI_Remove_error_class(class) != MPI_SUCCESS);
    CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code));
    CHECK(!MPI_Remove_error_class(class) && *last == MPI_ERR_LASTCODE);
    FAILS(MPI_Error_class(code, &class), MPI_ERR_ARG);
}

static void bad_arguments(void) {
    int number = 0;
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Send(&number, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    FAILS(MPI_Send(&number, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    FAILS(MPI_Recv(&number, 1, MPI_INT, size, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
    FAILS(MPI_Bcast(&number, 1, MPI_INT, size, WORLD), MPI_ERR_ROOT);
    FAILS(MPI_Bcast(MPI_IN_PLACE, 1, MPI_INT, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_FLOAT, MPI_BAND, WORLD), MPI_ERR_OP);
    FAILS(MPI_Cartdim_get(WORLD, &number), MPI_ERR_TOPOLOGY);
    FAILS(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
}

int main(void) {
    start();
    handlers();
    added_codes();
    bad_arguments();
    return MPI_Finalize();
}
