#include "engine/loss.h"

#include "base/abi.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* One batch on its way through. */
typedef struct run {
    wf_loss *loss;
    wf_executor *executor;
    const wf_staged_batch *staged;
    const wf_program *program;
    wf_pass pass;
    int64_t cells;
    float *packed;            /* [outputs]: a column on its way to or from the device */
    float *grids[WF_COLUMNS]; /* [rows, row_length] each */
} run;

weft_status wf_check_temperature(double temperature) {
    if (temperature >= 1e-6 && temperature <= 1e6)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "a temperature of %g is not between 1e-6 and 1e6",
                   temperature);
}

weft_status wf_loss_set(wf_loss *loss, const weft_loss *definition) {
    weft_loss given;
    WF_TRY(WF_STRUCT_IN(given, definition));
    bool is_callback = given.kind == WEFT_LOSS_CALLBACK;
    if (given.kind != WEFT_LOSS_PER_TOKEN && given.kind != WEFT_LOSS_PER_SAMPLE && !is_callback)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%d is not a kind of loss", (int)given.kind);
    if (is_callback != (given.callback != NULL))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a loss has a callback if and only if its kind is WEFT_LOSS_CALLBACK");
    if (is_callback ? given.weights != NULL : given.entropy)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a loss's `weights` is for cross-entropy, and `entropy` for a callback");
    if (given.temperature == 0)
        given.temperature = 1;
    WF_TRY(wf_check_temperature(given.temperature));
    if (!loss->callback_metrics)
        WF_TRY(weft_metrics_new(&loss->callback_metrics));
    char *name;
    WF_TRY(wf_text_copy(&name, given.weights));
    wf_free(loss->weights_name);
    given.weights = loss->weights_name = name;
    loss->definition = given;
    return WEFT_OK;
}

void wf_loss_release(wf_loss *loss) {
    wf_free(loss->weights_name);
    wf_free(loss->scratch);
    weft_metrics_free(loss->callback_metrics);
    *loss = (wf_loss){0};
}

weft_status wf_loss_check_batch(const wf_loss *loss, const wf_staged_batch *staged) {
    const char *name = loss->definition.weights;
    const float *weights = weft_batch_array(&staged->batch, name);
    if (name && !weights)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the loss is weighted by \"%s\", and the batch has no such array", name);
    for (int64_t i = 0; weights && i < staged->list.outputs; i++) {
        float weight = weights[staged->places[i]];
        if (!isfinite(weight) || weight < 0)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the batch's \"%s\" holds %g, but a cross-entropy's weights must be "
                           "finite and not negative",
                           name, weight);
    }
    return WEFT_OK;
}

static weft_status begin(run *out, wf_loss *loss, wf_executor *executor,
                         const wf_staged_batch *staged, wf_purpose purpose, double temperature) {
    int64_t cells = staged->batch.rows * staged->batch.row_length;
    WF_TRY(WF_RESERVE(loss->scratch, loss->scratch_capacity, (WF_COLUMNS + 1) * cells));
    WF_TRY(wf_executor_prepare(executor, purpose));
    *out = (run){.loss = loss,
                 .executor = executor,
                 .staged = staged,
                 .program = purpose == WF_PURPOSE_TRAIN ? executor->trainer : executor->scorer,
                 .pass = wf_executor_begin_pass(executor, &staged->list, (float)temperature),
                 .cells = cells,
                 .packed = loss->scratch};
    for (int column = 0; column < WF_COLUMNS; column++)
        out->grids[column] = loss->scratch + (column + 1) * cells;
    return WEFT_OK;
}

/* Without a target there is nothing to compute. */
static void run_stages(const run *r, unsigned stages) {
    if (r->pass.outputs > 0)
        wf_program_run(r->program, stages, &r->pass, r->executor->arena.data);
}

static void download(float *out, const run *r, wf_column column) {
    wf_device *device = r->executor->device;
    device->methods->download(device, out, wf_executor_column(r->executor, column),
                              r->pass.outputs * (int64_t)sizeof(float));
}

static const float *upload(const run *r, wf_column column, const float *values) {
    wf_device *device = r->executor->device;
    float *to = wf_executor_column(r->executor, column);
    device->methods->upload(device, to, values, r->pass.outputs * (int64_t)sizeof(float));
    return to;
}

/* Runs forward, and spreads the scores over the given grids. */
static void score(run *r, const weft_scores *grids) {
    if (grids->entropy)
        r->pass.entropy = wf_executor_column(r->executor, WF_ENTROPY);
    run_stages(r, WF_STAGE_TRUNK | WF_STAGE_SCORE);
    float *const by_column[] = {[WF_LOGPROBS] = grids->logprobs,
                                [WF_LOGSUMEXP] = grids->logsumexp,
                                [WF_ENTROPY] = grids->entropy};
    for (size_t column = 0; column < WF_COUNT(by_column); column++) {
        float *grid = by_column[column];
        if (!grid)
            continue;
        download(r->packed, r, (wf_column)column);
        memset(grid, 0, (size_t)r->cells * sizeof(float));
        for (int64_t i = 0; i < r->pass.outputs; i++)
            grid[r->staged->places[i]] = r->packed[i];
    }
}

weft_status wf_loss_score(const weft_scores *out, wf_loss *loss, wf_executor *executor,
                          const wf_staged_batch *staged, double temperature) {
    run r;
    WF_TRY(begin(&r, loss, executor, staged, WF_PURPOSE_SCORE, temperature));
    score(&r, out);
    return WEFT_OK;
}

