#include "spmd/mpi/launch.h"

#include "base/memory.h"
#include "base/module.h"

#include <stdlib.h>

/* The innermost launcher comes first: mpirun within a Slurm job starts its daemons as a step. Of
 * Slurm's variables, only a step has this one; a plain process in a batch script does not. */
static const struct {
    const char *variable;
    bool is_size; /* otherwise it is this rank's number */
} launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", true}, {"PMI_SIZE", true},  {"SLURM_STEP_NUM_TASKS", true},
    {"PMIX_RANK", false},           {"PMI_RANK", false}, {"PMI_ID", false}};

wf_launch wf_launch_detect(void) {
    for (size_t i = 0; i < WF_COUNT(launchers); i++) {
        const char *text = getenv(launchers[i].variable);
        if (!text || !*text)
            continue;
        long number = (long)wf_min(strtol(text, NULL, 10), INT32_MAX);
        if (launchers[i].is_size)
            return (wf_launch){launchers[i].variable, number > 1, number};
        return (wf_launch){launchers[i].variable, true, number + 1};
    }
    return (wf_launch){.least_ranks = 1};
}

weft_status wf_launch_load(const wf_mpi_module **out) {
    static const wf_module mpi = {
        .name = "MPI",
        .file_name = "libweft-mpi.so",
        .symbol = WF_MPI_MODULE_SYMBOL,
        .variable = "WEFT_MPI_MODULE",
        .is_global = true, /* MPI's own plug-ins look for its symbols */
        .if_absent = "install Open MPI or MPICH with its headers, then build Weft again",
        .if_broken =
            "install the MPI that it was built against, or build Weft again on this machine"};
    const void *functions;
    WF_TRY(wf_module_load(&functions, &mpi));
    *out = functions;
    return WEFT_OK;
}
