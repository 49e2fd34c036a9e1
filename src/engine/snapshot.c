#include "engine/snapshot.h"

#include "base/memory.h"
#include "engine/checkpoint_manifest.h"

#include <string.h>

static const struct {
    const char *name;
    size_t offset; /* of a double in wf_sums */
} sum_fields[] = {
    {"loss", offsetof(wf_sums, loss)},
    {"weight", offsetof(wf_sums, weight)},
    {"targets", offsetof(wf_sums, targets)},
    {"flops", offsetof(wf_sums, flops)},
};

static weft_status write_metrics(json_t *state, const char *key, const weft_metrics *metrics) {
    json_t *json;
    WF_TRY(wf_metrics_to_json(&json, metrics));
    return wf_json_set(state, key, json);
}

/* As a set of metrics, which keeps a sum exact even when it is not finite. */
static weft_status write_sums(json_t *state, const wf_sums *sums) {
    weft_metrics *metrics;
    weft_status status = weft_metrics_new(&metrics);
    for (size_t i = 0; status == WEFT_OK && i < WF_COUNT(sum_fields); i++) {
        double value = *(const double *)((const char *)sums + sum_fields[i].offset);
        status = weft_metrics_add_scalar(metrics, sum_fields[i].name, value, WEFT_REDUCE_LAST);
    }
    if (status == WEFT_OK)
        status = write_metrics(state, "sums", metrics);
    weft_metrics_free(metrics);
    return status;
}

static weft_status write_spikes(json_t *state, const wf_spike_window *window) {
    json_t *recent = json_array();
    WF_TRY(wf_json_set(state, "recent_steps", recent));
    for (int64_t i = 0; i < window->count; i++)
        WF_TRY(
            wf_json_append(recent, json_pack("[ff]", window->recent[i][0], window->recent[i][1])));
    return WEFT_OK;
}

static weft_status write_expert_tokens(json_t *state, const wf_totals *totals) {
    if (totals->batches == 0 || !totals->expert_tokens)
        return WEFT_OK;
    json_t *list = json_array();
    WF_TRY(wf_json_set(state, "expert_tokens", list));
    for (size_t i = 0; i < totals->expert_count; i++)
        WF_TRY(wf_json_append(list, json_integer((json_int_t)totals->expert_tokens[i])));
    return WEFT_OK;
}

/* What a LoRA checkpoint's tensors only make sense beside. */
static json_t *describe_frozen(const weft_engine *engine) {
    if (engine->model->lora.rank == 0)
        return json_null();
    return json_pack("{sf so}", "alpha", engine->model->lora.alpha, "frozen_checksum",
                     wf_json_bits(engine->frozen_checksum));
}

weft_status wf_snapshot_check_frozen(const json_t *state, const weft_engine *engine) {
    json_t *own = describe_frozen(engine);
    if (!own)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    bool is_same = json_equal(own, json_object_get(state, "lora"));
    json_decref(own);
    if (is_same)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT,
                   "it was trained on other frozen weights, or with other model.lora settings; a "
                   "LoRA checkpoint needs the very model that it adapts");
}

/* What the state of blocks only makes sense beside: their size, and whether they have begun. */
static const struct {
    const char *name;
    size_t offset; /* of an int64_t in wf_optimizer_settings */
} block_fields[] = {
    {"block_size", offsetof(wf_optimizer_settings, block_size)},
    {"precondition_start", offsetof(wf_optimizer_settings, precondition_start)},
};

static json_int_t block_field(const weft_engine *engine, size_t index) {
    return *(const int64_t *)((const char *)&engine->settings->optimizer +
                              block_fields[index].offset);
}

static weft_status check_blocks(const json_t *state, const weft_engine *engine) {
    for (size_t i = 0; i < WF_COUNT(block_fields); i++) {
        json_int_t own = block_field(engine, i);
        json_int_t saved = json_integer_value(json_object_get(state, block_fields[i].name));
        if (own != WF_AUTO && saved != own)
            return wf_fail(WEFT_ERROR_SETTINGS, "it was trained with optimizer.%s=%lld, not %lld",
                           block_fields[i].name, saved, own);
    }
    return WEFT_OK;
}

static const char *optimizer_name(const weft_engine *engine) {
    return wf_optimizer_names[engine->settings->optimizer.name];
}

static weft_status write_fields(json_t *state, const weft_engine *engine) {
    const wf_totals *totals = &engine->step_totals;
    json_t *config;
    WF_TRY(wf_config_write(&config, &engine->model->config, engine->model->config_json));
    WF_TRY(wf_json_set(state, "model", config));
    WF_TRY(wf_json_set(state, "lora", describe_frozen(engine)));
    WF_TRY(wf_json_set(state, "is_for_chat", json_boolean(engine->model->is_for_chat)));
    WF_TRY(wf_json_set(state, "optimizer", json_string(optimizer_name(engine))));
    for (size_t i = 0; i < WF_COUNT(block_fields); i++)
        if (block_field(engine, i) != WF_AUTO)
            WF_TRY(wf_json_set(state, block_fields[i].name, json_integer(block_field(engine, i))));
    WF_TRY(wf_json_set(state, "applied_updates", json_integer(engine->applied_updates)));
    WF_TRY(wf_json_set(state, "has_gradient", json_boolean(totals->has_gradient)));
    WF_TRY(wf_json_set(state, "has_terms", json_boolean(totals->has_terms)));
    WF_TRY(wf_json_set(state, "rows", json_integer(totals->rows)));
    WF_TRY(write_sums(state, &totals->sums));
    WF_TRY(write_expert_tokens(state, totals));
    WF_TRY(write_metrics(state, "loss_metrics", totals->extras));
    WF_TRY(write_metrics(state, "recorded_metrics", engine->recorded));
    WF_TRY(write_metrics(state, "last_step_metrics", wf_journal_last_row(engine->journal)));
    return write_spikes(state, &engine->spikes);
}

