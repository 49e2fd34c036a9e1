/* From slurm.* to sbatch's options. */
#ifndef WF_SUITE_SLURM_OPTIONS_H
#define WF_SUITE_SLURM_OPTIONS_H

#include "io/path.h"
#include "suite/slurm.h"

/* slurm.tasks, else one for each node. */
int64_t wf_slurm_tasks(const wf_slurm_settings *resources);

/* slurm.memory_per_task in MiB, or 0 if it is not set. */
weft_status wf_slurm_memory(int64_t *out, const wf_slurm_settings *resources);

/* The request with absolute paths. Zeroed, it holds nothing. */
typedef struct wf_slurm_places {
    char *folder, *log, *working_folder, *checkpoints;
} wf_slurm_places;

/* Release `out` even after a failure, here and below. */
weft_status wf_slurm_places_find(wf_slurm_places *out, const wf_slurm_request *request);
void wf_slurm_places_release(wf_slurm_places *places);

/* Each is "--name" or "--name=value", as sbatch's command line takes it, and fits on one line. */
weft_status wf_slurm_options(wf_names *out, const wf_slurm_request *request,
                             const wf_slurm_places *places);

#endif
