/* The kernels that end a pass and a step, against plain formulas, on the CPU and on the GPU. */
#include "cuda/on_device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static on_device open_device(void **state) {
    return (on_device){*state ? open_gpu_or_skip() : open_or_skip(NULL, 1)};
}

static void fetch(void *out, const on_device *d, const void *from, size_t bytes) {
    d->device->methods->download(d->device, out, from, (int64_t)bytes);
}

static void sums_are_taken_in_double_precision(void **state) {
    enum {
        COUNT = 5003
    };
    float values[COUNT + 1];
    double products = 0, squares = 0, seen[3];
    for (int i = 0; i <= COUNT; i++)
        values[i] = trial_direction(i);
    for (int i = 0; i < COUNT; i++) {
        products += (double)values[i] * values[i + 1];
        squares += (double)values[i] * values[i];
    }
    on_device d = open_device(state);
    const wf_kernels *kernels = d.device->kernels;
    float *a = on_device_numbers(&d, values, COUNT + 1, WF_DTYPE_F32);
    double *totals = on_device_copy(&d, (double[]){NAN, 7, 0.5}, sizeof seen);
    kernels->sum(d.device, &(wf_sum_args){totals, a, a + 1, COUNT});
    kernels->sum(d.device, &(wf_sum_args){totals, a, a, 0, true});
    kernels->sum(d.device, &(wf_sum_args){totals + 1, a, NULL, COUNT, true});
    kernels->sum_terms(d.device, &(wf_sum_terms_args){totals + 2, totals, 2, true});
    fetch(seen, &d, totals, sizeof seen);
    assert_near(seen[0], products, 1e-11);
    assert_near(seen[1], 7 + squares, 1e-6 * squares);
    assert_near(seen[2], 0.5 + (seen[0] + seen[1]), 0);
    on_device_close(&d);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

enum {
    STEPS = 120,
    WINDOW = 4
};

static bool is_far_above_median(const double *latest) {
    double sorted[WINDOW];
    memcpy(sorted, latest - WINDOW, sizeof sorted);
    qsort(sorted, WINDOW, sizeof *sorted, ascending);
    return sorted[WINDOW / 2] > 0 && *latest > 2 * sorted[WINDOW / 2];
}

static void a_verdict_follows_the_sorted_median_and_torchs_clip(void **state) {
    on_device d = open_device(state);
    double *sums = on_device_copy(&d, NULL, 2 * sizeof(double));
    wf_judge_args args = {on_device_copy(&d, &(wf_verdict){0}, sizeof(wf_verdict)),
                          on_device_copy(&d, NULL, sizeof(double[WINDOW][WF_MEASURES])),
                          sums,
                          sums + 1,
                          .window = WINDOW,
                          .spike_factor = 2,
                          .clip = 1.5,
                          .beta1 = 0.9,
                          .beta2 = 0.99};
    const double sizes[] = {0, 0, 1, 1, 2, 2, 3, 8}, troubles[] = {NAN, INFINITY, -INFINITY};
    double losses[STEPS], norms[STEPS];
    int measured = 0, updates = 0, seen[WF_SKIP_SPIKE + 1] = {0};
    for (int step = 0; step < STEPS; step++) {
        double loss = sizes[(int)(4 + 4 * trial_direction(step))],
               norm = sizes[(int)(4 + 4 * trial_direction(step + STEPS))];
        loss = step % 13 == 5 ? troubles[step % 3] : -loss;
        norm = step % 17 == 9 ? (step % 2 ? 1e18 : NAN) : norm;
        args.weight = step % 11 == 7 ? 0 : 4;
        d.device->methods->upload(d.device, sums, (double[]){4 * loss, 16 * norm * norm},
                                  2 * sizeof(double));
        d.device->kernels->judge(d.device, &args);
        wf_verdict verdict;
        fetch(&verdict, &d, args.verdict, sizeof verdict);

        wf_skip expected = args.weight == 0                ? WF_SKIP_NO_WEIGHT
                           : isfinite(loss) && norm < 1e18 ? WF_NOT_SKIPPED
                                                           : WF_SKIP_NOT_FINITE;
        if (expected == WF_NOT_SKIPPED) {
            losses[measured] = fabs(loss);
            norms[measured] = norm;
            if (measured >= WINDOW &&
                (is_far_above_median(losses + measured) || is_far_above_median(norms + measured)))
                expected = WF_SKIP_SPIKE;
            measured++;
        }
        seen[expected]++;
        updates += expected == WF_NOT_SKIPPED;
        assert_int_equal(verdict.skip, expected);
        assert_int_equal(verdict.updates, updates);
        if (expected != WF_NOT_SKIPPED)
            continue;
        assert_near(verdict.gradient_scale, fmin(1.5 / (norm + 1e-6), 1) / 4, 1e-14);
        assert_near(verdict.first_correction, 1 - pow(0.9, updates), 1e-14);
        assert_near(verdict.second_correction, pow(1 - pow(0.99, updates), -0.5), 1e-12);
    }
    for (size_t i = 0; i < WF_COUNT(seen); i++)
        assert_true(seen[i] > 5);
    on_device_close(&d);
}

enum {
    OUTPUTS = 300,
    PARTS = 3,
    PART_SIZE = 4
};

/* The three scores of `count` logits, of which the target is the one at `target`. */
static void score(double out[3], const double *logits, int count, int target) {
    double total = 0, mean = 0;
    for (int j = 0; j < count; j++)
        total += exp(logits[j]);
    for (int j = 0; j < count; j++)
        mean += exp(logits[j]) / total * logits[j];
    out[WF_PART_LOGPROBS] = logits[target] - log(total);
    out[WF_PART_LOGSUMEXP] = log(total);
    out[WF_PART_ENTROPY] = log(total) - mean;
}

/* Of the scores weighted by `by`, as one logit moves. */
static double slope(double *logits, int count, int target, int moved, const float *by) {
    double above[3], below[3], sum = 0;
    logits[moved] += 1e-5;
    score(above, logits, count, target);
    logits[moved] -= 2e-5;
    score(below, logits, count, target);
    logits[moved] += 1e-5;
    for (int64_t row = 0; row < 3; row++)
        sum += by[row * OUTPUTS] * (above[row] - below[row]) / 2e-5;
    return sum;
}

static void parts_of_a_vocabulary_give_the_wholes_scores_and_gradient(void **state) {
    static double logits[OUTPUTS][PARTS * PART_SIZE];
    static float parts[PARTS][WF_PART_ROWS][OUTPUTS], by[3 * OUTPUTS], seen[6 * OUTPUTS];
    const int own = 1, whole = PARTS * PART_SIZE;
    double scores[3];
    for (int i = 0; i < OUTPUTS; i++) {
        for (int j = 0; j < whole; j++)
            logits[i][j] = 4 * trial_direction(i * whole + j);
        for (int64_t part = 0; part < PARTS; part++) {
            score(scores, logits[i] + part * PART_SIZE, PART_SIZE, i % PART_SIZE);
            for (int row = 0; row < 3; row++)
                parts[part][row][i] = (float)scores[row];
            parts[part][WF_PART_HAS_TARGET][i] = i % whole / PART_SIZE == part ? 1 : 0;
        }
    }
    for (int i = 0; i < 3 * OUTPUTS; i++)
        by[i] = seen[3 * OUTPUTS + i] = trial_direction(-i);
    on_device d = open_device(state);
    float(*rows)[OUTPUTS] = on_device_copy(&d, seen, sizeof seen);
    const float *sent = on_device_copy(&d, parts, sizeof parts);
    d.device->kernels->join_scores(
        d.device, &(wf_join_scores_args){rows[0], rows[1], rows[2], sent, OUTPUTS, PARTS});
    d.device->kernels->join_scores_backward(
        d.device,
        &(wf_join_scores_backward_args){rows[3], rows[4], rows[5], sent, OUTPUTS, PARTS, own});
    fetch(seen, &d, rows, sizeof seen);
    for (int i = 0; i < OUTPUTS; i++) {
        score(scores, logits[i], whole, i % whole);
        for (int row = 0; row < 3; row++)
            assert_near(seen[row * OUTPUTS + i], scores[row], 2e-6);
        for (int j = 0; j < PART_SIZE; j++)
            assert_near(slope(&logits[i][(size_t)own * PART_SIZE], PART_SIZE, i % PART_SIZE, j,
                              &seen[3 * OUTPUTS + i]),
                        slope(logits[i], whole, i % whole, own * PART_SIZE + j, by + i), 2e-6);
    }
    on_device_close(&d);
}

/* clang-format off */
#define test_on_both(test) {#test " on the CPU", test}, {#test " on the GPU", test, .initial_state = "gpu"}
/* clang-format on */

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_both(sums_are_taken_in_double_precision),
        test_on_both(a_verdict_follows_the_sorted_median_and_torchs_clip),
        test_on_both(parts_of_a_vocabulary_give_the_wholes_scores_and_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
