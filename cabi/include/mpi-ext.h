/* Farside's extension of MPI: notified access. */
#ifndef FARSIDE_MPI_EXT_H
#define FARSIDE_MPI_EXT_H

#include <stdint.h>

#include "mpi.h"

#define FARSIDE_HAVE_MPIX_SIGNAL 1

#ifdef __cplusplus
extern "C" {
#endif

/* MPI_Put, and then an atomic update, by MPI_SUM or MPI_REPLACE, of the target's uint64_t at
 * signal_disp. Whoever sees the update sees the data. */
int MPIX_Put_signal(const void *origin_addr, MPI_Count origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, MPI_Count target_count,
                    MPI_Datatype target_datatype, MPI_Aint signal_disp, uint64_t value, MPI_Op op,
                    MPI_Win win);

/* Waits until the caller's own signal is at_least or more. `seen` gets its value, unless null. */
int MPIX_Wait_signal(MPI_Aint signal_disp, uint64_t at_least, uint64_t *seen, MPI_Win win);

/* The same without waiting. `flag` says whether the signal had got that far. */
int MPIX_Test_signal(MPI_Aint signal_disp, uint64_t at_least, int *flag, uint64_t *seen,
                     MPI_Win win);

#ifdef __cplusplus
}
#endif
#endif
