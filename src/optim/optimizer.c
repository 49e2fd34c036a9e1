#include "optim/optimizer.h"

#include "base/memory.h"
#include "optim/block_method.h"

#include <string.h>

extern const wf_optimizer wf_adamw, wf_muon, wf_shampoo, wf_soap;

static const wf_optimizer *const optimizers[] = {&wf_adamw, &wf_sgd, &wf_muon, &wf_shampoo,
                                                 &wf_soap};

/* The settings accept only these names. */
const wf_optimizer *wf_optimizer_for(const wf_optimizer_settings *settings) {
    size_t i = 0;
    while (i + 1 < WF_COUNT(optimizers) &&
           strcmp(optimizers[i]->name, wf_optimizer_names[settings->name]) != 0)
        i++;
    return optimizers[i];
}

weft_status wf_optimizer_resolve(wf_optimizer_settings *settings) {
    const wf_optimizer *optimizer = wf_optimizer_for(settings);
    bool has_factors = optimizer->matrices && optimizer->matrices->factors;
    const struct {
        const char *name;
        int64_t *value, usual;
    } fields[] = {{"block_size", &settings->block_size, 1024},
                  {"precondition_start", &settings->precondition_start, 10},
                  {"precondition_every", &settings->precondition_every, 10}};
    for (size_t i = 0; i < WF_COUNT(fields); i++) {
        if (!has_factors && *fields[i].value != WF_AUTO)
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "optimizer.%s does nothing under optimizer.name=%s; set it to null, or "
                           "choose shampoo or soap",
                           fields[i].name, optimizer->name);
        if (has_factors && *fields[i].value == WF_AUTO)
            *fields[i].value = fields[i].usual;
    }
    return WEFT_OK;
}
