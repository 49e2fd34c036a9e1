/* A case's checks. */
#include "suite/check/read.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

typedef union check_fields {
    struct {
        wf_source_field metric, same_as, no_slower_than, at_least, at_most, absolute, relative,
            percentile, from_step, to_step, at_step;
    };
    wf_source_field all[11];
} check_fields;

static weft_status read_bounds(wf_check *check, const wf_source *in, const check_fields *given) {
    const wf_source_field *tolerance = given->absolute.node ? &given->absolute : &given->relative;
    if (tolerance->node)
        return wf_fail_at(in->path, tolerance->line,
                          "%s goes with same_as or no_slower_than, not with a bound",
                          tolerance->key);
    wf_range any = {-INFINITY, INFINITY};
    WF_TRY(wf_source_number(&check->at_least, in, given->at_least, "a number", any));
    WF_TRY(wf_source_number(&check->at_most, in, given->at_most, "a number", any));
    if (check->at_least > check->at_most)
        return wf_fail_at(in->path, given->at_least.line, "at_least is more than at_most");
    return WEFT_OK;
}

static weft_status read_reference(wf_check *check, const wf_suite *suite, const wf_source *in,
                                  const check_fields *given) {
    wf_source_field reference = given->same_as.node ? given->same_as : given->no_slower_than;
    const char *name = "";
    WF_TRY(wf_source_name(&name, in, reference));
    check->kind = given->same_as.node ? WF_CHECK_SAME : WF_CHECK_NO_SLOWER;
    check->uses_baseline = strcmp(name, WF_BASELINE) == 0;
    if (!check->uses_baseline)
        WF_TRY(wf_read_earlier_case(&check->other, suite, in, reference));
    WF_TRY(wf_source_number(&check->absolute, in, given->absolute, "a number from 0",
                            (wf_range){0, INFINITY}));
    return wf_source_number(&check->relative, in, given->relative,
                            "a share from 0 to below 1, as in 0.05 for 5%",
                            (wf_range){0, 1, .most_excluded = true});
}

static weft_status read_step(int64_t *out, const wf_source *in, wf_source_field field) {
    const char *text = field.node ? wf_yaml_scalar(field.node) : NULL;
    if (!text || strcmp(text, "last") != 0)
        return wf_source_count(out, in, field, "an integer from 1, or last");
    *out = WF_LAST_STEP;
    return WEFT_OK;
}

static weft_status read_range(wf_check *check, const wf_source *in, const check_fields *given) {
    const wf_source_field *at = &given->at_step;
    if (at->node && (given->from_step.node || given->to_step.node || given->percentile.node))
        return wf_fail_at(in->path, at->line,
                          "at_step cannot go with from_step, to_step or percentile");
    WF_TRY(read_step(&check->from_step, in, at->node ? *at : given->from_step));
    WF_TRY(read_step(&check->to_step, in, at->node ? *at : given->to_step));
    if (check->from_step > check->to_step)
        return wf_fail_at(in->path, given->from_step.line, "from_step is after to_step");
    return wf_source_number(&check->percentile, in, given->percentile, "a number from 1 to 100",
                            (wf_range){1, 100});
}

static weft_status add_check(wf_case *owner, wf_check check, const wf_source *in,
                             wf_source_field metric) {
    const char *name = "";
    WF_TRY(wf_source_name(&name, in, metric));
    check.more_is_faster = wf_text_ends_with(name, "_per_second");
    if (check.kind == WF_CHECK_NO_SLOWER && !check.more_is_faster &&
        !wf_text_ends_with(name, "_seconds"))
        return wf_fail_at(in->path, metric.line,
                          "no_slower_than takes a speed or a time, such as tokens_per_second or "
                          "step_seconds, and %s is neither",
                          name);
    WF_TRY(WF_RESERVE(owner->checks, owner->check_capacity, owner->check_count + 1));
    WF_TRY(wf_text_copy(&check.metric, name));
    owner->checks[owner->check_count++] = check;
    return WEFT_OK;
}

static weft_status read_check(wf_suite *suite, const wf_source *in, wf_source_field item) {
    check_fields given = {.all = {{"metric"},
                                  {"same_as"},
                                  {"no_slower_than"},
                                  {"at_least"},
                                  {"at_most"},
                                  {"absolute"},
                                  {"relative"},
                                  {"percentile"},
                                  {"from_step"},
                                  {"to_step"},
                                  {"at_step"}}};
    WF_TRY(wf_source_fields(given.all, WF_COUNT(given.all), in, item));
    bool has_bounds = given.at_least.node || given.at_most.node;
    int kinds = has_bounds + (given.same_as.node != NULL) + (given.no_slower_than.node != NULL);
    if (!given.metric.node || kinds != 1)
        return wf_fail_at(in->path, item.line,
                          "a check has a metric, and one of same_as, no_slower_than, or bounds "
                          "(at_least, at_most), as in {metric: loss, same_as: baseline}");
    wf_check check = {.kind = WF_CHECK_BOUNDS,
                      .at_least = -INFINITY,
                      .at_most = INFINITY,
                      .to_step = WF_LAST_STEP};
    WF_TRY(has_bounds ? read_bounds(&check, in, &given)
                      : read_reference(&check, suite, in, &given));
    WF_TRY(read_range(&check, in, &given));

    wf_case *owner = &suite->cases[suite->case_count - 1];
    if (given.metric.node->type != YAML_SEQUENCE_NODE)
        return add_check(owner, check, in, given.metric);
    size_t count;
    WF_TRY(wf_source_count_items(&count, in, given.metric));
    for (size_t i = 0; i < count; i++)
        WF_TRY(add_check(owner, check, in, wf_source_item(in, given.metric, i, "metric")));
    return WEFT_OK;
}

weft_status wf_read_checks(wf_suite *suite, const wf_source *in, wf_source_field list) {
    size_t count;
    WF_TRY(wf_source_count_items(&count, in, list));
    for (size_t i = 0; i < count; i++)
        WF_TRY(read_check(suite, in, wf_source_item(in, list, i, "a check")));
    return WEFT_OK;
}