/* The derivative of a cross-entropy by each log-probability, which is minus the target's share. */
static void cross_entropy_derivatives(float *out, const weft_loss *definition,
                                      const wf_staged_batch *staged) {
    const wf_token_list *list = &staged->list;
    const float *weights = weft_batch_array(&staged->batch, definition->weights);
    for (int64_t document = 0, first = 0, end = 0; document < list->documents; document++) {
        while (end < list->outputs && list->output_rows[end] < list->starts[document + 1])
            end++;
        float divisor = definition->kind == WEFT_LOSS_PER_SAMPLE ? (float)(end - first) : 1;
        for (; first < end; first++)
            out[first] = -(weights ? weights[staged->places[first]] : 1) / divisor;
    }
}

/* The derivatives are known beforehand, so the head scores and goes backward in one visit. */
static void run_cross_entropy(wf_sums *sums, run *r, bool training) {
    float *derivatives = r->grids[WF_D_LOGPROBS];
    cross_entropy_derivatives(derivatives, &r->loss->definition, r->staged);
    upload(r, WF_D_LOGPROBS, derivatives);
    run_stages(r, WF_STAGE_TRUNK | (training ? WF_STAGE_BACKWARD : WF_STAGE_SCORE));
    download(r->packed, r, WF_LOGPROBS);
    for (int64_t i = 0; i < r->pass.outputs; i++) {
        sums->loss += (double)derivatives[i] * r->packed[i];
        sums->weight -= derivatives[i];
    }
}

/* Sends a grid of derivatives to the device. An optional one that is all zeros gives NULL. */
static weft_status send_derivatives(const float **out, const run *r, wf_column column) {
    const float *grid = r->grids[column];
    const weft_batch *batch = &r->staged->batch;
    bool is_needed = column == WF_D_LOGPROBS;
    for (int64_t cell = 0, count = 0; cell < r->cells; cell++) {
        is_needed = is_needed || grid[cell] != 0;
        if (batch->targets[cell] != WEFT_NO_TARGET)
            r->packed[count++] = grid[cell];
        else if (grid[cell] != 0)
            return wf_fail(WEFT_ERROR_CALLBACK,
                           "the loss gave a derivative of %g at row %" PRId64 ", position %" PRId64
                           ", which has no target; mask it",
                           grid[cell], cell / batch->row_length, cell % batch->row_length);
    }
    *out = is_needed ? upload(r, column, r->packed) : NULL;
    return WEFT_OK;
}

static weft_status call_back(wf_sums *sums, run *r, bool training, int64_t step) {
    const weft_loss *definition = &r->loss->definition;
    weft_scores scores = {.logprobs = r->grids[WF_LOGPROBS],
                          .logsumexp = r->grids[WF_LOGSUMEXP],
                          .entropy = definition->entropy ? r->grids[WF_ENTROPY] : NULL};
    score(r, &scores);
    for (int column = WF_D_LOGPROBS; column < WF_COLUMNS; column++)
        memset(r->grids[column], 0, (size_t)r->cells * sizeof(float));
    wf_metrics_clear(r->loss->callback_metrics);
    weft_loss_input input = {.struct_size = sizeof input,
                             .batch = &r->staged->batch,
                             .logprobs = scores.logprobs,
                             .logsumexp = scores.logsumexp,
                             .entropy = scores.entropy,
                             .step = step,
                             .training = training};
    weft_loss_output output = {.struct_size = sizeof output,
                               .d_logprobs = r->grids[WF_D_LOGPROBS],
                               .d_logsumexp = r->grids[WF_D_LOGSUMEXP],
                               .d_entropy = definition->entropy ? r->grids[WF_D_ENTROPY] : NULL,
                               .metrics = r->loss->callback_metrics};
    weft_set_error(NULL);
    if (definition->callback(&output, &input, definition->user) != WEFT_OK)
        return wf_fail_within(WEFT_ERROR_CALLBACK, "the loss failed");
    if (!isfinite(output.weight) || output.weight < 0)
        return wf_fail(WEFT_ERROR_CALLBACK,
                       "the loss gave a weight of %g, but it must be finite and not negative",
                       output.weight);
    sums->loss = output.sum;
    sums->weight = output.weight;
    return wf_check_metric_names(r->loss->callback_metrics);
}

static weft_status run_callback(wf_sums *sums, weft_metrics *extras, run *r, bool training,
                                int64_t step) {
    WF_TRY(call_back(sums, r, training, step));
    if (training) {
        WF_TRY(send_derivatives(&r->pass.d_logprobs, r, WF_D_LOGPROBS));
        WF_TRY(send_derivatives(&r->pass.d_logsumexp, r, WF_D_LOGSUMEXP));
        WF_TRY(send_derivatives(&r->pass.d_entropy, r, WF_D_ENTROPY));
    }
    WF_TRY(wf_metrics_merge(extras, r->loss->callback_metrics));
    if (training)
        run_stages(r, WF_STAGE_BACKWARD);
    return WEFT_OK;
}

weft_status wf_loss_run(wf_totals *totals, wf_loss *loss, wf_executor *executor,
                        const wf_staged_batch *staged, wf_purpose purpose, int64_t step) {
    bool training = purpose == WF_PURPOSE_TRAIN;
    run r;
    WF_TRY(begin(&r, loss, executor, staged, purpose, loss->definition.temperature));
    r.pass.accumulate = totals->has_gradient;
    wf_sums sums = {.targets = (double)r.pass.outputs};
    if (loss->definition.callback)
        WF_TRY(run_callback(&sums, totals->extras, &r, training, step));
    else
        run_cross_entropy(&sums, &r, training);
    if (training && r.pass.outputs > 0) {
        sums.flops = 3 * wf_program_forward_flops(r.program, &r.pass);
        totals->has_gradient = true;
    }
    wf_totals_add(totals, &sums);
    return WEFT_OK;
}
