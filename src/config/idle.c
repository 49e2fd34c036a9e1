#include "config/idle.h"

#include "base/log.h"
#include "base/memory.h"
#include "config/paths.h"
#include "config/table.h"

#include <string.h>

typedef struct rule {
    const char *prefix; /* of the keys that it is about */
    bool is_idle;
    const char *why; /* follows "has no effect" */
} rule;

/* Only a setting that is not at its default counts, so a run's config.yaml always passes. */
static weft_status apply(const rule *rules, size_t count, const weft_settings *settings,
                         bool refuses) {
    for (const rule *r = rules; r < rules + count; r++) {
        for (size_t i = 0; r->is_idle && i < wf_setting_table_size; i++) {
            const wf_setting *setting = &wf_setting_table[i];
            bool is_changed = false;
            if (wf_text_starts_with(setting->key, r->prefix))
                WF_TRY(wf_setting_is_changed(&is_changed, setting, settings));
            if (is_changed && refuses)
                return wf_fail(WEFT_ERROR_SETTINGS,
                               "%s has no effect %s; remove it, or set it to null", setting->key,
                               r->why);
            if (is_changed)
                wf_log_warning("%s has no effect %s", setting->key, r->why);
        }
    }
    return WEFT_OK;
}

weft_status wf_idle_check(const weft_settings *s) {
    const char *const unstaged = "without sync.dir, the folder to stage weights in";
    const rule rules[] = {
        {"sync.every", !s->sync.dir, unstaged},
        {"sync.dtype", !s->sync.dir, unstaged},
        {"sync.keep", !s->sync.dir, unstaged},
        {"sync.listen", !s->sync.dir, unstaged},
        {"sync.sglang", !s->sync.dir, unstaged},
        {"sync.vllm", !s->sync.dir, unstaged},
        {"sync.reload_timeout", !s->sync.sglang && !s->sync.vllm,
         "without sync.sglang or sync.vllm"},
        {"diloco.", s->mesh.diloco == 1, "without islands, whose number is mesh.diloco"},
    };
    return apply(rules, WF_COUNT(rules), s, true);
}

weft_status wf_idle_check_run(const weft_settings *s) {
    bool is_grpo = s->train.objective == WF_OBJECTIVE_GRPO;
    const char *const other_objective = "without train.objective=grpo";
    const char *const in_process = "without grpo.workers";
    const char *const of_prompts = "under train.objective=grpo, which reads only prompts";
    const rule rules[] = {
        {"grpo.", !is_grpo, other_objective},
        {"reward.", !is_grpo, other_objective},
        {"grpo.clip_", s->grpo.iterations == 1,
         "with grpo.iterations=1: the clips bound how far a batch's later steps move from its "
         "first, so they need 2 or more"},
        {"grpo.max_staleness", !s->grpo.workers, in_process},
        {"grpo.request_timeout", !s->grpo.workers, in_process},
        {"grpo.worker_patience", !s->grpo.workers, in_process},
        {"reward.timeout", !s->reward.command, "without reward.command"},
        {"sync.every", s->grpo.workers, "with grpo.workers, which get new weights for every batch"},
        {"data.columns.text", is_grpo, of_prompts},
        {"data.columns.chosen", is_grpo, of_prompts},
        {"data.columns.rejected", is_grpo, of_prompts},
    };
    return apply(rules, WF_COUNT(rules), s, true);
}

weft_status wf_idle_warn(const weft_settings *s) {
    bool is_sgd = strcmp(wf_optimizer_names[s->optimizer.name], "sgd") == 0;
    const char *const plain_sgd = "under optimizer.name=sgd, which keeps no moments";
    bool reads_no_file =
        wf_is_synthetic(s->data.path) && (!s->eval.path || wf_is_synthetic(s->eval.path));
    const char *const synthetic = "on synthetic data, whose rows are each one full document";
    const rule rules[] = {
        {"data.packing", reads_no_file && s->data.packing != WF_PACKING_NONE, synthetic},
        {"data.overlong", reads_no_file, synthetic},
        {"data.bad_records", reads_no_file, synthetic},
        {"data.columns.", reads_no_file, synthetic},
        {"dpo.", s->train.objective != WF_OBJECTIVE_DPO, "without train.objective=dpo"},
        /* A resume cannot change it, and may do without the workers. */
        {"grpo.importance_cap", !s->grpo.workers, "without grpo.workers"},
        {"optimizer.beta", is_sgd, plain_sgd},
        {"optimizer.eps", is_sgd, plain_sgd},
        {"optimizer.final_lr_ratio", s->optimizer.schedule == WF_SCHEDULE_CONSTANT,
         "under optimizer.schedule=constant"},
        {"train.spike_window", s->train.spike_factor == 0, "without train.spike_factor"},
    };
    return apply(rules, WF_COUNT(rules), s, false);
}

weft_status wf_idle_warn_resolved(const weft_settings *s) {
    const rule rules[] = {
        {"mesh.keep_gathered", s->mesh.fsdp == 1 && s->model.precision != WF_PRECISION_BF16,
         "without mesh.fsdp or model.precision=bf16, since the parameters are read in place"},
    };
    return apply(rules, WF_COUNT(rules), s, false);
}
