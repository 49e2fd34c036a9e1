/* What to change when a plan does not fit. Each remedy is planned, not guessed. */
#include "engine/plan.h"

#include "base/memory.h"
#include "config/table.h"

#include <math.h>
#include <string.h>

/* Takes the settings one step further; false when there is none to take. */
typedef bool remedy(weft_settings *settings);

static bool halve_micro_batch(weft_settings *settings) {
    int64_t rows = settings->train.micro_batch_size;
    settings->train.micro_batch_size = wf_divide_up(rows, 2);
    return rows > 1;
}

static bool recompute_more(weft_settings *settings) {
    double share = settings->model.recompute;
    settings->model.recompute = fmin(floor(share * 4) + 1, 4) / 4;
    return share < 1;
}

static bool gather_again(weft_settings *settings) {
    bool kept = settings->mesh.keep_gathered;
    settings->mesh.keep_gathered = false;
    return kept;
}

static bool halve(int64_t *size) {
    bool is_even = *size % 2 == 0;
    *size /= is_even ? 2 : 1;
    return is_even;
}

/* These use the ranks that there are, for as long as some can be spared. */
static bool widen_fsdp(weft_settings *settings) {
    wf_mesh_settings *mesh = &settings->mesh;
    bool is_spared = halve(&mesh->data);
    mesh->fsdp *= is_spared ? 2 : wf_max(mesh->data, 2);
    mesh->data = is_spared ? mesh->data : 1;
    return true;
}

static bool widen_from_rows(wf_mesh_settings *mesh, int64_t *size) {
    if (!halve(&mesh->data))
        halve(&mesh->fsdp);
    *size *= 2;
    return true;
}

static bool widen_tensor(weft_settings *settings) {
    return widen_from_rows(&settings->mesh, &settings->mesh.tensor);
}

static bool widen_expert(weft_settings *settings) {
    return widen_from_rows(&settings->mesh, &settings->mesh.expert);
}

static bool widen_sequence(weft_settings *settings) {
    halve(&settings->mesh.data);
    settings->mesh.sequence *= 2;
    return true;
}

typedef struct search {
    json_t *found;
    weft_model *model;
    const weft_settings *given; /* with its micro-batch resolved */
    int64_t memory;
} search;

static weft_status note_change(json_t *changes, const wf_setting *setting, const search *s,
                               const weft_settings *trial) {
    char *before = NULL, *after = NULL;
    weft_status status;
    WF_CHECK(wf_setting_format(&before, setting, s->given));
    WF_CHECK(wf_setting_format(&after, setting, trial));
    if (before && after && strcmp(before, after) != 0)
        status = wf_json_set(changes, setting->key, json_string(after));
done:
    wf_free(before);
    wf_free(after);
    return status;
}

static weft_status record(const search *s, const weft_settings *trial, int64_t total) {
    json_t *row = json_pack("{s{} sI sI}", "settings", "ranks", (json_int_t)wf_plan_ranks(trial),
                            "total", (json_int_t)total);
    WF_TRY(wf_json_append(s->found, row));
    for (size_t i = 0; i < wf_setting_table_size; i++)
        WF_TRY(note_change(json_object_get(row, "settings"), &wf_setting_table[i], s, trial));
    return WEFT_OK;
}

/* `*total` is INT64_MAX for a mesh that the model cannot take. */
static weft_status try_out(int64_t *total, const search *s, const weft_settings *trial) {
    wf_plan plan;
    weft_status status = wf_plan_make(&plan, s->model, trial, s->memory);
    *total = status == WEFT_OK ? plan.total : INT64_MAX;
    wf_plan_release(&plan);
    return status == WEFT_ERROR_SETTINGS ? WEFT_OK : status;
}

/* Steps on from `trial`, which needs `*total`, until it fits or a step saves next to nothing. */
static weft_status pursue(int64_t *total, const search *s, weft_settings *trial, remedy *step) {
    for (weft_settings next = *trial; *total > s->memory && step(&next);) {
        int64_t needed;
        WF_TRY(try_out(&needed, s, &next));
        if (needed > s->memory && needed > *total - *total / 50)
            break;
        *trial = next;
        *total = needed;
    }
    return WEFT_OK;
}

static weft_status try_remedy(bool *helped, const search *s, weft_settings trial, int64_t total,
                              remedy *step) {
    WF_TRY(pursue(&total, s, &trial, step));
    *helped = total <= s->memory;
    return *helped ? record(s, &trial, total) : WEFT_OK;
}

/* Each remedy alone. Failing that, those that need no other mesh together, and then each of the
 * others on top of them. */
weft_status wf_plan_find_remedies(json_t *list, weft_model *model, const weft_settings *settings,
                                  const wf_plan *plan, int64_t memory) {
    static remedy *const local[] = {halve_micro_batch, gather_again, recompute_more};
    static remedy *const wider[] = {widen_fsdp, widen_tensor, widen_sequence, widen_expert};
    weft_settings given = *settings;
    given.train.micro_batch_size = plan->rows;
    search s = {list, model, &given, memory};
    weft_settings frugal = given;
    int64_t least = plan->total;
    bool helped;
    for (size_t i = 0; i < WF_COUNT(local); i++)
        WF_TRY(try_remedy(&helped, &s, given, plan->total, local[i]));
    for (size_t i = 0; json_array_size(list) == 0 && i < WF_COUNT(local); i++) {
        WF_TRY(pursue(&least, &s, &frugal, local[i]));
        if (least <= memory)
            WF_TRY(record(&s, &frugal, least));
    }
    for (size_t i = 0; i < WF_COUNT(wider); i++) {
        WF_TRY(try_remedy(&helped, &s, given, plan->total, wider[i]));
        if (!helped && least > memory && least < plan->total)
            WF_TRY(try_remedy(&helped, &s, frugal, least, wider[i]));
    }
    return WEFT_OK;
}
