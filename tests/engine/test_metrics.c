#include "support/test.h"

#include "base/memory.h"
#include "engine/metrics.h"

#include <math.h>
#include <string.h>

static weft_metrics *new_set(void) {
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    return metrics;
}

static double value_of(const weft_metrics *metrics, const char *name) {
    double value = 0;
    assert_ok(weft_metrics_value(&value, metrics, name));
    return value;
}

static weft_metric metric_at(const weft_metrics *metrics, size_t index) {
    weft_metric metric = WEFT_INIT(weft_metric);
    assert_ok(weft_metrics_at(&metric, metrics, index));
    return metric;
}

static void a_mean_is_weighted_by_its_denominators(void **state) {
    (void)state;
    weft_metrics *metrics = new_set();
    assert_ok(weft_metrics_add_sum(metrics, "loss", 5, 0));
    assert_near(value_of(metrics, "loss"), 0, 0);
    assert_ok(weft_metrics_add_sum(metrics, "loss", 5, 1));
    assert_ok(weft_metrics_add_sum(metrics, "loss", 190, 99));
    assert_near(value_of(metrics, "loss"), 2, 0);
    assert_near(metric_at(metrics, 0).denominator, 100, 0);
    weft_metrics_free(metrics);
}

static void each_reduction_is_the_same_added_or_merged(void **state) {
    (void)state;
    const double values[] = {3, -1, 8, 2}, expected[] = {3, 12, -1, 8, 2};
    for (weft_reduction reduction = 0; reduction <= WEFT_REDUCE_LAST; reduction++) {
        for (size_t split = 0; split <= 4; split++) {
            weft_metrics *first = new_set(), *second = new_set();
            for (size_t i = 0; i < 4; i++)
                assert_ok(
                    weft_metrics_add_scalar(i < split ? first : second, "x", values[i], reduction));
            assert_ok(wf_metrics_merge(first, second));
            assert_near(value_of(first, "x"), expected[reduction], 0);
            assert_near(metric_at(first, 0).denominator, 4, 0);
            weft_metrics_free(first);
            weft_metrics_free(second);
        }
    }
}

static void nan_survives_min_and_max_wherever_it_comes(void **state) {
    (void)state;
    for (int place = 0; place < 3; place++) {
        weft_metrics *metrics = new_set();
        for (int i = 0; i < 3; i++) {
            double value = i == place ? (double)NAN : i;
            assert_ok(weft_metrics_add_scalar(metrics, "min", value, WEFT_REDUCE_MIN));
            assert_ok(weft_metrics_add_scalar(metrics, "max", value, WEFT_REDUCE_MAX));
        }
        assert_true(isnan(value_of(metrics, "min")) && isnan(value_of(metrics, "max")));
        weft_metrics_free(metrics);
    }
}

static void bad_arguments_change_nothing(void **state) {
    (void)state;
    weft_metrics *metrics = new_set(), *other = new_set();
    weft_metric metric = WEFT_INIT(weft_metric);
    double value;
    assert_ok(weft_metrics_add_sum(metrics, "a", 1, 1));
    assert_ok(weft_metrics_add_sum(metrics, "b", 1, 1));
    assert_fails(weft_metrics_add_sum(metrics, "", 1, 1), WEFT_ERROR_ARGUMENT, "not empty");
    assert_fails(weft_metrics_add_sum(metrics, "\xff", 1, 1), WEFT_ERROR_ARGUMENT, "UTF-8");
    assert_fails(weft_metrics_add_sum(metrics, NULL, 1, 1), WEFT_ERROR_ARGUMENT, "NULL");
    assert_fails(weft_metrics_add_sum(NULL, "a", 1, 1), WEFT_ERROR_ARGUMENT, "NULL");
    assert_fails(weft_metrics_add_scalar(metrics, "c", 1, WEFT_REDUCE_LAST + 1),
                 WEFT_ERROR_ARGUMENT, "not a weft_reduction");
    assert_fails(weft_metrics_add_scalar(metrics, "a", 1, WEFT_REDUCE_MAX), WEFT_ERROR_ARGUMENT,
                 "by mean");
    assert_fails(weft_metrics_at(&metric, metrics, 2), WEFT_ERROR_ARGUMENT, "no metric 2");
    assert_fails(weft_metrics_value(&value, metrics, "c"), WEFT_ERROR_NOT_FOUND, "\"c\"");
    assert_fails(wf_metrics_assign(metrics, metrics, "\xff"), WEFT_ERROR_ARGUMENT, "UTF-8");

    assert_ok(weft_metrics_add_sum(other, "a", 9, 1));
    assert_ok(weft_metrics_add_sum(other, "new", 9, 1));
    assert_ok(weft_metrics_add_scalar(other, "b", 9, WEFT_REDUCE_SUM));
    assert_fails(wf_metrics_merge(metrics, other), WEFT_ERROR_ARGUMENT, "\"b\"");
    assert_int_equal(weft_metrics_count(metrics), 2);
    assert_near(value_of(metrics, "a"), 1, 0);
    weft_metrics_free(metrics);
    weft_metrics_free(other);
}

