#include "optim/optimizer.h"

#include "base/memory.h"
#include "config/catalog.h"
#include "optim/block_method.h"

#define DECLARE(name) extern const wf_optimizer wf_##name;
#define ADDRESS(name) &wf_##name,

WF_OPTIMIZERS(DECLARE, , )

const wf_optimizer *wf_optimizer_for(const wf_optimizer_settings *settings) {
    static const wf_optimizer *const optimizers[] = {WF_OPTIMIZERS(ADDRESS, , )};
    return optimizers[settings->name];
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
                           fields[i].name, wf_optimizer_names[settings->name]);
        if (has_factors && *fields[i].value == WF_AUTO)
            *fields[i].value = fields[i].usual;
    }
    return WEFT_OK;
}
