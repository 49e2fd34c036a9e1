/* Handing an export's tensors out to ranks that each store their own. All the ranks receive, merge
 * and convert at once, and none sees a tensor that is another's. */
#ifndef WF_MODEL_HANDOUT_H
#define WF_MODEL_HANDOUT_H

#include "model/exporter.h"

typedef struct wf_recipient {
    int rank;    /* of the model's mesh; any other number leaves the tensor out */
    void *place; /* on that rank, where the stored bytes go */
} wf_recipient;

/* Collective. `recipients` has one for each of the exporter's items. `dtype` is fp32 or bf16. */
weft_status wf_hand_out(const wf_exporter *exporter, const wf_recipient *recipients,
                        wf_dtype dtype);

#endif
