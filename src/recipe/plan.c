#include "recipe/plan.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "config/idle.h"
#include "config/paths.h"

#include <inttypes.h>

enum {
    SYNTHETIC_STEPS = 100,
    /* A model that starts at random learns little in fewer steps, and past this many passes over a
     * small corpus it mostly memorises. */
    STEPS_FROM_SCRATCH = 1000,
    MOST_DEFAULT_EPOCHS = 10,
    VALIDATIONS = 10
};

static int64_t default_steps(const weft_settings *settings, const wf_inputs *inputs,
                             int64_t steps_per_epoch) {
    if (wf_is_synthetic(settings->data.path))
        return SYNTHETIC_STEPS;
    if (inputs->model_info.folder)
        return steps_per_epoch;
    return steps_per_epoch *
           wf_min(wf_divide_up(STEPS_FROM_SCRATCH, steps_per_epoch), MOST_DEFAULT_EPOCHS);
}

static void warn_of_islands(const weft_settings *settings) {
    int64_t every = settings->diloco.every;
    if (every > settings->train.steps)
        wf_log_warning("diloco.every is longer than the run, so the islands take no outer step, "
                       "and the model is only their average");
    if (wf_has_validation(settings) && settings->eval.every % every != 0)
        wf_log_info("note: eval.every is not a multiple of diloco.every, so validating will send "
                    "the whole model between the islands, in fp32");
}

weft_status wf_plan_length(weft_settings *settings, const weft_settings *stored,
                           const wf_inputs *inputs, const weft_loader *train) {
    weft_loader_info data = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&data, train));
    data.steps_per_epoch *= settings->grpo.iterations;
    int64_t steps = settings->train.steps, epochs = settings->train.epochs;
    if (epochs != WF_AUTO)
        steps = wf_size_multiply(epochs, data.steps_per_epoch);
    else if (steps == WF_AUTO)
        steps = default_steps(settings, inputs, data.steps_per_epoch);

    const char *key = epochs == WF_AUTO ? "train.steps" : "train.epochs";
    if (steps > WF_LARGEST_COUNT)
        return wf_fail(WEFT_ERROR_SETTINGS, "%s makes more than %s steps; lower it", key,
                       wf_label_count(WF_LARGEST_COUNT).text);
    if (stored && steps < stored->train.steps)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s holds a run of %" PRId64 " steps, which %s would shorten to %" PRId64
                       "; a run can only grow, so raise it or choose another run.dir",
                       settings->run.dir, stored->train.steps, key, steps);
    if (settings->train.stop_at >= steps)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "train.stop_at=%" PRId64 " is not before the run's last step, %" PRId64
                       "; lower it or leave it out",
                       settings->train.stop_at, steps);
    settings->train.steps = steps;
    settings->train.epochs = WF_AUTO;
    /* Right after an outer step, validating needs no exchange between islands. Under grpo it waits
     * for the last step on a batch. */
    int64_t period = settings->mesh.diloco > 1 ? settings->diloco.every : settings->grpo.iterations;
    if (settings->eval.every == WF_AUTO)
        settings->eval.every =
            wf_has_validation(settings) ? wf_round_up(wf_divide_up(steps, VALIDATIONS), period) : 0;
    if (settings->mesh.diloco > 1)
        warn_of_islands(settings);
    WF_TRY(wf_idle_warn(settings));
    if (settings->optimizer.warmup_steps > steps)
        wf_log_warning("optimizer.warmup_steps is longer than the run, so the rate never reaches "
                       "optimizer.lr");
    if (settings->eval.every > 0 && !wf_has_validation(settings))
        wf_log_warning("eval.every has no effect without eval.path or eval.fraction");
    return WEFT_OK;
}

