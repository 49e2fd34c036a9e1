/* The process's use of MPI: its life, the one lock around every call, and waiting with a time-out.
 * All of this may be called from any thread.
 *
 * An operation that was given up on still points into its buffers. So once a rank is lost, MPI is
 * never called again except to abort, and the buffers are safe to free. */
#ifndef WF_SPMD_MPI_RUNTIME_H
#define WF_SPMD_MPI_RUNTIME_H

#include "base/error.h"
#include "spmd/mpi/module.h"

/* Each gives a communicator that is not the caller's to release. A success must be matched by
 * wf_mpi_leave, and the last of those finalises MPI if wf_mpi_join_launched initialised it. */
weft_status wf_mpi_join_launched(wf_mpi_communicator *out);
weft_status wf_mpi_join_host(wf_mpi_communicator *out, int64_t fortran_communicator);
void wf_mpi_leave(void);

void wf_mpi_abort(int exit_status);

/* WEFT_ERROR_RANK_LOST with its first cause, once that has happened. */
weft_status wf_mpi_health(void);

/* Makes this thread's message the cause, unless there is one, and returns wf_mpi_health(). */
weft_status wf_mpi_give_up(void);

/* Zeroed, it is done. It must stay where it is from its beginning until its wait returns. */
typedef struct wf_mpi_pending {
    wf_mpi_handle request;
    bool active;
    struct wf_mpi_pending *next;
} wf_mpi_pending;

/* A failure comes back from the wait. */
void wf_mpi_begin(wf_mpi_pending *pending, const wf_mpi_communicator *communicator,
                  const wf_mpi_operation *operation);

/* `bytes` is about how much this rank sends and receives. */
weft_status wf_mpi_wait(wf_mpi_pending *pending, int64_t bytes, double timeout);
void wf_mpi_progress(void);

/* Begins and waits. */
weft_status wf_mpi_run(const wf_mpi_communicator *communicator, const wf_mpi_operation *operation,
                       int64_t bytes, double timeout);

/* Collective. */
weft_status wf_mpi_split(wf_mpi_communicator *out, const wf_mpi_communicator *parent, int colour,
                         double timeout);
void wf_mpi_release(const wf_mpi_communicator *communicator);

#endif
