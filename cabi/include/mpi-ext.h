/* Farside's extensions of MPI: notified access, and user-level failure mitigation (ULFM). */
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

/* Makes every call on it fail with MPIX_ERR_REVOKED, on all ranks, but for the ones below. */
int MPIX_Comm_revoke(MPI_Comm comm);
int MPIX_Comm_is_revoked(MPI_Comm comm, int *flag);
int MPIX_Win_revoke(MPI_Win win);

/* The members that the caller knows to have died, in the order in which it learned of that. */
int MPIX_Comm_get_failed(MPI_Comm comm, MPI_Group *failedgrp);
int MPIX_Win_get_failed(MPI_Win win, MPI_Group *failedgrp);

/* Acknowledges the first of those, which then no longer fail agreements or receives from any source. */
int MPIX_Comm_ack_failed(MPI_Comm comm, int num_to_ack, int *num_acked);

/* The older forms: one acknowledges all, and the other lists the acknowledged. */
int MPIX_Comm_failure_ack(MPI_Comm comm);
int MPIX_Comm_failure_get_acked(MPI_Comm comm, MPI_Group *failedgrp);

/* The bitwise and of the survivors' flags. All of them get the same flag and the same error. */
int MPIX_Comm_agree(MPI_Comm comm, int *flag);
int MPIX_Comm_iagree(MPI_Comm comm, int *flag, MPI_Request *request);

/* A communicator of the survivors. The nonblocking form sets it when the request completes. */
int MPIX_Comm_shrink(MPI_Comm comm, MPI_Comm *newcomm);
int MPIX_Comm_ishrink(MPI_Comm comm, MPI_Comm *newcomm, MPI_Request *request);

#ifdef __cplusplus
}
#endif
#endif
