/* Finding out whether a launcher started this process, and bringing MPI into it. */
#ifndef WF_SPMD_MPI_LAUNCH_H
#define WF_SPMD_MPI_LAUNCH_H

#include "base/error.h"
#include "spmd/mpi/module.h"

typedef struct wf_launch {
    const char *variable; /* of the environment, which told of the launcher; or NULL */
    bool several;         /* there are, or may be, other ranks */
    long least_ranks;     /* exact, except where the launcher gives only this rank's number */
} wf_launch;

wf_launch wf_launch_detect(void);

/* WEFT_MPI_MODULE, or else the libweft-mpi.so beside this library. It is never unloaded. */
weft_status wf_launch_load(const wf_mpi_module **out);

#endif
