#include "model/family.h"

#include "base/memory.h"

#include <string.h>

static const wf_family families[] = {
    {.model_type = "llama",
     .architecture = "LlamaForCausalLM",
     .embedding_name = "model.embed_tokens.weight",
     .head_name = "lm_head.weight",
     .build = wf_build_decoder},
};

weft_status wf_family_find(const wf_family **out, const char *model_type) {
    for (size_t i = 0; i < WF_COUNT(families); i++) {
        *out = &families[i];
        if (strcmp(families[i].model_type, model_type) == 0)
            return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "\"model_type\" is %s, which is not supported; Weft trains llama models",
                   model_type);
}
