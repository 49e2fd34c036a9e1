/* How a caller's batch or payload becomes a job, for training and measuring alike. */
#ifndef WF_ENGINE_INTAKE_H
#define WF_ENGINE_INTAKE_H

#include "engine/engine.h"

/* Enters the engine, and has its adapter turn the payload into a batch. */
weft_status wf_intake_adapt(weft_batch *out, weft_engine *engine, const void *payload);

/* Enters the engine, compiles on first use, waits for room, and copies the batch there. */
weft_status wf_intake_stage(wf_job **out, weft_engine *engine, const weft_batch *batch,
                            wf_purpose purpose);

/* Stages a batch for the loss, and queues `run`. */
weft_status wf_intake_queue(weft_engine *engine, const weft_batch *batch, wf_purpose purpose,
                            wf_job_fn run);

/* For `run`: adds the job's batch, of which this island may have no rows, to `totals`. */
weft_status wf_intake_run_loss(wf_totals *totals, const wf_job *job, wf_purpose purpose);

#endif
