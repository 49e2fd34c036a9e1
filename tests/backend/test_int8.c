/* Products in int8: every instruction set against the format's rule, worked out here one value at
 * a time with wide integers, and that rule against exact arithmetic. */
#include "backend/cases.h"

#include "backend/cpu/cpu.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum filling {
    RANDOM,
    OUTLIERS,
    EQUAL,         /* the largest sums that the norm's bound lets through */
    EQUAL_OPPOSED, /* and the most negative, against EQUAL */
    LARGE_PAIRS,   /* what would saturate AVX2's multiply-add */
    HALVES,        /* each rounds away from zero as far as can be */
    MINUTE,        /* their squares vanish */
    IMMENSE,       /* theirs overflow */
    ZEROS,
    FILLINGS
} filling;

static float value_of(filling kind, float random, int64_t depth) {
    const float values[FILLINGS] = {[RANDOM] = random,
                                    [OUTLIERS] = depth % 97 == 3 ? 300 * random : random,
                                    [EQUAL] = 0.7F,
                                    [EQUAL_OPPOSED] = -0.7F,
                                    [LARGE_PAIRS] = depth % WF_INT8_BLOCK < 2 ? 1 : 0,
                                    [HALVES] = depth % 32 == 0 ? 35.1F : 20.51F,
                                    [MINUTE] = 1e-22F,
                                    [IMMENSE] = 1e21F};
    return values[kind];
}

/* Rows of a, or columns of b: [count, depth]. Each has its own filling. */
static float *make_lines(trial *t, int64_t count, int64_t depth, int fillings) {
    const float *random = trial_input(t, count * depth, 1);
    float *lines = trial_output(t, count * depth);
    for (int64_t i = 0; i < count * depth; i++)
        lines[i] = value_of((filling)(i / depth % fillings), random[i], i % depth);
    return lines;
}

static const float *transposed(trial *t, const float *x, int64_t rows, int64_t columns) {
    float *out = trial_output(t, rows * columns);
    for (int64_t i = 0; i < rows * columns; i++)
        out[i % columns * rows + i / columns] = x[i];
    return out;
}

/* The kernels take denormals as zero. */
static float flushed(float value) {
    return fabsf(value) < FLT_MIN ? 0 * value : value;
}

typedef struct block {
    float scale;
    int bytes[WF_INT8_BLOCK];
} block;

static block quantize(const float *values, int64_t count) {
    float x[WF_INT8_BLOCK] = {0}, pair = 0;
    float squares[2] = {WF_INT8_BLOCK * FLT_MIN, WF_INT8_BLOCK * FLT_MIN};
    memcpy(x, values, (size_t)count * sizeof *x);
    for (int i = 0; i < WF_INT8_BLOCK; i += 2) {
        pair = fmaxf(pair, fabsf(x[i]) + fabsf(x[i + 1]));
        squares[i / 2 % 2] += flushed(x[i] * x[i]) + flushed(x[i + 1] * x[i + 1]);
    }
    float norm = fminf(sqrtf(fmaxf(squares[0], squares[1])), 6 * pair);
    block b = {fmaxf(fmaxf(pair * (1.0F / 127), norm * (1.0F / 176)), FLT_MIN)};
    for (int i = 0; i < WF_INT8_BLOCK; i++) {
        b.bytes[i] = (int)rintf(x[i] * (1 / b.scale));
        assert_true(abs(b.bytes[i]) <= 127);
    }
    return b;
}

static block *quantize_lines(const float *lines, int64_t count, int64_t depth) {
    int64_t each = wf_divide_up(depth, WF_INT8_BLOCK);
    block *blocks;
    assert_ok(WF_NEW(blocks, count * each));
    for (int64_t i = 0; i < count * each; i++) {
        int64_t start = i % each * WF_INT8_BLOCK;
        blocks[i] =
            quantize(lines + i / each * depth + start, wf_min(depth - start, WF_INT8_BLOCK));
    }
    return blocks;
}

static float multiply_blocks(float sum, const block *a, const block *b, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t exact = 0;
        for (int j = 0; j < WF_INT8_BLOCK; j++)
            exact += (int64_t)a[i].bytes[j] * b[i].bytes[j];
        sum = flushed(sum + flushed(flushed((float)exact * b[i].scale) * a[i].scale));
    }
    return sum;
}

