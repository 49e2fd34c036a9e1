/* Running one step's command to its end, on this machine or through Slurm. */
#ifndef WF_SUITE_CHECK_LAUNCH_H
#define WF_SUITE_CHECK_LAUNCH_H

#include "suite/check/suite.h"
#include "suite/slurm.h"

#include <weft/check.h>

#define WF_STEP_LOG WF_SLURM_LOG

/* What holds for a whole run of a suite. */
typedef struct wf_runner {
    const weft_settings *settings; /* for check.* */
    weft_check_options options;    /* with a program */
} wf_runner;

bool wf_runner_should_stop(const wf_runner *runner);

typedef struct wf_step_command {
    const wf_setup *setup;
    const char *title;  /* for a queue to show */
    const char *verb;   /* train or eval */
    const char *folder; /* the step's own; this and the other paths are absolute */
    const char *config;
    const char *log;         /* WF_STEP_LOG in that folder */
    const char *checkpoints; /* NULL for an eval */
} wf_step_command;

/* Any failure of the command, a time-out among them, is a failure here. `*stopped` says that it was
 * ended because the caller asked. In every case nothing is left running. */
weft_status wf_step_command_run(bool *stopped, const wf_step_command *command,
                                const wf_runner *runner);

#endif
