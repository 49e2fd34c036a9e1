#include "recipe/grpo/rollouts.h"

#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <string.h>

static const double DEVIATION_FLOOR = 1e-6;

static weft_status read_prompts(wf_rollouts *out, weft_loader *loader, int64_t number,
                                uint64_t key) {
    weft_batch batch = WEFT_INIT(weft_batch);
    WF_TRY(weft_loader_read(&batch, loader, number, 0, INT64_MAX));
    WF_TRY(WF_NEW(out->groups, batch.rows));
    WF_TRY(WF_NEW(out->prompt_ids, batch.rows * batch.row_length));
    out->group_count = batch.rows;
    for (int64_t g = 0, used = 0; g < batch.rows; g++) {
        int64_t cell = g * batch.row_length, length = 0;
        while (length < batch.row_length && batch.segment_ids[cell + length] != 0)
            length++;
        memcpy(out->prompt_ids + used, batch.input_ids + cell, (size_t)length * sizeof(int32_t));
        /* Of 53 bits, which any reader of JSON takes exactly. */
        uint64_t seed = wf_random_bits(wf_random_bits(key, (uint64_t)number), (uint64_t)g) >> 11;
        out->groups[g] = (wf_rollout_group){weft_loader_row_numbers(loader)[g], used, length, seed};
        used += length;
    }
    return WEFT_OK;
}

weft_status wf_rollouts_open(wf_rollouts *out, weft_loader *loader, int64_t number,
                             int64_t group_size, int64_t max_tokens, uint64_t key) {
    *out = (wf_rollouts){.group_size = group_size, .max_tokens = max_tokens};
    WF_TRY(read_prompts(out, loader, number, key));
    int64_t cells = wf_size_multiply(wf_rollouts_count(out), max_tokens);
    WF_TRY(WF_NEW(out->items, wf_rollouts_count(out)));
    WF_TRY(WF_NEW(out->ids, cells));
    return WF_NEW(out->logprobs, cells);
}

void wf_rollouts_release(wf_rollouts *rollouts) {
    wf_free(rollouts->groups);
    wf_free(rollouts->prompt_ids);
    wf_free(rollouts->items);
    wf_free(rollouts->ids);
    wf_free(rollouts->logprobs);
    *rollouts = (wf_rollouts){0};
}

weft_status wf_rollouts_share(wf_rollouts *r, weft_world *world, bool samples) {
    size_t count = (size_t)wf_rollouts_count(r), cells = count * (size_t)r->max_tokens;
    WF_TRY(weft_world_broadcast(world, r->items, count * sizeof *r->items));
    if (!samples)
        return WEFT_OK;
    WF_TRY(weft_world_broadcast(world, r->groups, (size_t)r->group_count * sizeof *r->groups));
    WF_TRY(weft_world_broadcast(world, r->ids, cells * sizeof *r->ids));
    return weft_world_broadcast(world, r->logprobs, cells * sizeof *r->logprobs);
}

/* Rewards are measured from the first, so that equal ones differ from their mean by exactly 0. */
static void compare_group(wf_rollout *items, int64_t size, bool scaled) {
    double origin = NAN, count = 0, sum = 0, squares = 0;
    for (int64_t i = 0; i < size; i++) {
        if (isnan(items[i].reward))
            continue;
        origin = count++ == 0 ? items[i].reward : origin;
        sum += items[i].reward - origin;
    }
    for (int64_t i = 0; i < size; i++) {
        items[i].advantage = isnan(items[i].reward) ? 0 : items[i].reward - origin - sum / count;
        squares += items[i].advantage * items[i].advantage;
    }
    for (int64_t i = 0; scaled && count > 1 && i < size; i++)
        items[i].advantage /= sqrt(squares / (count - 1)) + DEVIATION_FLOOR;
}

void wf_rollouts_compare(wf_rollouts *r, bool scaled) {
    for (int64_t g = 0; g < r->group_count; g++)
        compare_group(r->items + g * r->group_size, r->group_size, scaled);
}

weft_status wf_rollouts_measure(weft_metrics *out, const wf_rollouts *r) {
    double count = (double)wf_rollouts_count(r), rewarded = 0, sum = 0, tokens = 0, truncated = 0;
    for (const wf_rollout *item = r->items; item < r->items + wf_rollouts_count(r); item++) {
        rewarded += !isnan(item->reward);
        sum += isnan(item->reward) ? 0 : item->reward;
        tokens += (double)item->length;
        truncated += !item->stopped;
    }
    if (rewarded > 0)
        WF_TRY(weft_metrics_add_sum(out, "reward", sum, rewarded));
    WF_TRY(weft_metrics_add_scalar(out, "missing_rewards", count - rewarded, WEFT_REDUCE_SUM));
    WF_TRY(weft_metrics_add_sum(out, "completion_length", tokens, count));
    return weft_metrics_add_sum(out, "truncated_share", truncated, count);
}

weft_status wf_rollouts_measure_groups(weft_metrics *out, const wf_rollouts *r,
                                       int64_t weight_step) {
    for (int64_t g = 0; g < r->group_count; g++) {
        bool has_signal = false;
        for (int64_t i = 0; i < r->group_size; i++)
            has_signal = has_signal || r->items[g * r->group_size + i].advantage != 0;
        double staleness = (double)(weight_step - r->groups[g].weight_step);
        WF_TRY(weft_metrics_add_sum(out, "no_signal_share", !has_signal, 1));
        WF_TRY(weft_metrics_add_scalar(out, "staleness", staleness, WEFT_REDUCE_MAX));
    }
    return WEFT_OK;
}
