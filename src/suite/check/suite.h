/* A suite as its file describes it, with every default and inheritance worked out. */
#ifndef WF_SUITE_CHECK_SUITE_H
#define WF_SUITE_CHECK_SUITE_H

#include "config/settings.h"
#include "io/path.h"

/* How something is run. Defaults, a case and a step each lay theirs over the one before. */
typedef struct wf_setup {
    weft_settings *settings; /* with absolute paths, and with the resources among them */
    size_t *lines;           /* for each row of the settings table, the line that set it, or 0 */
    int64_t ranks;           /* 0 leaves it to the mesh, but never in a step */
    double timeout;          /* seconds */
    wf_names environment;    /* NAME=value; the later wins */
    bool has_resources;
} wf_setup;

typedef enum wf_action {
    WF_ACTION_TRAIN,
    WF_ACTION_RESUME,
    WF_ACTION_EVAL
} wf_action;

extern const char *const wf_action_names[];

/* One command of a case, as opposed to a step of the optimizer. */
typedef struct wf_case_step {
    wf_action action;
    size_t line;
    wf_setup setup;
    char *name;     /* an eval's, which goes before the names of its metrics */
    bool reads_run; /* an eval of the model that the case has trained */
} wf_case_step;

typedef enum wf_check_kind {
    WF_CHECK_SAME,
    WF_CHECK_NO_SLOWER,
    WF_CHECK_BOUNDS
} wf_check_kind;

#define WF_BASELINE "baseline"
#define WF_LAST_STEP INT64_MAX

/* A check of one metric. */
typedef struct wf_check {
    wf_check_kind kind;
    char *metric;
    bool uses_baseline;
    size_t other; /* the earlier case that it compares with, if it has neither that nor bounds */
    double absolute, relative;
    bool more_is_faster;
    double at_least, at_most;   /* infinite if not given */
    double percentile;          /* 0 for every step */
    int64_t from_step, to_step; /* either may be WF_LAST_STEP */
} wf_check;

static inline bool wf_check_uses_case(const wf_check *check) {
    return check->kind != WF_CHECK_BOUNDS && !check->uses_baseline;
}

typedef struct wf_case {
    char *name;
    size_t line;
    wf_setup setup;
    wf_case_step *steps;
    size_t step_count;
    wf_check *checks;
    size_t check_count, check_capacity;
    bool is_chosen; /* by the user */
    bool is_needed; /* chosen, or compared with one that is needed */
} wf_case;

/* Zeroed, it is empty. */
typedef struct wf_suite {
    const char *path; /* borrowed */
    char *name;       /* the file's, without its extension */
    char *baselines;  /* their folder */
    wf_case *cases;
    size_t case_count;
} wf_suite;

/* `overrides` are "key=value", and win over every step's settings; NULL ends them. Release `out`
 * even after a failure. */
weft_status wf_suite_read(wf_suite *out, const char *path, const char *const *overrides);
void wf_suite_release(wf_suite *suite);

/* Marks the cases that match a list of patterns, or all of them for NULL. */
weft_status wf_suite_choose(wf_suite *suite, const char *patterns);

/* Refuses a needed case whose data is missing, or whose model cannot be had or trained so. */
weft_status wf_suite_inspect(const wf_suite *suite);

#endif
