/* C's view of the handles, attributes and statuses of callbacks.f90. */
#include <mpi.h>

#include "check.h"

void from_c(MPI_Fint *handle, int key, MPI_F08_status *theirs, MPI_F08_status *ignored) {
    MPI_Comm comm = MPI_Comm_f2c(*handle);
    CHECK_EQ(MPI_Comm_c2f(comm), *handle);
    CHECK(ignored == MPI_F08_STATUS_IGNORE);

    MPI_Aint *value;
    int flag, count;
    MPI_Comm_get_attr(comm, key, &value, &flag);
    CHECK(flag && *value == ((MPI_Aint)1 << 40) + 1);
    MPI_Comm_set_attr(comm, key, (void *)17);

    MPI_Status status;
    MPI_Fint array[MPI_F_STATUS_SIZE];
    MPI_Status_f082f(theirs, array);
    CHECK_EQ(array[MPI_F_TAG], 42);
    MPI_Status_f2c(array, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, 3);
    status.MPI_SOURCE = 5;
    MPI_Status_c2f08(&status, theirs);
}
