/* The sampling kernel, against sorting and adding up in double precision. */
#include "backend/cases.h"

#include <math.h>
#include <stdlib.h>

enum {
    WIDTH = 1300, /* some blocks and a part of one */
    DRAWS = 200
};

static void run_draws(trial *t, wf_draw *draws, int64_t count, const float *logprobs,
                      int64_t width) {
    const wf_kernels *kernels = t->device->kernels;
    wf_sample_args args = {draws, logprobs, count, width};
    args.workspace = trial_workspace(t, kernels->sample_workspace(t->device, &args));
    kernels->sample(t->device, &args);
    trial_finish(t);
    t->device->methods->close(t->device);
}

/* A token is in the nucleus unless the likelier ones already hold top_p. */
static void expect_probabilities(double *out, const float *logprobs, int64_t limit, double top_p) {
    double weights[WIDTH], total = 0, kept = 0;
    for (int64_t id = 0; id < limit; id++)
        total += weights[id] = exp((double)logprobs[id]);
    for (int64_t id = 0; id < limit; id++) {
        double likelier = 0;
        for (int64_t other = 0; other < limit; other++)
            if (weights[other] > weights[id] || (weights[other] == weights[id] && other < id))
                likelier += weights[other];
        kept += out[id] = likelier < top_p * total ? weights[id] : 0;
    }
    for (int64_t id = 0; id < limit; id++)
        out[id] /= kept;
}

static void a_draw_lands_where_its_number_says(void **state) {
    static const struct {
        int64_t row, limit;
        double top_p;
    } cases[] = {{0, WIDTH, 1},    {0, 700, 1},      {0, WIDTH, 0.9}, {0, 513, 0.3},
                 {0, WIDTH, 1e-9}, {1, WIDTH, 0.77}, {1, WIDTH, 1}};
    static float logprobs[2][WIDTH]; /* the second has many ties, and impossible tokens */
    for (int id = 0; id < WIDTH; id++) {
        logprobs[0][id] = -9 + 4 * sinf((float)(id * id));
        logprobs[1][id] = id % 5 == 0 ? -INFINITY : -7 - (float)(id % 3);
    }
    static wf_draw draws[WF_COUNT(cases)][DRAWS];
    for (size_t c = 0; c < WF_COUNT(cases); c++)
        for (int i = 0; i < DRAWS; i++)
            draws[c][i] = (wf_draw){cases[c].row, cases[c].limit, cases[c].top_p,
                                    i + 1 < DRAWS ? (double)i / DRAWS : nextafter(1, 0)};
    trial t = {.device = open_or_skip(*state, 2), .name = "sample"};
    run_draws(&t, (wf_draw *)draws, WF_COUNT(cases) * DRAWS, (float *)logprobs, WIDTH);
    for (size_t c = 0; c < WF_COUNT(cases); c++) {
        double expected[WIDTH];
        expect_probabilities(expected, logprobs[cases[c].row], cases[c].limit, cases[c].top_p);
        for (const wf_draw *draw = draws[c]; draw < draws[c] + DRAWS; draw++) {
            assert_in_range(draw->id, 0, cases[c].limit - 1);
            double before = 0;
            for (int id = 0; id < draw->id; id++)
                before += expected[id];
            assert_true(expected[draw->id] > 0 && before < draw->uniform + 1e-6 &&
                        draw->uniform < before + expected[draw->id] + 1e-6);
            assert_true(draw->logprob == logprobs[draw->row][draw->id]);
        }
    }
}

static void greedy_takes_the_first_of_the_likeliest_and_nan_is_reported(void **state) {
    const float logprobs[] = {-3, -1, -1, -0.5F, NAN, NAN, NAN, NAN};
    wf_draw draws[] = {{0, 4, 0, 0.9}, {0, 3, 0, 0.9}, {1, 4, 0, 0.5}, {1, 4, 1, 0.5}};
    trial t = {.device = open_or_skip(*state, 1), .name = "sample"};
    run_draws(&t, draws, WF_COUNT(draws), logprobs, 4);
    assert_true(draws[0].id == 3 && draws[1].id == 1 && draws[2].id == -1 && draws[3].id == -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_every_isa(a_draw_lands_where_its_number_says),
        test_on_every_isa(greedy_takes_the_first_of_the_likeliest_and_nan_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
