/* What training would take of one rank, worked out by the code that would run it. */
#ifndef WF_ENGINE_PLAN_H
#define WF_ENGINE_PLAN_H

#include "engine/budget.h"
#include "optim/outer.h"

/* Bytes on rank 0, which is never given less than another, but with the most blocks that any owns.
 */
typedef struct wf_plan {
    int64_t rows, passes; /* on one rank: rows in a pass, and passes in a step */
    wf_memory_needs needs;
    int64_t staging;   /* its part of one version in sync.dir */
    int64_t reference; /* the starting model's weights, under grpo.beta */
    int64_t process;
    int64_t total;
    int64_t checkpoint_copy;     /* not in the total: a save does without it if it must */
    wf_planned_traffic *traffic; /* of one step */
    size_t traffic_count;
    wf_outer_needs outer; /* zeros without islands */
} wf_plan;

/* Lays the model out on the mesh of `settings`, whose sizes, threads and data.seq_len are resolved.
 * `memory` is what a rank has, within which an automatic micro-batch is chosen. Always release
 * `out`. */
weft_status wf_plan_make(wf_plan *out, weft_model *model, const weft_settings *settings,
                         int64_t memory);
void wf_plan_release(wf_plan *plan);

int64_t wf_plan_ranks(const weft_settings *settings);

/* Appends to `list` the changes to `settings`, which gave `plan`, that bring it within `memory`.
 * The model is left on some other mesh. */
weft_status wf_plan_find_remedies(json_t *list, weft_model *model, const weft_settings *settings,
                                  const wf_plan *plan, int64_t memory);

/* The JSON that docs/plan.md sets out, as text for people. */
weft_status wf_plan_describe(wf_buffer *out, const json_t *report);

#endif
