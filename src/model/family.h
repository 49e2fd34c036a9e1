/* A family of models: how transformers names it, and its graph. */
#ifndef WF_MODEL_FAMILY_H
#define WF_MODEL_FAMILY_H

#include "graph/graph.h"
#include "model/config.h"

struct wf_family {
    const char *model_type;
    const char *architecture;
    const char *embedding_name, *head_name; /* the two names of a tied parameter */
    void (*build)(wf_graph *graph, const wf_model_config *config);
};

weft_status wf_family_find(const wf_family **out, const char *model_type);

/* The pre-norm decoder of Llama and its descendants. */
void wf_build_decoder(wf_graph *graph, const wf_model_config *config);

#endif
