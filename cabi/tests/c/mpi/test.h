/* What MPI's test programs share. Errors are fatal unless a test asks otherwise. */
#ifndef TEST_H
#define TEST_H

#include <mpi.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

/* The call must return an error of this class. */
#define FAILS(call, class) CHECK_EQ(class_of(call), class)

static int rank, size;

static inline void start(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
}

static inline void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static inline int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

/* Whether the key has this value. A null value stands for no such key. */
static inline int info_says(MPI_Info info, const char *key, const char *value) {
    char text[MPI_MAX_INFO_VAL];
    int len = sizeof text, found;
    MPI_Info_get_string(info, key, &len, text, &found);
    return found ? value && !strcmp(text, value) : !value;
}

#endif
