/* Optimizers. Each is one wf_optimizer, in a file of its own, and is named in config/catalog.h. */
#ifndef WF_OPTIM_OPTIMIZER_H
#define WF_OPTIM_OPTIMIZER_H

#include "config/settings.h"
#include "spmd/tensor.h"

enum {
    WF_MAX_SLOTS = 2
};

/* One parameter's update. */
typedef struct wf_update {
    const wf_optimizer_settings *settings;
    const wf_tensor *weight, *gradient;
    const wf_tensor *slots[WF_MAX_SLOTS];
    int64_t updates;           /* this one included, skipped steps not */
    double gradient_scale;     /* the loss's denominator and the clip */
    const wf_verdict *verdict; /* on the device, or NULL. For `apply` it stands for those two. */
    double learning_rate;
    double weight_decay; /* already 0 for a parameter that does not decay */
} wf_update;

/* What a run is, as far as its learning rate goes. */
typedef enum wf_regime {
    WF_REGIME_SCRATCH,
    WF_REGIME_FINE_TUNE,
    WF_REGIME_ADAPTER,
    WF_REGIME_PREFERENCES
} wf_regime;

typedef struct wf_optimizer {
    /* State shaped like the parameter, starting at zero. Checkpoints store it by these names. */
    size_t slot_count;
    const char *slot_names[WF_MAX_SLOTS];

    double (*default_rate)(int64_t width, wf_regime regime);
    void (*apply)(const wf_update *update);

    /* Or NULL. It takes the layers' matrices, and the fields above serve the other parameters. */
    const struct wf_block_method *matrices;
} wf_optimizer;

/* It also takes the step along a direction that a matrix optimizer has found. */
extern const wf_optimizer wf_sgd;

double wf_adamw_default_rate(int64_t width, wf_regime regime);
void wf_adamw_apply(const wf_update *update);

#define WF_ADAMW_FIELDS                                                                            \
    .slot_count = 2, .slot_names = {"first_moment", "second_moment"},                              \
    .default_rate = wf_adamw_default_rate, .apply = wf_adamw_apply

const wf_optimizer *wf_optimizer_for(const wf_optimizer_settings *settings);

/* Gives the settings of blocks their defaults, or refuses them if the optimizer has no use for
 * them. */
weft_status wf_optimizer_resolve(wf_optimizer_settings *settings);

#endif
