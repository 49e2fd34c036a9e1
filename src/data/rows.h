/* One epoch's rows, before they are put in order. Each kind of data set embeds a wf_rows. */
#ifndef WF_DATA_ROWS_H
#define WF_DATA_ROWS_H

#include "config/paths.h"
#include "config/settings.h"
#include "data/record.h"

#include <weft/loader.h>

/* Each array is [row_length]. */
typedef struct wf_row {
    int32_t *input_ids;
    int32_t *targets;
    int32_t *segment_ids;
} wf_row;

typedef struct wf_rows {
    weft_loader_info info; /* all but steps_per_epoch and fill_rate */

    /* `out` arrives as padding. The result depends on the index alone. */
    void (*fill)(const wf_row *out, struct wf_rows *rows, int64_t index);
    void (*close)(struct wf_rows *rows);

    /* For rows whose order is not wf_rows_permute's; else NULL. */
    int64_t (*choose)(const struct wf_rows *rows, const uint64_t *key, int64_t epoch,
                      int64_t place);

    /* For prompts, as weft_loader_record; else NULL. */
    const char *(*record)(const struct wf_rows *rows, int64_t index);
} wf_rows;

/* The index of the row at a place of an epoch. `key` shuffles, and is NULL for the files' order. */
int64_t wf_rows_permute(const wf_rows *rows, const uint64_t *key, int64_t epoch, int64_t place);

typedef struct wf_rows_request {
    const weft_settings *settings;
    const char *path;
    weft_split split;
    double fraction; /* of the rows at `path` that make the eval split; 0 if `split` has them all */
    int64_t row_length;
    int64_t vocab_size; /* 0 for no bound */
    wf_record_rules rules;
} wf_rows_request;

/* How many of a source's `all` rows are in the request's split. */
weft_status wf_rows_count_split(int64_t *out, int64_t all, const wf_rows_request *request);

/* Which of `all` rows is row `index` of a split of `count`. The eval split's are spread evenly from
 * the first, and the train split has the others. A split that has every row gives the identity. */
int64_t wf_rows_in_split(weft_split split, int64_t index, int64_t count, int64_t all);

/* These leave in `*out` what there is to close, even after a failure. */
weft_status wf_rows_open_packed(wf_rows **out, const wf_rows_request *request);
weft_status wf_rows_open_prompts(wf_rows **out, const wf_rows_request *request);
weft_status wf_rows_open_synthetic(wf_rows **out, const wf_rows_request *request);
weft_status wf_rows_open_mixed(wf_rows **out, const wf_rows_request *request,
                               const wf_paths *paths);

/* One source's files, as the objective reads them. */
static inline weft_status wf_rows_open_files(wf_rows **out, const wf_rows_request *request) {
    return request->settings->train.objective == WF_OBJECTIVE_GRPO
               ? wf_rows_open_prompts(out, request)
               : wf_rows_open_packed(out, request);
}

#endif
