/* A case's steps, and whether they make sense in that order. */
#include "suite/check/read.h"

#include "base/memory.h"

#include <inttypes.h>
#include <string.h>

const char *const wf_action_names[] = {"train", "resume", "eval"};

/* A step is `train`, or `train:` over its keys. */
static weft_status read_action(wf_case_step *step, wf_source_field *body, const wf_source *in,
                               wf_source_field item) {
    *body = (wf_source_field){wf_yaml_scalar(item.node), .line = item.line};
    size_t pairs = 0;
    if (item.node->type == YAML_MAPPING_NODE)
        WF_TRY(wf_source_count_pairs(&pairs, in, item));
    if (pairs == 1)
        WF_TRY(wf_source_pair(body, in, item, 0));
    step->line = item.line;
    for (size_t i = 0; body->key && i < WF_COUNT(wf_action_names); i++)
        if (strcmp(body->key, wf_action_names[i]) == 0) {
            step->action = (wf_action)i;
            return WEFT_OK;
        }
    return wf_fail_at(in->path, item.line,
                      "a step is train, resume or eval, with any keys of its own inside it, as in "
                      "`- train: {stop_at: 10}`");
}

static weft_status read_body(wf_case_step *step, const wf_source *in, wf_source_field body) {
    bool is_eval = step->action == WF_ACTION_EVAL;
    wf_source_field fields[] = {WF_SETUP_FIELDS, {is_eval ? "name" : "stop_at"}};
    const wf_source_field *own = &fields[WF_SETUP_FIELD_COUNT];
    WF_TRY(wf_source_fields(fields, WF_COUNT(fields), in, body));
    WF_TRY(
        wf_setup_read(&step->setup, in, fields, is_eval ? WEFT_COMMAND_EVAL : WEFT_COMMAND_TRAIN));
    if (!is_eval)
        return wf_source_count(&step->setup.settings->train.stop_at, in, *own, "an integer from 1");
    const char *name = "eval";
    WF_TRY(wf_source_name(&name, in, *own));
    return wf_text_copy(&step->name, name);
}

/* ---- A step among the others; the caller says where ---- */

static weft_status check_unchanged(const wf_setting *setting, const wf_case_step *step,
                                   const wf_case_step *before) {
    char *now = NULL, *then = NULL;
    weft_status status;
    WF_CHECK(wf_setting_format(&now, setting, step->setup.settings));
    WF_CHECK(wf_setting_format(&then, setting, before->setup.settings));
    if (now && then ? strcmp(now, then) != 0 : now != then)
        status = wf_fail(WEFT_ERROR_SETTINGS,
                         "%s differs from that of the step on line %zu, and a resume may not "
                         "change it; set it for the whole case",
                         setting->key, before->line);
done:
    wf_free(now);
    wf_free(then);
    return status;
}

static weft_status check_training(const wf_case_step *step, const wf_case_step *before) {
    const weft_settings *settings = step->setup.settings;
    int64_t stop = settings->train.stop_at, length = settings->train.steps;
    if (length != WF_AUTO && stop >= length)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "stop_at is %" PRId64 ", which is not before the last step, %" PRId64, stop,
                       length);
    if (step->action == WF_ACTION_TRAIN)
        return before ? wf_fail(WEFT_ERROR_SETTINGS, "a case trains once; go on with `resume`, or "
                                                     "begin another case")
                      : WEFT_OK;
    if (!before)
        return wf_fail(WEFT_ERROR_SETTINGS, "there is no run to resume; put `train` first");
    const weft_settings *earlier = before->setup.settings;
    if (stop > 0 && stop <= earlier->train.stop_at)
        return wf_fail(WEFT_ERROR_SETTINGS, "stop_at must be later than the stop before it");
    if (earlier->train.stop_at == 0 && length == earlier->train.steps &&
        settings->train.epochs == earlier->train.epochs)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "the run has finished by then; give the step on line %zu a stop_at, or this "
                       "one more train.steps",
                       before->line);
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (wf_setting_table[i].resume == WEFT_RESUME_FIXED)
            WF_TRY(check_unchanged(&wf_setting_table[i], step, before));
    return WEFT_OK;
}

static weft_status check_eval(wf_case_step *step, const wf_case *owner,
                              const wf_case_step *training) {
    for (const wf_case_step *other = owner->steps; other < step; other++)
        if (other->name && strcmp(other->name, step->name) == 0)
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "the eval on line %zu is called %s too; give one another `name`",
                           other->line, step->name);
    bool has_own_model = false, has_model = false;
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        if (!setting->decides || !wf_text_starts_with(setting->key, "model.") ||
            !wf_setting_has_value(setting, step->setup.settings))
            continue;
        has_model = true;
        has_own_model = step->setup.lines[i] && step->setup.lines[i] != owner->setup.lines[i];
    }
    step->reads_run = training && !has_own_model;
    if (step->reads_run && training->setup.settings->train.stop_at > 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a run that has stopped has no model to evaluate; put `resume` first");
    if (!training && !has_model)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "there is no model to evaluate; put `train` first, or set model.path");
    return WEFT_OK;
}

static weft_status check_step(wf_case_step *step, const wf_case *owner) {
    const wf_case_step *training = NULL;
    for (const wf_case_step *other = owner->steps; other < step; other++)
        training = other->action == WF_ACTION_EVAL ? training : other;
    WF_TRY(wf_setup_complete(&step->setup, step->action != WF_ACTION_EVAL));
    if (!step->setup.settings->data.path)
        return wf_fail(WEFT_ERROR_SETTINGS, "data.path is not set; give it under `settings`");
    return step->action == WF_ACTION_EVAL ? check_eval(step, owner, training)
                                          : check_training(step, training);
}

weft_status wf_read_steps(wf_case *owner, const wf_source *in, wf_source_field list,
                          const char *const *overrides) {
    size_t listed;
    WF_TRY(wf_source_count_items(&listed, in, list));
    size_t count = listed > 0 ? listed : 1;
    WF_TRY(WF_NEW(owner->steps, count));
    owner->step_count = count;
    for (size_t i = 0; i < count; i++) {
        wf_case_step *step = &owner->steps[i];
        *step = (wf_case_step){WF_ACTION_TRAIN, owner->line};
        WF_TRY(wf_setup_copy(&step->setup, &owner->setup));
        if (listed > 0) {
            wf_source_field body;
            WF_TRY(read_action(step, &body, in, wf_source_item(in, list, i, "a step")));
            WF_TRY(read_body(step, in, body));
        }
        WF_TRY(wf_setup_override(&step->setup, overrides));
        weft_status status = check_step(step, owner);
        if (status != WEFT_OK)
            return wf_fail_within(status, "%s:%zu: case %s", in->path, step->line, owner->name);
    }
    return WEFT_OK;
}
