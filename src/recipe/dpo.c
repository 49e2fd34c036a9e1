#include "recipe/dpo.h"

#include "base/error.h"
#include "recipe/references.h"

#include <math.h>

/* The chosen answer is [edges[0], edges[1]), and the rejected one follows it. */
static weft_status add_pair(weft_loss_output *out, const weft_loss_input *input,
                            const int64_t edges[3], double beta) {
    const float *references = weft_batch_array(input->batch, WF_REFERENCE_ARRAY);
    double rewards[2];
    for (int side = 0; side < 2; side++) {
        double score = wf_document_score(input->logprobs, edges[side], edges[side + 1]);
        rewards[side] = beta * (score - references[edges[side]]);
    }
    double margin = rewards[0] - rewards[1], slope = -beta / (1 + exp(margin));
    out->sum += fmax(-margin, 0) + log1p(exp(-fabs(margin)));
    out->weight++;
    out->row_weights[edges[0] / input->batch->row_length]++;
    for (int64_t cell = edges[0]; cell < edges[2]; cell++)
        if (input->batch->targets[cell] != WEFT_NO_TARGET)
            out->d_logprobs[cell] = (float)(cell < edges[1] ? slope : -slope);
    WF_TRY(weft_metrics_add_sum(out->metrics, "chosen_reward", rewards[0], 1));
    WF_TRY(weft_metrics_add_sum(out->metrics, "rejected_reward", rewards[1], 1));
    return weft_metrics_add_sum(out->metrics, "reward_accuracy", margin > 0, 1);
}

static weft_status compute(weft_loss_output *out, const weft_loss_input *input, void *beta) {
    const weft_batch *batch = input->batch;
    for (int64_t first = 0, end; first < batch->rows * batch->row_length; first = end) {
        int64_t middle = end = weft_batch_document_end(batch, first);
        if (batch->segment_ids[first] == 0)
            continue;
        if (middle % batch->row_length == 0 || batch->segment_ids[middle] == 0)
            return weft_set_error("train.objective=dpo needs pairs of a chosen and a rejected "
                                  "answer, and the data has a document with no partner");
        end = weft_batch_document_end(batch, middle);
        WF_TRY(add_pair(out, input, (int64_t[]){first, middle, end}, *(const double *)beta));
    }
    return WEFT_OK;
}

weft_loss wf_dpo_loss(const double *beta) {
    return (weft_loss){.struct_size = sizeof(weft_loss),
                       .kind = WEFT_LOSS_CALLBACK,
                       .callback = compute,
                       .user = (void *)beta};
}
