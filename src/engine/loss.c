#include "engine/loss.h"

#include "base/abi.h"
#include "base/memory.h"
#include "engine/metric_names.h"
#include "engine/terms.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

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
    wf_free(loss->memory.floats);
    wf_routers_release(&loss->routers);
    wf_free(loss->row_weights);
    weft_metrics_free(loss->callback_metrics);
    *loss = (wf_loss){0};
}

weft_status wf_loss_check_batch(const wf_loss *loss, const wf_staged_batch *staged) {
    const char *name = loss->definition.weights;
    const float *weights = weft_batch_array(&staged->batch, name);
    if (name && !weights)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "the loss is weighted by \"%s\", and the batch has no such array", name);
    const weft_batch *batch = &staged->batch;
    for (int64_t cell = 0; weights && cell < batch->rows * batch->row_length; cell++) {
        float weight = batch->targets[cell] == WEFT_NO_TARGET ? 0 : weights[cell];
        if (!isfinite(weight) || weight < 0)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the batch's \"%s\" holds %g, but a cross-entropy's weights must be "
                           "finite and not negative",
                           name, weight);
    }
    return WEFT_OK;
}

/* The derivative of a cross-entropy by each log-probability, which is minus the target's share. */
static void cross_entropy_derivatives(float *out, const weft_loss *definition,
                                      const weft_batch *batch) {
    const float *weights = weft_batch_array(batch, definition->weights);
    for (int64_t first = 0, end; first < batch->rows * batch->row_length; first = end) {
        end = weft_batch_document_end(batch, first);
        int64_t targets = 0;
        for (int64_t cell = first; cell < end; cell++)
            targets += batch->targets[cell] != WEFT_NO_TARGET;
        float divisor = definition->kind == WEFT_LOSS_PER_SAMPLE ? (float)targets : 1;
        for (int64_t cell = first; cell < end; cell++)
            if (batch->targets[cell] != WEFT_NO_TARGET)
                out[cell] = -(weights ? weights[cell] : 1) / divisor;
    }
}

static weft_status run_stages(wf_scoring *s, unsigned stages) {
    return wf_scoring_run(&(weft_scores){0}, s, stages);
}

/* The derivatives are known beforehand, so the head can score and go backward in one visit, and the
 * host needs nothing back. */
static weft_status run_cross_entropy(wf_sums *sums, wf_totals *totals, wf_loss *loss, wf_scoring *s,
                                     bool training) {
    float *derivatives = s->grids[WF_D_LOGPROBS];
    cross_entropy_derivatives(derivatives, &loss->definition, s->batch);
    for (int64_t cell = 0; cell < s->cells; cell++) {
        loss->row_weights[cell / s->batch->row_length] -= derivatives[cell];
        sums->weight -= derivatives[cell];
    }
    wf_routers_weigh(&loss->routers, s, loss->row_weights);
    wf_scoring_send(s);
    bool is_one_visit = training && wf_scoring_can_skip_ahead(s);
    WF_TRY(run_stages(s, WF_STAGE_TRUNK | (is_one_visit ? WF_STAGE_BACKWARD : WF_STAGE_SCORE)));
    const wf_ledger *ledger = &s->executor->ledger;
    WF_TRY(wf_ledger_add_loss(totals, ledger, training ? ledger->step_loss : ledger->eval_loss,
                              s->pass.d_logprobs, s->pass.logprobs, s->pass.outputs));
    return training && !is_one_visit ? run_stages(s, WF_STAGE_BACKWARD) : WEFT_OK;
}

static weft_status check_derivatives(const wf_scoring *s) {
    const weft_batch *batch = s->batch;
    for (int column = WF_D_LOGPROBS; column < WF_COLUMNS; column++)
        for (int64_t cell = 0; cell < s->cells; cell++)
            if (batch->targets[cell] == WEFT_NO_TARGET && s->grids[column][cell] != 0)
                return wf_fail(WEFT_ERROR_CALLBACK,
                               "the loss gave a derivative of %g at row %" PRId64
                               ", position %" PRId64 ", which has no target; mask it",
                               s->grids[column][cell], cell / batch->row_length,
                               cell % batch->row_length);
    return WEFT_OK;
}

/* Scales what a callback left in `rows` to add up to `weight`. If that was nothing, each row counts
 * by its targets. */
static weft_status share_out_weight(double *rows, double weight, const weft_batch *batch) {
    double total = 0;
    for (int64_t row = 0; row < batch->rows; row++) {
        total += rows[row];
        if (rows[row] < 0 || !isfinite(total))
            return wf_fail(WEFT_ERROR_CALLBACK,
                           "the loss gave row %" PRId64
                           " a weight of %g, but it must be finite and not negative",
                           row, rows[row]);
    }
    bool by_targets = total == 0;
    for (int64_t cell = 0; by_targets && cell < batch->rows * batch->row_length; cell++) {
        rows[cell / batch->row_length] += batch->targets[cell] != WEFT_NO_TARGET;
        total += batch->targets[cell] != WEFT_NO_TARGET;
    }
    for (int64_t row = 0; total > 0 && row < batch->rows; row++)
        rows[row] = rows[row] / total * weight;
    return WEFT_OK;
}

