/* A run's folder, and run.json in it, which says whose folder it is.
 *
 * run.json is written before anything else and replaced whole, so that after a kill at any moment
 * it tells what in the folder may be redone. config.yaml cannot serve: people edit it. */
#ifndef WF_RECIPE_FOLDER_H
#define WF_RECIPE_FOLDER_H

#include "config/run_record.h"
#include "config/settings.h"
#include "io/file.h"
#include "io/json.h"

#include <weft/tokenizer.h>

#define WF_RUN_CONFIG "config.yaml"
#define WF_RUN_TOKENIZER "tokenizer"
#define WF_RUN_MODEL "model"
#define WF_RUN_ADAPTER "adapter"

/* Zeroed, it holds nothing. */
typedef struct wf_run_folder {
    char *path;
    char *absolute_path; /* for use after callbacks, which may change the working folder */
    wf_file lock;
    json_t *record;        /* run.json as last read or written, or NULL */
    weft_settings *stored; /* of the run that was found there, if one had started */
    int64_t exported_step; /* the step that model/ is of, or 0 */
    char *first_made;      /* the topmost folder that did not exist before, or NULL */
    bool had_lock_file;
    bool claimed; /* for a new run that has yet to start */
} wf_run_folder;

/* Reads what is in `path`, and holds it if a run has been there. Writes nothing. Refuses files that
 * are no run's and would be overwritten. NULL stands for a new folder under runs/. */
weft_status wf_run_folder_open(wf_run_folder *out, const char *path);

/* Reads run.json, if there is one, and holds nothing: for those who only watch a run. */
weft_status wf_run_folder_view(wf_run_folder *out, const char *path);

/* Removes what a claim made, unless the run started or `outcome` says that another process has the
 * folder. Call it after closing the engine. */
void wf_run_folder_close(wf_run_folder *folder, weft_status outcome);

const json_t *wf_run_folder_fingerprints(const wf_run_folder *folder);
bool wf_run_folder_is_finished(const wf_run_folder *folder, int64_t steps);

/* Makes the folder a new run's. */
weft_status wf_run_folder_claim(wf_run_folder *folder, json_t *fingerprints, bool learns_tokenizer);

/* Whether the run that has claimed the folder learned its tokenizer. */
bool wf_run_folder_keeps_tokenizer(const wf_run_folder *folder);
weft_status wf_run_folder_keep_tokenizer(wf_run_folder *folder, const weft_tokenizer *tokenizer);

/* Lets go of the folder, for the engine to take. A run that has no checkpoint starts over, so its
 * metrics are cleared first. */
weft_status wf_run_folder_hand_over(bool *has_checkpoint, wf_run_folder *folder);

/* Once the engine holds the folder: that no other process came in between. */
weft_status wf_run_folder_verify(const wf_run_folder *folder);

/* Stores the resolved settings. From here on the folder holds a run. */
weft_status wf_run_folder_start(wf_run_folder *folder, const weft_settings *settings);

weft_status wf_run_folder_mark_exported(wf_run_folder *folder, int64_t step);

#endif