static wf_matmul_args arrange(trial *t, const kernel_case *c, const float *a, const float *b) {
    const int64_t m = c->sizes[0], n = c->sizes[1], k = c->sizes[2];
    wf_matmul_args args = {.m = m,
                           .n = n,
                           .k = k,
                           .transpose_a = c->flags & TRANSPOSE_A,
                           .transpose_b = c->flags & TRANSPOSE_B,
                           .in_int8 = true};
    args.a = args.transpose_a ? transposed(t, a, m, k) : a;
    args.b = args.transpose_b ? b : transposed(t, b, n, k);
    args.addend = c->flags & ADDEND ? trial_input(t, m * n, 1) : NULL;
    args.out = trial_output(t, m * n);
    return args;
}

static void check_exact(wf_device *device, const kernel_case *c) {
    const int64_t m = c->sizes[0], n = c->sizes[1], k = c->sizes[2];
    const int64_t blocks = wf_divide_up(k, WF_INT8_BLOCK);
    trial t = {.device = device, .name = c->name};
    const float *a = make_lines(&t, m, k, FILLINGS), *b = make_lines(&t, n, k, FILLINGS);
    wf_matmul_args args = arrange(&t, c, a, b);
    device->kernels->matmul(device, &args);
    block *rows = quantize_lines(a, m, k), *columns = quantize_lines(b, n, k);
    const float *out = args.out, *addend = args.addend;
    for (int64_t i = 0; i < m * n; i++) {
        float expected = multiply_blocks(addend ? addend[i] : 0, rows + i / n * blocks,
                                         columns + i % n * blocks, blocks);
        if (out[i] != expected)
            fail_msg("%s, %d x %d x %d: element %d is %a, not %a", c->name, (int)m, (int)n, (int)k,
                     (int)i, out[i], expected);
    }
    wf_free(rows);
    wf_free(columns);
    trial_finish(&t);
}

static void products_are_exact(void **state) {
    static const kernel_case cases[] = {
        {"a linear layer", NULL, {55, 150, 300}, TRANSPOSE_B | ADDEND},
        {"its input's gradient", NULL, {50, 131, 256}},
        {"its weight's", NULL, {101, 70, 259}, TRANSPOSE_A | ADDEND},
        {"pieces of the depth", NULL, {9, 18, 4300}, TRANSPOSE_B | ADDEND},
        {"pieces of the rows", NULL, {2100, 9, 5}, TRANSPOSE_A},
        {"pieces of the columns", NULL, {9, 2100, 6}, ADDEND},
    };
    const int forms[] = {ADDEND, TRANSPOSE_A, TRANSPOSE_B | ADDEND};
    for (int threads = 1; threads <= 3; threads += 2) {
        wf_device *device = open_or_skip(*state, threads);
        for (size_t i = 0; i < WF_COUNT(cases); i++)
            check_exact(device, &cases[i]);
        for (int64_t n = 1; threads == 1 && n <= 66; n++)
            check_exact(
                device,
                &(kernel_case){"an edge", NULL, {1 + n % 13, n, 1 + n * 7 % 137}, forms[n % 3]});
        device->methods->close(device);
    }
}

