#include "engine/scores.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

enum {
    SCORE_COLUMNS = WF_D_LOGPROBS
};

weft_status wf_scoring_begin(wf_scoring *out, wf_score_memory *memory, wf_executor *executor,
                             const wf_staged_batch *staged, const wf_share *share,
                             wf_purpose purpose, double temperature) {
    int64_t cells = staged->batch.rows * staged->batch.row_length, own = share->list.outputs;
    int64_t gathered = wf_max(cells, SCORE_COLUMNS * own * wf_group_size(executor->feature_ranks));
    WF_TRY(WF_RESERVE(memory->floats, memory->capacity,
                      WF_COLUMNS * (cells + own) + 2 * own + gathered));
    WF_TRY(wf_executor_check_same(executor, &staged->checksum, sizeof staged->checksum, "batch"));
    WF_TRY(wf_executor_prepare(executor, purpose));
    *out =
        (wf_scoring){.executor = executor,
                     .batch = &staged->batch,
                     .share = share,
                     .program = purpose == WF_PURPOSE_TRAIN ? executor->trainer : executor->scorer,
                     .pass = wf_executor_begin_pass(executor, &share->list, (float)temperature),
                     .cells = cells};
    for (int column = 0; column < WF_COLUMNS; column++) {
        out->grids[column] = memory->floats + column * cells;
        out->own[column] = memory->floats + WF_COLUMNS * cells + column * own;
    }
    out->part_logshare = out->own[WF_COLUMNS - 1] + own;
    out->part_entropy_slope = out->part_logshare + own;
    out->gathered = out->part_entropy_slope + own;
    return WEFT_OK;
}

bool wf_scoring_can_skip_ahead(const wf_scoring *scoring) {
    return wf_group_size(scoring->executor->feature_ranks) == 1;
}

static int32_t own_place(const wf_scoring *s, int64_t output) {
    return s->share->places[s->share->first_own_output + output];
}

static bool owns_target(const wf_scoring *s, const wf_box *vocabulary, int64_t output) {
    int64_t local = s->batch->targets[own_place(s, output)] - vocabulary->offsets[0];
    return local >= 0 && local < vocabulary->shape.dims[0];
}

/* With the vocabulary cut, each rank has scored within its own part. Part r, with log-sum-exp L_r
 * and entropy H_r, holds the share w_r = exp(L_r - L) of the probability. So a target's
 * log-probability is its owner's plus log w_r, and the entropy is the sum of w_r (H_r - log w_r).
 */
static weft_status join_vocabulary(wf_scoring *s) {
    wf_group *group = s->executor->feature_ranks;
    wf_box vocabulary = wf_own_vocabulary(s->executor->model);
    int64_t count = s->pass.outputs, stride = SCORE_COLUMNS * count;
    for (int64_t i = 0; i < count; i++) {
        if (!owns_target(s, &vocabulary, i))
            s->own[WF_LOGPROBS][i] = -INFINITY;
        if (!s->pass.entropy)
            s->own[WF_ENTROPY][i] = 0;
    }
    WF_TRY(wf_group_gather_bytes(s->gathered, group, s->own[0], stride * (int64_t)sizeof(float),
                                 NULL));
    const float *end = s->gathered + wf_group_size(group) * stride;
    for (int64_t i = 0; i < count; i++) {
        double highest = -INFINITY, sum = 0, logprob = -INFINITY, entropy = 0;
        for (const float *part = s->gathered + i; part < end; part += stride)
            highest = fmax(highest, part[WF_LOGSUMEXP * count]);
        for (const float *part = s->gathered + i; part < end; part += stride)
            sum += exp(part[WF_LOGSUMEXP * count] - highest);
        double logsumexp = highest + log(sum);
        for (const float *part = s->gathered + i; part < end; part += stride) {
            double logshare = part[WF_LOGSUMEXP * count] - logsumexp;
            logprob = isnan(logshare) ? NAN : fmax(logprob, part[WF_LOGPROBS * count] + logshare);
            entropy += exp(logshare) * (part[WF_ENTROPY * count] - logshare);
        }
        double own_logshare = s->own[WF_LOGSUMEXP][i] - logsumexp;
        s->part_logshare[i] = (float)own_logshare;
        s->part_entropy_slope[i] = (float)(s->own[WF_ENTROPY][i] - own_logshare - entropy);
        s->own[WF_LOGPROBS][i] = (float)logprob;
        s->own[WF_LOGSUMEXP][i] = (float)logsumexp;
        s->own[WF_ENTROPY][i] = (float)entropy;
    }
    return WEFT_OK;
}

