/* The parts of libmpi.so.12 that are not one jump into libmpi_abi.so.1. */
#define OURS(name) farside_mpich_##name
typedef int Datatype;
#define LB 0x4c000010
#define UB 0x4c000011
#define FORTRAN_LB LB
#define FORTRAN_UB UB
#define STATUS_SIZE 5

#include "common.h"
#include "fortran.h"

ALIAS(MPIR_Dup_fn, duplicate);

/* As in abi_mpich.txt. */
int *const MPI_UNWEIGHTED = (int *)2;
int *const MPI_WEIGHTS_EMPTY = (int *)3;
void *const MPI_T_PVAR_ALL_HANDLES = (void *)1;

/* The common blocks of mpif.h. A Fortran program's own come first in the loader's search. */
struct {
    int bottom, in_place, status_ignore[STATUS_SIZE];
} mpipriv1_;
struct {
    int statuses_ignore[STATUS_SIZE], errcodes_ignore;
} mpipriv2_;
char mpiprivc_[2];
int mpifcmb5_, mpifcmb9_, mpifcmba_;

int *MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
int *MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;

int MPIR_F08_MPI_STATUS_IGNORE_OBJ[STATUS_SIZE], MPIR_F08_MPI_STATUSES_IGNORE_OBJ[STATUS_SIZE];
int *MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ;
int *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

#define F08(name) __mpi_f08_link_constants_MOD_mpi_##name
int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
int F08(buffer_automatic), F08(errcodes_ignore), F08(unweighted), F08(weights_empty);
char F08(argv_null), F08(argvs_null);

__attribute__((constructor)) static void hand_over_sentinels(void) {
    static void *const addresses[][2] = {
        {&mpipriv1_.bottom, &MPIR_F08_MPI_BOTTOM},
        {&mpipriv1_.in_place, &MPIR_F08_MPI_IN_PLACE},
        {&mpifcmba_, &F08(buffer_automatic)},
        {mpipriv1_.status_ignore, MPIR_F08_MPI_STATUS_IGNORE_OBJ},
        {mpipriv2_.statuses_ignore, MPIR_F08_MPI_STATUSES_IGNORE_OBJ},
        {&mpifcmb5_, &F08(unweighted)},
        {&mpifcmb9_, &F08(weights_empty)},
        {&mpipriv2_.errcodes_ignore, &F08(errcodes_ignore)},
        {&mpiprivc_[1], &F08(argv_null)},
        {&mpiprivc_[0], &F08(argvs_null)},
        {mpi_conversion_fn_null_, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null},
    };
    OURS(sentinels)(addresses);
}

ENTRY(MPIX_Query_hip_support, void) { return 0; }
ENTRY(MPIX_Query_ze_support, void) { return 0; }

ENTRY(MPIX_GPU_query_support, int kind, int *is_supported) {
    *is_supported = 0;
    return 0;
}
