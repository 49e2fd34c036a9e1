/* What a step keeps on the device, so that the host need not wait for it: the loss and the
 * gradient's squares, summed over the ranks, and the verdict that the optimizer's kernels follow.
 */
#ifndef WF_ENGINE_LEDGER_H
#define WF_ENGINE_LEDGER_H

#include "config/settings.h"
#include "engine/spikes.h"
#include "engine/totals.h"
#include "spmd/tensor_set.h"

/* The ranks that each have a term of a sum. */
typedef struct wf_summands {
    wf_group *ranks;
    wf_request *request;
} wf_summands;

/* Zeroed, it is closed. */
typedef struct wf_ledger {
    wf_device *device;
    wf_summands of_loss, of_squares;
    int64_t bytes;

    /* One allocation on the device. */
    wf_verdict *verdict;
    double *step_loss, *eval_loss, *squares;
    double *terms;  /* [ranks] */
    double *recent; /* [train.spike_window, WF_MEASURES] */
} wf_ledger;

/* Not collective. Close `out` whatever the result. */
weft_status wf_ledger_open(wf_ledger *out, wf_device *device, wf_group *token_ranks,
                           wf_group *all_ranks, int64_t spike_window);
void wf_ledger_close(wf_ledger *ledger);

/* Takes up from a checkpoint. */
void wf_ledger_resume(const wf_ledger *ledger, int64_t updates, const wf_spike_window *spikes);

/* Collective. Adds every rank's derivatives times its log-probabilities to the loss of `totals`,
 * which moves to `place` if it is on the host. */
weft_status wf_ledger_add_loss(wf_totals *totals, const wf_ledger *ledger, double *place,
                               const float *derivatives, const float *logprobs, int64_t count);

/* Brings the loss of `totals` to the host, waiting for the device if it is there. */
void wf_ledger_fetch_loss(wf_totals *totals, const wf_ledger *ledger);

/* Collective. Makes the verdict on a step. */
weft_status wf_ledger_judge(const wf_ledger *ledger, wf_totals *totals,
                            const wf_tensor_set *gradients, const weft_settings *settings);

#endif
