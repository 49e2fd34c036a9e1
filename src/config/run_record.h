/* run.json, in which a run's folder says whose it is and with which settings it runs. */
#ifndef WF_CONFIG_RUN_RECORD_H
#define WF_CONFIG_RUN_RECORD_H

#include "io/json.h"

#define WF_RUN_CHECKPOINTS "checkpoints"
#define WF_RUN_TRACE "profile.trace.json"
#define WF_RUN_RECORD "run.json"
#define WF_RUN_FORMAT "weft-run"

enum {
    WF_RUN_FORMAT_VERSION = 1
};

/* `*out` is NULL when the folder has none. Its "settings", an object of texts, are missing until
 * the run has started. */
weft_status wf_run_record_read(json_t **out, const char *folder);

#endif
