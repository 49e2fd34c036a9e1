/* A `weft` command as a Slurm job: submitting it, watching it and ending it. All goes through
 * Slurm's own commands on PATH, and none of it needs accounting. */
#ifndef WF_SUITE_SLURM_H
#define WF_SUITE_SLURM_H

#include "config/settings.h"

/* What a job keeps in its folder, beside a file ID.status for each job. */
#define WF_SLURM_SCRIPT "job.sh"
#define WF_SLURM_LOG "job.log"

/* In a log, what the command and the script put before the cause of a failure. */
#define WF_LOGGED_ERROR "weft: error: "

/* Paths may be relative to this process's working folder, which is the job's too. */
typedef struct wf_slurm_request {
    /* The slurm.* of some settings, which weft_settings_set fills. Each task is one rank. */
    const wf_slurm_settings *resources;
    const char *name;           /* in the queue, unless slurm.name is set */
    const char *const *command; /* the `weft` program and its arguments; NULL ends them */
    const char *folder;         /* for the job's own files, on shared storage; it is made */
    /* The run's folder of checkpoints, by which the job tells that it is getting somewhere. With
     * NULL the job is never requeued, and a stop on a signal is its end. */
    const char *checkpoints;
} wf_slurm_request;

/* WEFT_ERROR_SETTINGS for what no job could be made of. Submitting checks this too. */
weft_status wf_slurm_check(const wf_slurm_settings *resources);

/* The batch script, for the caller to wf_free. Nothing is written or run. */
weft_status wf_slurm_script(char **out, const wf_slurm_request *request);

typedef enum wf_slurm_phase {
    WF_SLURM_QUEUED, /* for the first time, or again */
    WF_SLURM_RUNNING,
    WF_SLURM_ENDED
} wf_slurm_phase;

/* Zeroed, it holds nothing. */
typedef struct wf_slurm_job {
    char id[24];
    char *log; /* the command's output and Slurm's remarks; appended to */
    wf_slurm_phase phase;
    char state[32];   /* Slurm's word, such as PENDING or TIMEOUT; "" once it forgets the job */
    char reason[128]; /* why the job waits or ended, if Slurm says */
    /* Once it has ended: the command's, as a shell gives it, or -1 if it left none. 0 only if Slurm
     * has nothing against the job either. */
    int exit_status;

    /* The rest is private. */
    bool may_exist; /* sbatch did not refuse it */
    char *cluster;
    char *status_file;
    double submitted, next_question, last_answer;
} wf_slurm_job;

/* Without sbatch, or when it refuses, the message says why. Release `out` even then. */
weft_status wf_slurm_submit(wf_slurm_job *out, const wf_slurm_request *request);

/* Waits until the job has ended or `seconds` have passed, which may be 0 or INFINITY: `phase` tells
 * which. It may be called as often as one likes: Slurm is asked ever more rarely. A controller that
 * does not answer is a failure only after ten minutes. */
weft_status wf_slurm_wait(wf_slurm_job *job, double seconds);

/* Returns without waiting. A job that has ended is left alone. */
weft_status wf_slurm_cancel(wf_slurm_job *job);

/* Leaves the job itself as it is. */
void wf_slurm_release(wf_slurm_job *job);

#endif
