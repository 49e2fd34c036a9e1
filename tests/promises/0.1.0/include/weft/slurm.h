/* Training as a Slurm job, which saves before its time limit or a pre-emption, queues again and
 * resumes. The slurm.* settings give its resources. */
#ifndef WEFT_SLURM_H
#define WEFT_SLURM_H

#include <weft/settings.h>

typedef struct weft_submit_options {
    size_t struct_size;
    const char *program; /* the `weft` command on the nodes; by default the one on the job's PATH */
    /* With submit.wait, asked several times a second. True ends the wait, and leaves the job. */
    bool (*should_stop)(void *user);
    void *user;
} weft_submit_options;

/* The texts are the caller's to weft_free. */
typedef struct weft_submit_result {
    size_t struct_size;
    char *script;
    char *folder;   /* run.dir */
    int64_t job_id; /* 0 with submit.print */
    bool finished;  /* the job was waited for, and the run is complete */
} weft_submit_result;

/* Does what `weft submit` does: checks the settings as weft_train_check does, and hands the job to
 * sbatch. With submit.print it writes and submits nothing. With submit.wait it logs what the job
 * does, and fails if the job fails or is cancelled. `out` and `options` may be NULL; `out` is
 * written only on success. */
WEFT_API weft_status weft_submit(weft_submit_result *out, const weft_settings *settings,
                                 const weft_submit_options *options);

#endif
