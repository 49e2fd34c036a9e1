#include "spmd/mpi/launch.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"

#include <dlfcn.h>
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

static weft_status find_module(char **path) {
    const char *chosen = getenv("WEFT_MPI_MODULE");
    if (chosen && *chosen)
        return wf_text_copy(path, chosen);
    weft_status status = wf_system_find_module(path, "libweft-mpi.so");
    if (status != WEFT_ERROR_NOT_FOUND)
        return status;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "this Weft was built without MPI (%s); install Open MPI or MPICH with its "
                   "headers, then build Weft again",
                   weft_last_error());
}

weft_status wf_launch_load(const wf_mpi_module **out) {
    char *path;
    WF_TRY(find_module(&path));
    /* Global, because MPI's own plug-ins look for its symbols there. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    *out = library ? dlsym(library, WF_MPI_MODULE_SYMBOL) : NULL;
    weft_status status = WEFT_OK;
    if (!*out)
        status = wf_fail(WEFT_ERROR_UNSUPPORTED,
                         "cannot load Weft's MPI module (%s); install the MPI that it was built "
                         "against, or build Weft again on this machine",
                         dlerror());
    wf_free(path);
    return status;
}
