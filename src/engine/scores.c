#include "engine/scores.h"

#include "base/memory.h"

#include <string.h>

enum {
    SCORE_COLUMNS = WF_D_LOGPROBS
};

weft_status wf_scoring_begin(wf_scoring *out, wf_score_memory *memory, wf_executor *executor,
                             const wf_staged_batch *staged, const wf_share *share,
                             wf_purpose purpose, double temperature) {
    int64_t cells = staged->batch.rows * staged->batch.row_length, own = share->list.outputs;
    WF_TRY(WF_RESERVE(memory->floats, memory->capacity, WF_COLUMNS * cells + own + cells));
    WF_TRY(wf_executor_check_same(executor, &staged->checksum, sizeof staged->checksum, "batch"));
    WF_TRY(wf_executor_prepare(executor, purpose));
    *out =
        (wf_scoring){.executor = executor,
                     .batch = &staged->batch,
                     .share = share,
                     .program = purpose == WF_PURPOSE_TRAIN ? executor->trainer : executor->scorer,
                     .pass = wf_executor_begin_pass(executor, &share->list, (float)temperature),
                     .cells = cells};
    for (int column = 0; column < WF_COLUMNS; column++)
        out->grids[column] = memory->floats + column * cells;
    out->own = memory->floats + WF_COLUMNS * cells;
    out->gathered = out->own + own;
    return WEFT_OK;
}

bool wf_scoring_can_skip_ahead(const wf_scoring *scoring) {
    return wf_group_size(scoring->executor->feature_ranks) == 1;
}

static int32_t own_place(const wf_scoring *s, int64_t output) {
    return s->share->places[s->share->first_own_output + output];
}

static int64_t own_bytes(const wf_scoring *s) {
    return s->pass.outputs * (int64_t)sizeof(float);
}

_Static_assert(WF_PART_LOGPROBS == (int)WF_LOGPROBS && WF_PART_LOGSUMEXP == (int)WF_LOGSUMEXP &&
                   WF_PART_ENTROPY == (int)WF_ENTROPY,
               "a part begins with the score columns");

/* With the vocabulary cut, each rank has scored within its own part. */
static weft_status join_vocabulary(const wf_scoring *s) {
    const wf_executor *executor = s->executor;
    wf_device *device = executor->device;
    wf_box vocabulary = wf_own_vocabulary(executor->model);
    int64_t count = s->pass.outputs;
    for (int64_t i = 0; i < count; i++) {
        int64_t local = s->batch->targets[own_place(s, i)] - vocabulary.offsets[0];
        s->own[i] = local >= 0 && local < vocabulary.shape.dims[0] ? 1 : 0;
    }
    float *parts = wf_executor_column(executor, WF_COLUMNS);
    float *own = parts + wf_group_rank(executor->feature_ranks) * count * WF_PART_ROWS;
    device->methods->upload(device, own + WF_PART_HAS_TARGET * count, s->own, own_bytes(s));
    device->kernels->copy(device,
                          &(wf_copy_args){.to = own,
                                          .from = s->pass.logprobs,
                                          .rows = SCORE_COLUMNS,
                                          .width = count,
                                          .to_stride = count,
                                          .from_stride = s->pass.logsumexp - s->pass.logprobs});
    WF_TRY(wf_request_gather_results(executor->part_gather, parts, WF_PART_ROWS * count));
    device->kernels->join_scores(
        device, &(wf_join_scores_args){s->pass.logprobs, s->pass.logsumexp, s->pass.entropy, parts,
                                       count, wf_group_size(executor->feature_ranks)});
    return WEFT_OK;
}

static void split_vocabulary(const wf_scoring *s) {
    const wf_executor *executor = s->executor;
    wf_join_scores_backward_args args = {
        .d_logprobs = wf_executor_column(executor, WF_D_LOGPROBS),
        .d_logsumexp = wf_executor_column(executor, WF_D_LOGSUMEXP),
        .d_entropy = s->pass.d_entropy ? wf_executor_column(executor, WF_D_ENTROPY) : NULL,
        .parts = wf_executor_column(executor, WF_COLUMNS),
        .count = s->pass.outputs,
        .part_count = wf_group_size(executor->feature_ranks),
        .own_part = wf_group_rank(executor->feature_ranks)};
    executor->device->kernels->join_scores_backward(executor->device, &args);
}

static weft_status fill_grid(float *grid, const wf_scoring *s, wf_column column) {
    wf_device *device = s->executor->device;
    device->methods->download(device, s->own, wf_executor_column(s->executor, column),
                              own_bytes(s));
    WF_TRY(wf_group_gather_bytes(s->gathered, s->executor->token_ranks, s->own, own_bytes(s),
                                 s->share->bytes_by_rank));
    memset(grid, 0, (size_t)s->cells * sizeof(float));
    for (int64_t i = 0; i < s->share->outputs; i++)
        grid[s->share->places[i]] = s->gathered[i];
    return WEFT_OK;
}

weft_status wf_scoring_run(const weft_scores *out, wf_scoring *s, unsigned stages) {
    wf_executor *executor = s->executor;
    float *const grids[SCORE_COLUMNS] = {[WF_LOGPROBS] = out->logprobs,
                                         [WF_LOGSUMEXP] = out->logsumexp,
                                         [WF_ENTROPY] = out->entropy};
    if (out->entropy)
        s->pass.entropy = wf_executor_column(executor, WF_ENTROPY);
    if (stages & WF_STAGE_BACKWARD && !wf_scoring_can_skip_ahead(s))
        split_vocabulary(s);
    /* With no target on any rank there is nothing to compute. */
    if (s->share->outputs > 0)
        WF_TRY(wf_program_run(s->program, stages, &s->pass, executor->arena.data));
    if (!(stages & WF_STAGE_TRUNK))
        return WEFT_OK;
    if (!wf_scoring_can_skip_ahead(s))
        WF_TRY(join_vocabulary(s));
    for (int column = 0; column < SCORE_COLUMNS; column++)
        if (grids[column])
            WF_TRY(fill_grid(grids[column], s, (wf_column)column));
    return WEFT_OK;
}

/* A column that costs the head extra work is left out when it is all zeros. */
static const float *send(const wf_scoring *s, wf_column column, bool is_needed) {
    for (int64_t i = 0; i < s->pass.outputs; i++) {
        s->own[i] = s->grids[column][own_place(s, i)];
        is_needed |= s->own[i] != 0;
    }
    if (!is_needed)
        return NULL;
    wf_device *device = s->executor->device;
    float *to = wf_executor_column(s->executor, column);
    device->methods->upload(device, to, s->own, own_bytes(s));
    return to;
}

void wf_scoring_send(wf_scoring *s) {
    s->pass.d_logprobs = send(s, WF_D_LOGPROBS, true);
    s->pass.d_logsumexp = send(s, WF_D_LOGSUMEXP, !wf_scoring_can_skip_ahead(s));
    s->pass.d_entropy = send(s, WF_D_ENTROPY, false);
}