static double relative_error(const float *got, const float *expected, int64_t count) {
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow(got[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(error / size);
}

/* 64 values with a norm of 176 units are 22 units each, and rounding errs by 1 / sqrt(12) of one:
 * 1.3% in each operand, and a little more as the larger half sets the scale. */
static void products_are_within_two_percent(void **state) {
    const kernel_case c = {"random", NULL, {40, 50, 640}, TRANSPOSE_B};
    trial t = {.device = open_or_skip(*state, 1), .name = c.name};
    const float *a = make_lines(&t, 40, 640, 1), *b = make_lines(&t, 50, 640, 1);
    wf_matmul_args bytes = arrange(&t, &c, a, b), floats = arrange(&t, &c, a, b);
    floats.in_int8 = false;
    t.device->kernels->matmul(t.device, &bytes);
    t.device->kernels->matmul(t.device, &floats);
    double error = relative_error(bytes.out, floats.out, bytes.m * bytes.n);
    assert_true(error > 0.015 && error < 0.021);
    trial_finish(&t);
    t.device->methods->close(t.device);
}

static void what_is_not_finite_keeps_to_its_row_or_column(void **state) {
    const int64_t m = 13, n = 70, k = 200;
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    wf_device *device = open_or_skip(*state, 1);
    for (int64_t i = 0; i < 12; i++) {
        trial t = {.device = device, .name = "poison"};
        float *a = make_lines(&t, m, k, 1), *b = make_lines(&t, n, k, 1);
        a[7 * k + i * 17] = b[33 * k + i * 13] = poisons[i % 3];
        wf_matmul_args args = arrange(&t, &(kernel_case){.sizes = {m, n, k}}, a, b);
        device->kernels->matmul(device, &args);
        for (int64_t j = 0; j < m * n; j++)
            assert_int_equal(!isfinite(((float *)args.out)[j]), j / n == 7 || j % n == 33);
        trial_finish(&t);
    }
    device->methods->close(device);
}

/* More groups than one batch of pieces holds, some of them empty. */
static void groups_are_multiplied_as_if_alone(void **state) {
    enum {
        GROUPS = 100,
        WIDTH = 20,
        DEPTH = 33
    };
    wf_device *device = open_or_skip(*state, 2);
    for (int form = 0; form < 4; form++) {
        const bool cuts_depth = form & 1;
        trial t = {.device = device, .name = "groups"};
        int32_t *counts = trial_integers(&t, GROUPS);
        int64_t rows = 0;
        for (int32_t g = 0; g < GROUPS; g++)
            rows += counts[g] = g == 50 ? 300 : g % 7;
        const int64_t size = WIDTH * (cuts_depth ? (int64_t)GROUPS * DEPTH : rows);
        wf_matmul_args one = {
            trial_output(&t, size),
            trial_input(&t, rows * DEPTH, 1),
            trial_input(&t, WIDTH * (cuts_depth ? rows : (int64_t)GROUPS * DEPTH), 1),
            .m = cuts_depth ? DEPTH : rows,
            .n = WIDTH,
            .k = cuts_depth ? rows : DEPTH,
            .transpose_a = cuts_depth,
            .in_int8 = form & 2};
        const float *together = one.out, *apart = trial_output(&t, size);
        device->kernels->grouped_matmul(device, &(wf_grouped_matmul_args){one, counts, GROUPS});
        one.out = (float *)apart;
        for (int g = 0; g < GROUPS; g++) {
            *(cuts_depth ? &one.k : &one.m) = counts[g];
            device->kernels->matmul(device, &one);
            one.a = (const float *)one.a + one.m * one.k;
            one.b = (const float *)one.b + one.k * one.n;
            one.out = (float *)one.out + one.m * one.n;
        }
        assert_memory_equal(together, apart, (size_t)size * sizeof(float));
        trial_finish(&t);
    }
    device->methods->close(device);
}

/* Nearly all of an untrained head's gradient is the targets' terms, which stay in fp32. Were they
 * quantized, the error would be a percent. */
static void the_head_scores_in_fp32_and_keeps_its_targets_terms(void **state) {
    const int64_t count = 600, width = 40, vocab = 700;
    trial t = {.device = open_or_skip(*state, 2), .name = "head"};
    int32_t *rows = trial_integers(&t, count), *targets = trial_integers(&t, count);
    for (int32_t i = 0; i < count; i++) {
        rows[i] = 2 * i;
        targets[i] = (int32_t)(i * (int64_t)i % vocab);
    }
    wf_head_args runs[2] = {{.x = trial_input(&t, 2 * count * width, 1),
                             .weight = trial_input(&t, vocab * width, 0.1F),
                             .d_logprobs = trial_input(&t, count, 1),
                             .rows = rows,
                             .targets = targets,
                             .count = count,
                             .tokens = 2 * count,
                             .width = width,
                             .vocab = vocab,
                             .temperature = 0.8F}};
    runs[1] = runs[0];
    runs[1].in_int8 = true;
    for (wf_head_args *args = runs; args < runs + 2; args++) {
        args->logprobs = trial_output(&t, count);
        args->logsumexp = trial_output(&t, count);
        args->d_x = trial_output(&t, 2 * count * width);
        args->d_weight = trial_output(&t, vocab * width);
        args->workspace = trial_workspace(&t, t.device->kernels->head_workspace(t.device, args));
        t.device->kernels->head(t.device, args);
    }
    assert_memory_equal(runs[0].logprobs, runs[1].logprobs, (size_t)count * sizeof(float));
    const double errors[] = {relative_error(runs[1].d_x, runs[0].d_x, 2 * count * width),
                             relative_error(runs[1].d_weight, runs[0].d_weight, vocab * width)};
    for (size_t i = 0; i < WF_COUNT(errors); i++)
        assert_true(errors[i] > 1e-5 && errors[i] < 2e-3);
    trial_finish(&t);
    t.device->methods->close(t.device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_on_every_isa(products_are_exact),
        test_on_every_isa(products_are_within_two_percent),
        test_on_every_isa(what_is_not_finite_keeps_to_its_row_or_column),
        test_on_every_isa(groups_are_multiplied_as_if_alone),
        test_on_every_isa(the_head_scores_in_fp32_and_keeps_its_targets_terms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