static weft_status announce_model(const wf_loop *loop) {
    weft_model_info model = WEFT_INIT(weft_model_info);
    weft_engine_info engine = WEFT_INIT(weft_engine_info);
    WF_TRY(weft_model_get_info(&model, weft_engine_model(loop->team.engine)));
    WF_TRY(weft_engine_get_info(&engine, loop->team.engine));
    wf_log_info("model:   %s, %s parameters, vocabulary %s, from %s", model.family,
                wf_label_count(model.parameters).text, wf_label_count(model.vocab_size).text,
                model.folder ? model.folder : "random weights");
    if (model.experts > 0)
        wf_log_info("experts: %" PRId64
                    " in a layer; a token uses %s parameters; moe.balance_coef=%g",
                    model.experts, wf_label_count(model.active_parameters).text,
                    weft_engine_settings(loop->team.engine)->moe.balance_coef);
    if (model.lora_rank > 0)
        wf_log_info("adapter: LoRA of rank %" PRId64 ", training %s parameters", model.lora_rank,
                    wf_label_count(model.trained_parameters).text);
    if (model.lora_rank > 0 && !model.folder)
        wf_log_warning("LoRA leaves the model's random weights frozen, so it can learn little; "
                       "model.path names a trained model to adapt");
    int ranks = weft_world_size(loop->team.world);
    wf_log_info("device:  %s, %s of memory%s", engine.device,
                wf_label_bytes(engine.memory_bytes).text, ranks > 1 ? " on rank 0" : "");
    const wf_mesh_settings *mesh = &loop->settings->mesh;
    if (ranks > 1)
        wf_log_info("mesh:    %d rank%s: data=%" PRId64 " fsdp=%" PRId64 " sequence=%" PRId64
                    " tensor=%" PRId64 " expert=%" PRId64,
                    ranks / (int)mesh->diloco, ranks == mesh->diloco ? "" : "s", mesh->data,
                    mesh->fsdp, mesh->sequence, mesh->tensor, mesh->expert);
    const wf_diloco_settings *diloco = &loop->settings->diloco;
    if (mesh->diloco > 1)
        wf_log_info("islands: %" PRId64 " such meshes, with an outer step in %s every %" PRId64
                    " step%s",
                    mesh->diloco, wf_diloco_precision_names[diloco->precision], diloco->every,
                    diloco->every == 1 ? "" : "s");
    return WEFT_OK;
}

static void announce_data(const char *label, const weft_loader_info *data) {
    wf_log_info("%-8s %s tokens in %s document%s; %s rows of %" PRId64 ", fill rate %.1f%%", label,
                wf_label_count(data->tokens).text, wf_label_count(data->documents).text,
                data->documents == 1 ? "" : "s", wf_label_count(data->rows).text, data->row_length,
                100 * data->fill_rate);
}

static void announce_rollouts(const weft_settings *settings) {
    const wf_grpo_settings *grpo = &settings->grpo;
    wf_log_info("grpo:    %" PRId64 " completions of each prompt, of up to %" PRId64
                " tokens, sampled by %s%s",
                grpo->group_size, wf_grpo_max_tokens(settings, settings->data.seq_len),
                grpo->workers ? grpo->workers : "the trainer",
                grpo->beta > 0 ? "; a second copy of the weights gives the KL" : "");
}

weft_status wf_plan_announce(const wf_loop *loop) {
    const weft_settings *settings = loop->settings;
    weft_loader_info data = WEFT_INIT(weft_loader_info), held_out = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&data, loop->train));
    data.steps_per_epoch *= settings->grpo.iterations;
    WF_TRY(wf_idle_warn_resolved(settings));
    WF_TRY(announce_model(loop));
    announce_data("data:", &data);
    if (loop->eval) {
        WF_TRY(weft_loader_get_info(&held_out, loop->eval));
        announce_data("eval:", &held_out);
    }
    if (loop->grpo)
        announce_rollouts(settings);
    double epochs = (double)settings->train.steps / (double)data.steps_per_epoch;
    int64_t steps = settings->train.steps, rows = settings->train.batch_size;
    wf_log_info("plan:    %" PRId64 " step%s of %" PRId64
                " %s%s (%.4g epoch%s), learning rate %.3g",
                steps, steps == 1 ? "" : "s", rows, loop->grpo ? "prompt" : "row",
                rows == 1 ? "" : "s", epochs, epochs == 1 ? "" : "s", settings->optimizer.lr);
    if (loop->step > 0)
        wf_log_info("folder:  %s, resuming after step %" PRId64, settings->run.dir, loop->step);
    else
        wf_log_info("folder:  %s", settings->run.dir);
    if (epochs > 1 && !loop->eval && !wf_is_synthetic(settings->data.path))
        wf_log_info("note: the data is seen more than once with no validation, so overfitting "
                    "will not show; set eval.fraction or eval.path to watch for it");

    weft_train_plan plan = WEFT_INIT(weft_train_plan);
    plan.settings = settings;
    plan.first_step = loop->step + 1;
    plan.steps = settings->train.steps;
    plan.steps_per_epoch = data.steps_per_epoch;
    return loop->options->on_start ? loop->options->on_start(&plan, loop->options->user) : WEFT_OK;
}
