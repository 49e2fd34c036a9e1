#include "backend/trial.h"

#include "base/random.h"
#include "base/system.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GUARD = 0xff, /* a NaN as a float */
    GUARD_BYTES = 256
};

/* Rounding to bf16 moves a value by at most this share of it, and by 0.42 of that on the whole. */
static const double bf16_unit = 0x1p-8;

/* Attention and the head round up to four times on the way to an output, twice the error of once,
 * and some of what they round are terms that then cancel. On these cases PyTorch's flash attention
 * on the CPU is off by up to 2.0 units as a whole, and 7.9 in an element. */
static const double units_of_a_whole = 1.5, units_of_an_element = 8;

/* Any other kernel sums in fp32 and rounds once. */
static double tolerance_of(const trial *t, double size, double wanted, bool is_wanted_rounded) {
    double in_fp32 = 1e-5 * (size + fabs(wanted));
    if (!t->in_bf16)
        return in_fp32;
    if (t->rounds_terms)
        return units_of_an_element * bf16_unit * (size + fabs(wanted));
    return in_fp32 + (is_wanted_rounded ? 2 : 1) * bf16_unit * fabs(wanted);
}

wf_device *open_or_skip(const char *isa, int threads) {
    wf_device *device;
    weft_status status = wf_cpu_open(&device, threads, isa);
    if (status != WEFT_OK && strstr(weft_last_error(), "lacks")) {
        print_message("skipped: %s\n", weft_last_error());
        skip();
    }
    assert_ok(status);
    return device;
}

static trial_buffer *add_buffer(trial *t, int64_t bytes, int64_t gap) {
    assert_true(t->count < TRIAL_MAX_BUFFERS);
    int64_t page = sysconf(_SC_PAGESIZE), open = wf_round_up(GUARD_BYTES + bytes + gap, page);
    void *memory;
    assert_ok(wf_system_map(&memory, open + page));
    unsigned char *mapping = memory;
    memset(mapping, GUARD, (size_t)open);
    assert_int_equal(mprotect(mapping + open, (size_t)page, PROT_NONE), 0);
    t->buffers[t->count] = (trial_buffer){.mapping = mapping,
                                          .data = mapping + open - gap - bytes,
                                          .mapped = open + page,
                                          .bytes = bytes};
    return &t->buffers[t->count++];
}

static trial_buffer *add_array(trial *t, int64_t count) {
    return add_buffer(t, count * 4, t->shifted ? 4 : 0);
}

static float *floats_of(const trial_buffer *buffer) {
    return (float *)(void *)buffer->data;
}

static trial_buffer *buffer_of(trial *t, const void *data) {
    int i = 0;
    while (i + 1 < t->count && t->buffers[i].data != data)
        i++;
    assert_ptr_equal(t->buffers[i].data, data);
    return &t->buffers[i];
}

static float random_value(uint64_t key, int64_t index) {
    return (float)(2 * wf_random_uniform(key, (uint64_t)index) - 1);
}

float trial_direction(int64_t index) {
    return random_value(0, index);
}

const float *trial_input(trial *t, int64_t count, float scale) {
    trial_buffer *buffer = add_array(t, count);
    float *values = floats_of(buffer);
    bool changed = ++t->inputs == t->changed_input;
    uint64_t key = wf_random_bits(1, (uint64_t)t->inputs);
    for (int64_t i = 0; i < count; i++)
        values[i] = scale * random_value(key, i) + (changed ? t->nudge * trial_direction(i) : 0);
    if (changed && t->poison != 0 && count > 0)
        values[count * 5 / 8] = t->poison;
    for (int64_t i = 0; t->in_bf16 && i < count; i++) {
        uint16_t half;
        wf_dtype_narrow(&half, &values[i], 1, WF_DTYPE_BF16);
        wf_dtype_widen(&values[i], &half, 1, WF_DTYPE_BF16);
    }
    assert_ok(WF_NEW(buffer->original, count));
    memcpy(buffer->original, values, (size_t)buffer->bytes);
    return values;
}

int32_t *trial_integers(trial *t, int64_t count) {
    return (int32_t *)(void *)add_array(t, count)->data;
}

void *trial_bytes(trial *t, int64_t bytes, int64_t gap) {
    return add_buffer(t, bytes, gap)->data;
}

void *trial_workspace(trial *t, int64_t bytes) {
    return trial_bytes(t, bytes, wf_round_up(bytes, 64) - bytes);
}