weft_status wf_snapshot_write(json_t **out, const weft_engine *engine) {
    *out = json_object();
    weft_status status = write_fields(*out, engine);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

static weft_status read_sums(wf_sums *out, const json_t *json) {
    weft_metrics *metrics;
    weft_status status = wf_metrics_from_json(&metrics, json);
    for (size_t i = 0; status == WEFT_OK && i < WF_COUNT(sum_fields); i++)
        if (weft_metrics_value((double *)((char *)out + sum_fields[i].offset), metrics,
                               sum_fields[i].name) != WEFT_OK)
            status = wf_fail(WEFT_ERROR_FORMAT, "its state has no sum of %s", sum_fields[i].name);
    weft_metrics_free(metrics);
    return status;
}

static weft_status read_expert_tokens(wf_totals *out, const json_t *list,
                                      const wf_experts_config *experts) {
    if (!list)
        return WEFT_OK;
    if ((int64_t)json_array_size(list) != experts->layers * experts->count)
        return wf_fail(WEFT_ERROR_FORMAT, "its state has malformed expert_tokens");
    WF_TRY(WF_NEW(out->expert_tokens, json_array_size(list)));
    for (; out->expert_count < json_array_size(list); out->expert_count++)
        out->expert_tokens[out->expert_count] =
            json_number_value(json_array_get(list, out->expert_count));
    return WEFT_OK;
}

static weft_status read_spikes(wf_spike_window *out, const json_t *recent,
                               const wf_spike_window *like) {
    WF_TRY(wf_spike_window_open(out, like->size));
    for (size_t i = 0; i < json_array_size(recent); i++) {
        double measures[WF_MEASURES];
        if (json_unpack(json_array_get(recent, i), "[FF]", &measures[0], &measures[1]) != 0)
            return wf_fail(WEFT_ERROR_FORMAT, "its state has malformed recent_steps");
        wf_spike_window_add(out, measures);
    }
    return WEFT_OK;
}

weft_status wf_snapshot_read(wf_snapshot *out, const json_t *state, const weft_engine *engine) {
    *out = (wf_snapshot){0};
    const char *optimizer;
    json_int_t updates;
    int has_gradient;
    json_t *model, *sums, *extras, *recorded, *last_row, *recent;
    json_error_t error;
    if (json_unpack_ex((json_t *)state, &error, 0, "{so ss sI sb so so so so so}", "model", &model,
                       "optimizer", &optimizer, "applied_updates", &updates, "has_gradient",
                       &has_gradient, "sums", &sums, "loss_metrics", &extras, "recorded_metrics",
                       &recorded, "last_step_metrics", &last_row, "recent_steps", &recent) != 0)
        return wf_fail(WEFT_ERROR_FORMAT, "its state is malformed: %s", error.text);
    if (strcmp(optimizer, optimizer_name(engine)) != 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "it was trained with optimizer.name=%s, not %s",
                       optimizer, optimizer_name(engine));
    WF_TRY(check_blocks(state, engine));
    WF_TRY(wf_config_check_same(model, &engine->model->config));
    WF_TRY(wf_snapshot_check_frozen(state, engine));
    out->applied_updates = updates;
    out->totals.has_gradient = has_gradient;
    out->totals.rows = json_integer_value(json_object_get(state, "rows"));
    if (!wf_manifest_allows_count(updates) || !wf_manifest_allows_count(out->totals.rows))
        return wf_fail(WEFT_ERROR_FORMAT, "its state has a malformed count of updates or rows");
    out->totals.has_terms = json_is_true(json_object_get(state, "has_terms"));
    WF_TRY(read_sums(&out->totals.sums, sums));
    WF_TRY(read_expert_tokens(&out->totals, json_object_get(state, "expert_tokens"),
                              &engine->model->config.experts));
    WF_TRY(wf_metrics_from_json(&out->totals.extras, extras));
    WF_TRY(wf_metrics_from_json(&out->recorded, recorded));
    WF_TRY(wf_metrics_from_json(&out->last_row, last_row));
    return read_spikes(&out->spikes, recent, &engine->spikes);
}

void wf_snapshot_release(wf_snapshot *snapshot) {
    wf_totals_release(&snapshot->totals);
    weft_metrics_free(snapshot->recorded);
    weft_metrics_free(snapshot->last_row);
    wf_spike_window_close(&snapshot->spikes);
    *snapshot = (wf_snapshot){0};
}