static void assigning_replaces_and_clearing_keeps_memory(void **state) {
    (void)state;
    weft_metrics *step = new_set(), *evaluation = new_set();
    assert_ok(weft_metrics_add_scalar(step, "eval_loss", 7, WEFT_REDUCE_MAX));
    /* A name that points into the set itself. */
    assert_ok(weft_metrics_add_sum(step, metric_at(step, 0).name + strlen("eval_"), 1, 1));
    assert_ok(weft_metrics_add_sum(evaluation, "tokens", 5, 1));
    assert_ok(weft_metrics_add_sum(evaluation, "loss", 6, 2));
    assert_ok(wf_metrics_assign(step, evaluation, "eval_"));
    assert_int_equal(weft_metrics_count(step), 3);
    assert_near(value_of(step, "eval_loss"), 3, 0);
    assert_near(value_of(step, "loss"), 1, 0);
    assert_string_equal(metric_at(step, 2).name, "eval_tokens");

    const char *first_name = metric_at(step, 0).name;
    wf_metrics_clear(step);
    assert_int_equal(weft_metrics_count(step), 0);
    assert_ok(wf_metrics_merge(step, evaluation));
    assert_ptr_equal(metric_at(step, 0).name, first_name);
    weft_metrics_free(step);
    weft_metrics_free(evaluation);
}

static void accumulators_are_saved_bit_for_bit(void **state) {
    (void)state;
    weft_metrics *metrics = new_set(), *restored;
    assert_ok(weft_metrics_add_sum(metrics, "mean", 0.1, 3));
    assert_ok(weft_metrics_add_scalar(metrics, "nan", NAN, WEFT_REDUCE_MAX));
    assert_ok(weft_metrics_add_scalar(metrics, "zero", -0.0, WEFT_REDUCE_LAST));
    assert_ok(weft_metrics_add_scalar(metrics, "low", -INFINITY, WEFT_REDUCE_MIN));
    json_t *saved;
    assert_ok(wf_metrics_to_json(&saved, metrics));
    assert_ok(wf_metrics_from_json(&restored, saved));
    assert_ok(weft_metrics_add_sum(metrics, "mean", 0.7, 4));
    assert_ok(weft_metrics_add_sum(restored, "mean", 0.7, 4));
    for (size_t i = 0; i < 4; i++) {
        weft_metric before = metric_at(metrics, i), after = metric_at(restored, i);
        assert_string_equal(before.name, after.name);
        assert_int_equal(before.reduction, after.reduction);
        assert_memory_equal(&before.value, &after.value, sizeof before.value);
    }
    weft_metrics_free(restored);
    assert_ok(wf_json_set(json_array_get(saved, 1), "reduction", json_string("median")));
    assert_fails(wf_metrics_from_json(&restored, saved), WEFT_ERROR_FORMAT, "metric 1");
    assert_null(restored);
    assert_fails(wf_metrics_from_json(&restored, NULL), WEFT_ERROR_FORMAT, "malformed");
    json_decref(saved);
    weft_metrics_free(metrics);
}

static void a_history_holds_each_step_once(void **state) {
    (void)state;
    weft_history *history, *copy;
    weft_metrics *metrics = new_set();
    assert_ok(wf_history_new(&history));
    assert_fails(wf_history_put(history, metrics), WEFT_ERROR_ARGUMENT, "\"step\"");
    const double steps[] = {1, 2, 2, 3};
    for (size_t i = 0; i < WF_COUNT(steps); i++) {
        assert_ok(weft_metrics_add_scalar(metrics, "step", steps[i], WEFT_REDUCE_LAST));
        assert_ok(weft_metrics_add_scalar(metrics, "puts", 1, WEFT_REDUCE_SUM));
        assert_ok(wf_history_put(history, metrics));
    }
    assert_ok(wf_history_copy(&copy, history));
    wf_history_trim(history, 2);
    assert_int_equal(weft_history_count(history), 2);
    assert_null(weft_history_at(history, 2));
    assert_near(value_of(weft_history_at(history, 1), "puts"), 3, 0);
    weft_history_free(history);
    assert_int_equal(weft_history_count(copy), 3);
    assert_near(value_of(weft_history_at(copy, 0), "puts"), 1, 0);
    weft_history_free(copy);
    weft_metrics_free(metrics);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mean_is_weighted_by_its_denominators),
        cmocka_unit_test(each_reduction_is_the_same_added_or_merged),
        cmocka_unit_test(nan_survives_min_and_max_wherever_it_comes),
        cmocka_unit_test(bad_arguments_change_nothing),
        cmocka_unit_test(assigning_replaces_and_clearing_keeps_memory),
        cmocka_unit_test(accumulators_are_saved_bit_for_bit),
        cmocka_unit_test(a_history_holds_each_step_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