float *trial_output(trial *t, int64_t count) {
    trial_buffer *buffer = add_array(t, count);
    assert_ok(WF_NEW(buffer->expected, count));
    return floats_of(buffer);
}

float *trial_output_from(trial *t, const float *initial, int64_t count) {
    float *output = trial_output(t, count);
    double *expected = trial_expected(t, output);
    for (int64_t i = 0; initial && i < count; i++)
        expected[i] = output[i] = initial[i];
    return output;
}

float *trial_output_over(trial *t, const void **input, int64_t count) {
    float *output = trial_output(t, count);
    if (t->aliased && *input)
        *input = memcpy(output, *input, (size_t)count * sizeof(float));
    return output;
}

double *trial_expected(trial *t, const float *output) {
    return buffer_of(t, output)->expected;
}

void trial_add_objective(trial *t, const float *weights, const float *values, int64_t count) {
    for (int64_t i = 0; weights && i < count; i++)
        t->objective += (double)weights[i] * values[i];
}

void trial_set_gradient(trial *t, const float *input, const float *gradient) {
    buffer_of(t, input)->gradient = gradient;
}

/* Rounding errors follow the size of the terms, for which the output's typical size stands. */
static double typical_size(const trial_buffer *buffer) {
    double squares = 0, count = 1;
    for (int64_t i = 0; i < buffer->bytes / 4; i++) {
        if (isfinite(buffer->expected[i])) {
            squares += buffer->expected[i] * buffer->expected[i];
            count++;
        }
    }
    return fmax(sqrt(squares / count), 0.05);
}

/* Against `other`'s outputs, or against the expected values if it is NULL. */
static void compare(const trial *t, const trial *other) {
    for (int b = 0; b < t->count; b++) {
        const trial_buffer *buffer = &t->buffers[b];
        if (!buffer->expected)
            continue;
        double size = fmax(typical_size(buffer), t->term_size), squared_error = 0;
        for (int64_t i = 0; i < buffer->bytes / 4; i++) {
            double actual = floats_of(buffer)[i];
            double wanted = other ? floats_of(&other->buffers[b])[i] : buffer->expected[i];
            bool agrees = isfinite(wanted)
                              ? fabs(actual - wanted) <=
                                    tolerance_of(t, size, wanted, other || t->expects_rounded)
                              : t->poison != 0 && !isfinite(actual);
            squared_error += isfinite(actual - wanted) ? pow(actual - wanted, 2) : 0;
            if (!agrees && !(t->poison_spreads && t->poison != 0 && isnan(actual)))
                fail_msg("%s on %s, input %d changed: buffer %d has %.9g at %lld, not %.9g",
                         t->name, t->device->description, t->changed_input, b, actual, (long long)i,
                         wanted);
        }
        double error = sqrt(squared_error / ((double)buffer->bytes / 4 + 1)) / size;
        if (t->in_bf16 && error > units_of_a_whole * bf16_unit)
            fail_msg("%s on %s: buffer %d is off by %g as a whole", t->name, t->device->description,
                     b, error);
    }
}

void trial_check_expected(const trial *t) {
    compare(t, NULL);
}

void trial_check_close(const trial *t, const trial *other) {
    compare(t, other);
}

void trial_check_identical(const trial *t, const trial *other) {
    for (int b = 0; b < t->count; b++) {
        const trial_buffer *buffer = &t->buffers[b];
        if (buffer->expected &&
            memcmp(buffer->data, other->buffers[b].data, (size_t)buffer->bytes) != 0)
            fail_msg("%s: buffer %d differs between %s and %s", t->name, b, t->device->description,
                     other->device->description);
    }
}

static bool is_guard(const unsigned char *first, const unsigned char *end) {
    while (first < end && *first == GUARD)
        first++;
    return first == end;
}

void trial_finish(trial *t) {
    for (int b = 0; b < t->count; b++) {
        trial_buffer *buffer = &t->buffers[b];
        const unsigned char *end = buffer->mapping + buffer->mapped - sysconf(_SC_PAGESIZE);
        if (!is_guard(buffer->mapping, buffer->data) ||
            !is_guard(buffer->data + buffer->bytes, end))
            fail_msg("%s wrote outside buffer %d", t->name, b);
        if (buffer->original && memcmp(buffer->original, buffer->data, (size_t)buffer->bytes) != 0)
            fail_msg("%s changed its input, buffer %d", t->name, b);
        wf_free(buffer->original);
        wf_free(buffer->expected);
        wf_system_unmap(buffer->mapping, buffer->mapped);
    }
    t->count = 0;
}
