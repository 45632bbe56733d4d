/* The parts of libmpi.so.40 that are not one jump into libmpi_abi.so.1. */
#define OURS(name) farside_openmpi_##name
typedef void *Datatype;
extern char ompi_mpi_lb[], ompi_mpi_ub[];
#define LB ompi_mpi_lb
#define UB ompi_mpi_ub
#define FORTRAN_LB 4
#define FORTRAN_UB 3
#define STATUS_SIZE 6

#include "common.h"
#include "fortran.h"

static int no_copy(void *object, int key, void *state, void *value, void **copy, int *flag) {
    *flag = 0;
    return 0;
}

static int no_delete(void *object, int key, void *value, void *state) { return 0; }

#define CALLBACKS(prefix)                                                                          \
    ALIAS(prefix##_DUP_FN, duplicate);                                                             \
    ALIAS(prefix##_NULL_COPY_FN, no_copy);                                                         \
    ALIAS(prefix##_NULL_DELETE_FN, no_delete)

CALLBACKS(OMPI_C_MPI);
CALLBACKS(OMPI_C_MPI_COMM);
CALLBACKS(OMPI_C_MPI_TYPE);
CALLBACKS(OMPI_C_MPI_WIN);

/* The common blocks of mpif.h. A Fortran program's own come first in the loader's search. */
char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_;
int mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
int mpi_fortran_status_ignore_[STATUS_SIZE], mpi_fortran_statuses_ignore_[STATUS_SIZE];

int *MPI_F_STATUS_IGNORE = mpi_fortran_status_ignore_;
int *MPI_F_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
int *MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_;
int *MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;

__attribute__((constructor)) static void hand_over_sentinels(void) {
    /* Open MPI has no MPI_BUFFER_AUTOMATIC. */
    static char unknown;
    static void *const addresses[][2] = {
        {&mpi_fortran_bottom_, &mpi_fortran_bottom_},
        {&mpi_fortran_in_place_, &mpi_fortran_in_place_},
        {&unknown, &unknown},
        {mpi_fortran_status_ignore_, mpi_fortran_status_ignore_},
        {mpi_fortran_statuses_ignore_, mpi_fortran_statuses_ignore_},
        {&mpi_fortran_unweighted_, &mpi_fortran_unweighted_},
        {&mpi_fortran_weights_empty_, &mpi_fortran_weights_empty_},
        {&mpi_fortran_errcodes_ignore_, &mpi_fortran_errcodes_ignore_},
        {&mpi_fortran_argv_null_, &mpi_fortran_argv_null_},
        {&mpi_fortran_argvs_null_, &mpi_fortran_argvs_null_},
        {mpi_conversion_fn_null_, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null},
    };
    OURS(sentinels)(addresses);
}

/* mpi.h declares it, though no handle stands for it. */
_Alignas(16) char ompi_mpi_ldblcplex[512];

/* Version 4's libmpi_cxx.so.40 imports these. */
_Alignas(16) char ompi_mpi_errors_throw_exceptions[1024], ompi_errcodes_intern[120];
_Alignas(16) char ompi_registered_datareps[64];
int ompi_errcode_intern_lastused;

ENTRY(MPIX_Query_rocm_support, void) { return 0; }