static size_t derivative_bytes(const wf_scoring *s) {
    return (WF_COLUMNS - WF_D_LOGPROBS) * (size_t)s->cells * sizeof(float);
}

static weft_status call_back(wf_sums *sums, const wf_loss *loss, wf_scoring *s, bool training,
                             int64_t step) {
    const weft_loss *definition = &loss->definition;
    weft_scores scores = {.logprobs = s->grids[WF_LOGPROBS],
                          .logsumexp = s->grids[WF_LOGSUMEXP],
                          .entropy = definition->entropy ? s->grids[WF_ENTROPY] : NULL};
    WF_TRY(wf_scoring_run(&scores, s, WF_STAGE_TRUNK | WF_STAGE_SCORE));
    wf_metrics_clear(loss->callback_metrics);
    weft_loss_input input = {.struct_size = sizeof input,
                             .batch = s->batch,
                             .logprobs = scores.logprobs,
                             .logsumexp = scores.logsumexp,
                             .entropy = scores.entropy,
                             .step = step,
                             .training = training};
    weft_loss_output output = {.struct_size = sizeof output,
                               .d_logprobs = s->grids[WF_D_LOGPROBS],
                               .d_logsumexp = s->grids[WF_D_LOGSUMEXP],
                               .d_entropy = definition->entropy ? s->grids[WF_D_ENTROPY] : NULL,
                               .metrics = loss->callback_metrics,
                               .row_weights = loss->row_weights};
    weft_set_error(NULL);
    /* DPO and GRPO are callbacks too, and their lack of memory is no fault of the caller's. */
    weft_status status = definition->callback(&output, &input, definition->user);
    if (status != WEFT_OK)
        return wf_fail_within(status == WEFT_ERROR_MEMORY ? status : WEFT_ERROR_CALLBACK,
                              "the loss failed");
    if (!isfinite(output.weight) || output.weight < 0)
        return wf_fail(WEFT_ERROR_CALLBACK,
                       "the loss gave a weight of %g, but it must be finite and not negative",
                       output.weight);
    sums->loss = output.sum;
    sums->weight = output.weight;
    WF_TRY(training ? check_derivatives(s) : WEFT_OK);
    WF_TRY(share_out_weight(loss->row_weights, output.weight, s->batch));
    return wf_check_metric_names(loss->callback_metrics, s->executor->model);
}

static weft_status run_callback(wf_sums *sums, wf_totals *totals, wf_loss *loss, wf_scoring *s,
                                bool training, int64_t step) {
    wf_ledger_fetch_loss(totals, &s->executor->ledger);
    WF_TRY(call_back(sums, loss, s, training, step));
    uint64_t result = XXH3_64bits(sums, sizeof *sums) ^
                      XXH3_64bits(s->grids[WF_D_LOGPROBS], derivative_bytes(s)) ^
                      XXH3_64bits(loss->row_weights, (size_t)s->batch->rows * sizeof(double));
    WF_TRY(wf_executor_check_same(s->executor, &result, sizeof result, "result from the loss"));
    WF_TRY(
        wf_executor_agree(s->executor, wf_metrics_merge(totals->extras, loss->callback_metrics)));
    wf_routers_weigh(&loss->routers, s, loss->row_weights);
    if (!training)
        return WEFT_OK;
    wf_scoring_send(s);
    return run_stages(s, WF_STAGE_BACKWARD);
}

weft_status wf_loss_run(wf_totals *totals, wf_loss *loss, wf_executor *executor,
                        const wf_staged_batch *staged, const wf_share *share, wf_purpose purpose,
                        int64_t step) {
    bool training = purpose == WF_PURPOSE_TRAIN;
    WF_TRY(WF_RESERVE(loss->row_weights, loss->row_capacity, staged->batch.rows));
    memset(loss->row_weights, 0, (size_t)staged->batch.rows * sizeof(double));
    WF_TRY(wf_routers_prepare(&loss->routers, totals, executor->model, share));
    wf_scoring s;
    WF_TRY(wf_scoring_begin(&s, &loss->memory, executor, staged, share, purpose,
                            loss->definition.temperature));
    wf_terms_plan_pass(&s.pass, executor, totals, staged->given_rows);
    memset(s.grids[WF_D_LOGPROBS], 0, derivative_bytes(&s));
    wf_sums sums = {.targets = (double)share->outputs};
    WF_TRY(loss->definition.callback ? run_callback(&sums, totals, loss, &s, training, step)
                                     : run_cross_entropy(&sums, totals, loss, &s, training));
    WF_TRY(wf_routers_collect(totals, &loss->routers, &s, sums.weight));
    if (training && share->outputs > 0) {
        sums.flops = 3 * wf_program_forward_flops(s.program, &s.pass);
        WF_TRY(wf_group_sum(executor->all_ranks, &sums.flops, 1));
        totals->has_gradient = true;
        totals->has_terms = s.pass.leaves_terms;
    }
    wf_totals_add(totals, &sums);
    return WEFT_OK;
}
