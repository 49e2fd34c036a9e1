/* What a trainer says to `weft serve`, and how it reads the replies; see docs/serving.md. */
#ifndef WF_RECIPE_GRPO_PROTOCOL_H
#define WF_RECIPE_GRPO_PROTOCOL_H

#include "io/http_client.h"
#include "recipe/grpo/rollouts.h"

#include <weft/sync.h>

/* The weights that a worker says it has. */
typedef struct wf_claim {
    int64_t version;
    char digest[WEFT_DIGEST_SIZE];
} wf_claim;

/* In both, `limits` has the time-out and the way to stop. */
weft_status wf_ask_health(wf_claim *out, wf_http_client *client, wf_http_call limits);

/* Fills in group `g`, and refuses a reply that `sampling` could not have given. After a failure the
 * group's completions mean nothing. */
weft_status wf_ask_for_group(wf_claim *out, wf_rollouts *rollouts, int64_t g,
                             const wf_sampling *sampling, int64_t least_version,
                             wf_http_client *client, wf_http_call limits);

#endif
