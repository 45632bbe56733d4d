/* Stands in for the C++ bindings of MPICH or Open MPI where those are not installed.
 *
 * Their mpicxx links every program to them. With Open MPI 4, merely including mpi.h also makes a
 * program import these names. */
#include <stdio.h>
#include <stdlib.h>

#define LACKING(symbol, name)                                                                      \
    void symbol(void) {                                                                            \
        fputs("farside: " name " needs Open MPI's libmpi_cxx.so.40, which was not found\n", stderr); \
        exit(127);                                                                                 \
    }

LACKING(_ZN3MPI3Win4FreeEv, "MPI::Win::Free")
LACKING(_ZN3MPI4CommC2Ev, "MPI::Comm")
LACKING(_ZN3MPI8Datatype4FreeEv, "MPI::Datatype::Free")
LACKING(ompi_mpi_cxx_op_intercept, "MPI::Op::Init")