/* The chain rule through join_vocabulary: from the whole's derivatives to this part's. */
static void split_vocabulary(wf_scoring *s) {
    wf_box vocabulary = wf_own_vocabulary(s->executor->model);
    for (int64_t i = 0; i < s->pass.outputs; i++) {
        double share = exp((double)s->part_logshare[i]);
        double d_logprob = s->own[WF_D_LOGPROBS][i], d_entropy = s->own[WF_D_ENTROPY][i];
        double d_own = owns_target(s, &vocabulary, i) ? d_logprob : 0;
        double d_whole =
            s->own[WF_D_LOGSUMEXP][i] - d_logprob + d_entropy * s->part_entropy_slope[i];
        s->own[WF_D_LOGPROBS][i] = (float)d_own;
        s->own[WF_D_LOGSUMEXP][i] = (float)(d_own + share * d_whole);
        s->own[WF_D_ENTROPY][i] = (float)(share * d_entropy);
    }
}

static weft_status fill_grid(float *grid, const wf_scoring *s, wf_column column) {
    WF_TRY(wf_group_gather_bytes(s->gathered, s->executor->token_ranks, s->own[column],
                                 s->pass.outputs * (int64_t)sizeof(float),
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
    /* With no target on any rank there is nothing to compute. */
    if (s->share->outputs > 0)
        WF_TRY(wf_program_run(s->program, stages, &s->pass, executor->arena.data));
    if (!(stages & WF_STAGE_TRUNK))
        return WEFT_OK;
    for (int column = 0; column < SCORE_COLUMNS; column++)
        executor->device->methods->download(executor->device, s->own[column],
                                            wf_executor_column(executor, (wf_column)column),
                                            s->pass.outputs * (int64_t)sizeof(float));
    if (!wf_scoring_can_skip_ahead(s))
        WF_TRY(join_vocabulary(s));
    for (int column = 0; column < SCORE_COLUMNS; column++)
        if (grids[column])
            WF_TRY(fill_grid(grids[column], s, (wf_column)column));
    return WEFT_OK;
}

/* A column that costs the head extra work is left out when it is all zeros. */
static const float *upload(const wf_scoring *s, wf_column column) {
    bool is_needed = column == WF_D_LOGPROBS;
    for (int64_t i = 0; !is_needed && i < s->pass.outputs; i++)
        is_needed = s->own[column][i] != 0;
    if (!is_needed)
        return NULL;
    wf_device *device = s->executor->device;
    float *to = wf_executor_column(s->executor, column);
    device->methods->upload(device, to, s->own[column], s->pass.outputs * (int64_t)sizeof(float));
    return to;
}

void wf_scoring_send(wf_scoring *s) {
    for (int column = WF_D_LOGPROBS; column < WF_COLUMNS; column++)
        for (int64_t i = 0; i < s->pass.outputs; i++)
            s->own[column][i] = s->grids[column][own_place(s, i)];
    if (!wf_scoring_can_skip_ahead(s))
        split_vocabulary(s);
    s->pass.d_logprobs = upload(s, WF_D_LOGPROBS);
    s->pass.d_logsumexp = upload(s, WF_D_LOGSUMEXP);
    s->pass.d_entropy = upload(s, WF_D_ENTROPY);
}
