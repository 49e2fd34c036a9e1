/* DiLoCo in the engine. An island is an engine's whole mesh: its model, executor and optimizer know
 * nothing of the others, and a pass never leaves it.
 *
 * Islands "meet" at an outer step, around every call that waits for the engine, and when queued
 * work fails. A meeting is how one island's failure becomes everyone's, as wf_executor_agree is
 * within one, and it carries the metrics of the steps since the last.
 *
 * Every function here does the natural thing for an engine that has no islands. */
#ifndef WF_ENGINE_ISLANDS_H
#define WF_ENGINE_ISLANDS_H

#include "engine/batch.h"
#include "engine/checkpoint.h"
#include "engine/totals.h"
#include "optim/outer.h"

#include <weft/engine.h>

/* What an island knows of one of its steps. It travels as it is. */
typedef struct wf_step_report {
    wf_sums sums;
    double gradient_norm;
    double peak_memory;
    int32_t is_skipped, failed_decompositions;
} wf_step_report;

/* The engine thread's, but for the first three lines, which are fixed once open. */
typedef struct wf_islands {
    int count, own;
    wf_mesh mesh; /* the islands, by the ranks of one */
    wf_group *everyone, *counterparts;

    wf_outer outer;
    int64_t steps_apart; /* since the islands last had the same weights */

    /* Meetings. */
    struct wf_greeting *greetings; /* [count] */
    int64_t *sizes;                /* [count]: of what each gave to the last gather */
    char *gathered;
    size_t gathered_capacity;
    uint64_t trail; /* a hash of the batches and rates since the last meeting */
    bool failure_has_crossed, are_out_of_step;

    /* Between outer steps, reading the model puts the merged weights in place of the island's. */
    bool shows_merged;
    const wf_tensor_set *aside; /* holds whichever are not in place; NULL if no merge is current */
    wf_tensor_set spare;        /* for that, when the gradients' memory is in use */

    /* Steps whose metrics wait for a meeting. */
    struct wf_held_step *held;
    size_t held_count, held_capacity;
} wf_islands;

/* Collective. Connects the model's mesh: to the world, or to this rank's island. */
weft_status wf_islands_connect(weft_engine *engine, weft_world *world);

/* Collective within the island, once the executor is connected. */
weft_status wf_islands_open(weft_engine *engine);
void wf_islands_close(wf_islands *islands);

/* 1 and 0 without islands. */
int wf_island_count(const weft_engine *engine);
int wf_own_island(const weft_engine *engine);

/* The ranks of all the islands. */
wf_group *wf_engine_ranks(const weft_engine *engine);

/* ---- Meeting ---- */

/* As wf_executor_agree, over all the islands. It must come between anything that can fail and the
 * next collective that leaves the island. */
weft_status wf_engine_agree(weft_engine *engine, weft_status status);

/* Meets, and gives `gathered` every island's bytes, end to end. An island's ranks give the same. */
weft_status wf_islands_gather(weft_engine *engine, const void *bytes, size_t size);

/* The same for a JSON object. `*out` is an array, for the caller to json_decref. */
weft_status wf_islands_gather_json(json_t **out, weft_engine *engine, const json_t *own);

/* Notes something that every island must be given alike, to be compared at the next meeting. */
void wf_islands_note(weft_engine *engine, const void *bytes, size_t size);

/* Meets, and refuses at once what the islands were not given alike. */
weft_status wf_islands_check_same(weft_engine *engine, const void *bytes, size_t size,
                                  const char *what);

/* ---- Weights ---- */

/* Puts the mean of the islands' weights in place, until the next call of wf_islands_use_own. */
weft_status wf_islands_use_merged(weft_engine *engine);

/* Puts the island's own back. `will_change` is for work that writes gradients or weights. */
void wf_islands_use_own(weft_engine *engine, bool will_change);

/* Whether each has weights of its own, as between outer steps. */
bool wf_islands_are_apart(const weft_engine *engine);

/* Refuses to have weights replaced between outer steps. */
weft_status wf_islands_check_together(const weft_engine *engine);

/* Before an update's weights change, and once it has. The second holds the step's metrics, which
 * are `engine->row` and the loss's, and takes the outer step if that is due. */
void wf_islands_begin_update(weft_engine *engine);
weft_status wf_islands_end_update(weft_engine *engine, const wf_step_report *report);

/* ---- Results: islands_results.c ---- */

weft_status wf_islands_hold_step(weft_engine *engine, const wf_step_report *report);

/* Meets, and gives the journal the held steps, each over all the islands. `outer_squares` is the
 * island's term for an outer step that the last of them ended with, or NULL. */
weft_status wf_islands_report(weft_engine *engine, const double *outer_squares);
void wf_islands_drop_held(wf_islands *islands);

/* Replaces a set of metrics by the merge of every island's. */
weft_status wf_islands_merge_metrics(weft_metrics *metrics, weft_engine *engine);

/* `grid` is [rows, row_length], and begins with this island's rows. Fills in every island's. */
weft_status wf_islands_join_rows(float *grid, weft_engine *engine, int64_t rows,
                                 int64_t row_length);

#endif
