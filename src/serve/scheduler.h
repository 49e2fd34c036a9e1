/* Continuous batching. Sequences are served in the order of their arrival: each pass takes the
 * tokens that are not cached yet from as many as fit, and samples for those that have caught up.
 *
 * When pages run out, the latest sequence gives its own back, and later computes them again. No
 * kernel's result depends on the batch or the cache, so none of this can change a sample.
 *
 * Opening and stepping are jobs for the engine's thread, and on a mesh collective. */
#ifndef WF_SERVE_SCHEDULER_H
#define WF_SERVE_SCHEDULER_H

#include "serve/completion.h"

enum {
    WF_MOST_TOKENS_PER_PASS = 1024,
    WF_MOST_SEQUENCES_PER_PASS = 128
};

typedef struct wf_scheduler wf_scheduler;

typedef struct wf_scheduler_limits {
    int64_t tokens, sequences; /* of a pass */
    int64_t positions;         /* of a sequence */
    int64_t pages;             /* of the cache: at least those of one such sequence */
} wf_scheduler_limits;

weft_status wf_scheduler_open(wf_scheduler **out, wf_executor *executor,
                              wf_scheduler_limits limits);
void wf_scheduler_close(wf_scheduler *scheduler);

/* Borrows the completion until it has nothing unfinished. */
weft_status wf_scheduler_add(wf_scheduler *scheduler, weft_completion *completion);

/* Ends whatever it has unfinished, and frees those pages. */
void wf_scheduler_cancel(wf_scheduler *scheduler, weft_completion *completion);

/* One pass. After a failure, all the completions are fit only to be cancelled. */
weft_status wf_scheduler_step(wf_scheduler *scheduler);

typedef struct wf_scheduler_load {
    int64_t sequences;                       /* unfinished; with none, nothing is cached */
    int64_t pages;                           /* in use */
    int64_t computed_tokens, sampled_tokens; /* so far */
} wf_scheduler_load;

wf_scheduler_load wf_scheduler_inspect(const wf_scheduler *scheduler);

#endif
