/* What MPICH's and Open MPI's ABIs have that the standard one has not. */
#define OMPI_OMIT_MPI1_COMPAT_DECLS 0
#include <mpi.h>

#include "check.h"

#ifdef MPICH
#define BYTES(it) ((unsigned)(it).count_lo + ((long long)((it).count_hi_and_cancelled >> 1) << 32))
#define CANCELLED(it) ((it).count_hi_and_cancelled & 1)
#else
#define BYTES(it) (it)._ucount
#define CANCELLED(it) (it)._cancelled
/* mpi-ext.h has it only if Open MPI's compiler had such a type. */
extern struct ompi_predefined_datatype_t ompi_mpi_short_float;
#define MPIX_C_FLOAT16 ((MPI_Datatype)&ompi_mpi_short_float)
#endif

static void statuses_have_the_peers_layout(void) {
    MPI_Status statuses[3];
    memset(statuses, 0x55, sizeof statuses);
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    int sent[3] = {1, 2, 3}, got[3];
    MPI_Irecv(got, 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_SELF, &requests[1]);
    MPI_Send(sent, 3, MPI_INT, 0, 7, MPI_COMM_SELF);
    MPI_Waitall(2, requests, statuses);
    CHECK(requests[1] == MPI_REQUEST_NULL && statuses[0].MPI_SOURCE == MPI_ANY_SOURCE);
    CHECK(statuses[1].MPI_SOURCE == 0 && statuses[1].MPI_TAG == 7 && BYTES(statuses[1]) == 12);
    CHECK(!CANCELLED(statuses[1]) && *(char *)&statuses[2] == 0x55);

    MPI_Status_set_cancelled(&statuses[1], 1);
    MPI_Status_set_elements_x(&statuses[1], MPI_BYTE, 5000000000);
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Status_c2f(&statuses[1], fortran);
    CHECK_EQ(fortran[MPI_F_TAG], 7);
    MPI_Status_f2c(fortran, &statuses[2]);
    CHECK(CANCELLED(statuses[2]) && BYTES(statuses[2]) == 5000000000);
}

static void handles_have_fortran_numbers(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK(MPI_File_f2c(0) == MPI_FILE_NULL && MPI_File_c2f(MPI_FILE_NULL) == 0);
#ifdef OPEN_MPI
    CHECK(MPI_Comm_f2c(0) == MPI_COMM_WORLD && MPI_Type_f2c(0) == MPI_DATATYPE_NULL);
#endif
    int size;
    CHECK(MPI_Type_size(MPIX_C_FLOAT16, &size) == MPI_SUCCESS && size == 2);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static void removed_functions_work(void) {
    MPI_Datatype type, types[] = {MPI_UB, MPI_INT, MPI_LB};
    MPI_Aint places[] = {24, 4, -8}, lower, upper, extent;
    int size;
    MPI_Type_struct(3, (int[]){1, 2, 1}, places, types, &type);
    MPI_Type_lb(type, &lower), MPI_Type_ub(type, &upper), MPI_Type_extent(type, &extent);
    MPI_Type_size(type, &size);
    CHECK(lower == -8 && upper == 24 && extent == 32 && size == 8);
    MPI_Type_free(&type);
    MPI_Address(&size, &lower);
    CHECK(lower == (MPI_Aint)&size);
    MPI_Address(MPI_IN_PLACE, &lower);
    CHECK(lower == (MPI_Aint)MPI_IN_PLACE);
}

static void errors_have_the_peers_codes(void) {
    int size;
    MPI_Errhandler_set(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_EQ(MPI_Comm_size((MPI_Comm)0x12345678, &size), MPI_ERR_COMM);
    CHECK_EQ(MPI_Comm_size((MPI_Comm)0, &size), MPI_ERR_COMM);
    CHECK_EQ(MPI_Comm_size((MPI_Comm)MPI_INT, &size), MPI_ERR_COMM);
#ifdef MPICH
    CHECK_EQ(MPIX_Stream_progress(MPIX_STREAM_NULL), MPI_ERR_UNSUPPORTED_OPERATION);
#else
    CHECK_EQ(MPI_Session_set_info(MPI_SESSION_NULL, MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_OPERATION);
#endif
}

int main(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    CHECK(strstr(version, "Farside"));
    int major, minor;
    MPI_Get_version(&major, &minor);
    CHECK(major == MPI_VERSION && minor == MPI_SUBVERSION);
    MPI_Init(NULL, NULL);
    statuses_have_the_peers_layout();
    handles_have_fortran_numbers();
    removed_functions_work();
    errors_have_the_peers_codes();
    return MPI_Finalize();
}
