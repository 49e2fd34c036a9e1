/* Replies in OpenAI's shapes: whole, or as server-sent events. */
#ifndef WF_SERVE_REPLY_H
#define WF_SERVE_REPLY_H

#include "serve/request.h"

/* Sets weight_version, weight_step and weight_digest; to null if `label` is NULL. */
weft_status wf_reply_name_weights(json_t *object, const wf_weights_label *label);

/* For a request that is done. */
weft_status wf_reply_whole(wf_request *request);

/* An event for each choice that has something new. The caller holds the request's lock. */
weft_status wf_reply_add_events(wf_buffer *out, wf_request *request);

/* The request's failure; or its usage, if that was asked for, and the mark of the end. */
weft_status wf_reply_end_events(wf_buffer *out, wf_request *request);

#endif
