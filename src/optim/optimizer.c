#include "optim/optimizer.h"

const wf_optimizer *wf_optimizer_for(const wf_optimizer_settings *settings) {
    static const wf_optimizer *const optimizers[] = {
        [WF_OPTIMIZER_ADAMW] = &wf_adamw, [WF_OPTIMIZER_SGD] = &wf_sgd};
    return optimizers[settings->name];
}
