/* The kernels whose results the table of cases cannot state: the KV cache, draws and int8. */
#include "cuda/on_device.h"

#include <math.h>
#include <string.h>

enum {
    TOKENS = 150,
    HEADS = 6,
    KV_HEADS = 2,
    SIZE = 16,
    Q_WIDTH = HEADS * SIZE,
    K_WIDTH = KV_HEADS * SIZE,
    OUTPUTS = TOKENS * Q_WIDTH
};

/* Queries, and from other places in it keys and values. */
static float features[OUTPUTS];

static void make_features(void) {
    for (int i = 0; i < OUTPUTS; i++)
        features[i] = 2 * trial_direction(i);
}

static wf_attention_args attention_over(on_device *d, const int32_t *starts, int64_t documents,
                                        wf_dtype type) {
    const int64_t keys = (int64_t)TOKENS * K_WIDTH;
    return (wf_attention_args){on_device_numbers(d, NULL, OUTPUTS, type),
                               on_device_numbers(d, NULL, (int64_t)TOKENS * HEADS, WF_DTYPE_F32),
                               on_device_numbers(d, features, OUTPUTS, type),
                               on_device_numbers(d, features + keys, keys, type),
                               on_device_numbers(d, features + 2 * keys, keys, type),
                               {on_device_copy(d, starts, (documents + 1) * 4), documents, TOKENS,
                                TOKENS, HEADS, KV_HEADS, SIZE, 0.25F},
                               .type = type};
}

static void *row_of(const void *array, int64_t row, int64_t width, wf_dtype type) {
    return (char *)array + row * width * wf_dtype_size(type);
}

/* One document in pieces. Each call takes two of them, as two documents that share their pages. */
static void check_cache(wf_dtype type, int64_t window) {
    static const int32_t cuts[] = {0, 1, 2, 63, 64, 65, 149, TOKENS, TOKENS};
    static const int32_t table[] = {2, 0, 3, 2, 0, 3};
    static float whole[OUTPUTS], in_pieces[OUTPUTS];
    on_device d = {open_gpu_or_skip()};
    const wf_kernels *kernels = d.device->kernels;
    wf_attention_args batch = attention_over(&d, (int32_t[]){0, TOKENS}, 1, type);
    batch.shape.window = window;
    kernels->attention(d.device, &batch);
    on_device_read(whole, &d, batch.out, OUTPUTS, type);

    batch.out = on_device_numbers(&d, NULL, OUTPUTS, type);
    int64_t page = kernels->kv_page_elements(d.device, KV_HEADS, SIZE);
    wf_kv_pages cache = {on_device_numbers(&d, NULL, 4 * page, type), NULL,
                         on_device_copy(&d, table, sizeof table), 3};
    for (const int32_t *cut = cuts; *cut < TOKENS; cut += 2) {
        wf_attention_args piece = batch;
        piece.cache = &cache;
        cache.past = on_device_copy(&d, cut, 8);
        piece.shape.starts = on_device_copy(&d, (int32_t[]){0, cut[1] - *cut, cut[2] - *cut}, 12);
        piece.shape.documents = 1 + (cut[2] > cut[1]);
        piece.shape.tokens = cut[2] - *cut;
        piece.shape.longest = cut[2];
        piece.out = row_of(batch.out, *cut, Q_WIDTH, type);
        piece.q = row_of(batch.q, *cut, Q_WIDTH, type);
        piece.k = row_of(batch.k, *cut, K_WIDTH, type);
        piece.v = row_of(batch.v, *cut, K_WIDTH, type);
        kernels->attention(d.device, &piece);
    }
    on_device_read(in_pieces, &d, batch.out, OUTPUTS, type);
    for (int i = 0; i < OUTPUTS; i++)
        assert_near(in_pieces[i], whole[i], 0);
    on_device_close(&d);
}

static void the_kv_cache_changes_no_bit(void **state) {
    make_features();
    check_cache(*(const wf_dtype *)*state, 0);
    check_cache(*(const wf_dtype *)*state, 70);
}

static void a_nan_stays_in_its_document(void **state) {
    wf_dtype type = *(const wf_dtype *)*state;
    static const int32_t starts[] = {0, 41, 44, TOKENS};
    static float values[OUTPUTS];
    make_features();
    on_device d = {open_gpu_or_skip()};
    wf_attention_args a = attention_over(&d, starts, 3, type);
    const void *inputs[] = {a.q, a.k, a.v};
    const int64_t widths[] = {Q_WIDTH, K_WIDTH, K_WIDTH, Q_WIDTH};
    memset(values, 0xff, sizeof values);
    void *outputs[] = {NULL, NULL, NULL, a.out};
    for (int i = 0; i < 3; i++) {
        d.device->methods->upload(d.device, row_of(inputs[i], starts[1], widths[i], type), values,
                                  3 * widths[i] * wf_dtype_size(type));
        outputs[i] = on_device_numbers(&d, NULL, TOKENS * widths[i], type);
    }
    d.device->kernels->attention(d.device, &a);
    wf_attention_backward_args back = {outputs[0], outputs[1],  outputs[2],  a.q,
                                       a.out,      a.logsumexp, a.q,         a.k,
                                       a.v,        a.shape,     .type = type};
    back.workspace =
        on_device_copy(&d, NULL, d.device->kernels->attention_backward_workspace(d.device, &back));
    d.device->kernels->attention_backward(d.device, &back);
    for (int i = 0; i < 4; i++) {
        on_device_read(values, &d, outputs[i], TOKENS * widths[i], type);
        for (int64_t at = 0; at < TOKENS * widths[i]; at++)
            assert_true(!isfinite(values[at]) == (at / widths[i] >= 41 && at / widths[i] < 44));
    }
    on_device_close(&d);
}

enum {
    WIDTH = 1300,
    DRAWS = 7 * 3 * 6
};

static void draw_on(wf_device *device, wf_draw *draws, double nudge) {
    static const double shares[] = {0, 1e-9, 0.3, 0.77, 0.9, 0.999, 1};
    static const double places[] = {0, 0.013, 0.41, 0.5, 0.86, 1 - 0x1p-53};
    static float logprobs[3][WIDTH]; /* smooth; with many ties and impossible tokens; broken */
    for (int id = 0; id < WIDTH; id++) {
        logprobs[0][id] = -9 + 4 * sinf((float)(id * id));
        logprobs[1][id] = id % 5 == 0 ? -INFINITY : -7 - (float)(id % 3);
        logprobs[2][id] = NAN;
    }
    for (int i = 0; i < DRAWS; i++)
        draws[i] = (wf_draw){i % 3, i % 2 ? WIDTH : 513, shares[i / 3 % 7],
                             fmin(fmax(places[i / 21] + nudge, 0), places[5])};
    on_device d = {device};
    wf_sample_args args = {draws, on_device_copy(&d, logprobs, sizeof logprobs), DRAWS, WIDTH};
    args.workspace = on_device_copy(&d, NULL, device->kernels->sample_workspace(device, &args));
    device->kernels->sample(device, &args);
    on_device_close(&d);
}

/* Rounding may move the border between two ids a little. */
static void draws_are_the_cpus(void **state) {
    (void)state;
    static wf_draw on_gpu[DRAWS], below[DRAWS], above[DRAWS];
    draw_on(open_gpu_or_skip(), on_gpu, 0);
    draw_on(open_or_skip(NULL, 1), below, -1e-6);
    draw_on(open_or_skip(NULL, 1), above, 1e-6);
    for (int i = 0; i < DRAWS; i++) {
        const wf_draw *expected = on_gpu[i].id == below[i].id ? &below[i] : &above[i];
        assert_int_equal(on_gpu[i].id, expected->id);
        assert_true(expected->id < 0 || on_gpu[i].logprob == expected->logprob);
    }
}

enum {
    VALUES = 9 * WF_QUANTIZED_BLOCK + 5
};

/* The packed words, the residual, and twice what they unpack as. */
static void quantize_on(wf_device *device, float out[3][VALUES]) {
    static const float scales[] = {1, 0, 1e-39F, 3e38F, 1e-3F};
    for (int i = 0; i < VALUES; i++)
        out[1][i] = trial_direction(i) * scales[i / WF_QUANTIZED_BLOCK % 5];
    out[1][5 * WF_QUANTIZED_BLOCK + 3] = INFINITY;
    out[1][9 * WF_QUANTIZED_BLOCK - 1] = NAN;
    on_device d = {device};
    float *arrays[3];
    for (int i = 0; i < 3; i++)
        arrays[i] = on_device_copy(&d, out[1], sizeof out[1]);
    device->kernels->quantize(device, &(wf_quantize_args){arrays[0], arrays[1], arrays[1], VALUES});
    for (int round = 0; round < 2; round++)
        device->kernels->dequantize(device,
                                    &(wf_dequantize_args){arrays[2], arrays[0], VALUES, round});
    for (int i = 0; i < 3; i++)
        on_device_read(out[i], &d, arrays[i], VALUES, WF_DTYPE_F32);
    on_device_close(&d);
}

static void int8_has_the_cpus_bits(void **state) {
    (void)state;
    static float on_gpu[3][VALUES], on_cpu[3][VALUES];
    quantize_on(open_gpu_or_skip(), on_gpu);
    quantize_on(open_or_skip(NULL, 1), on_cpu);
    for (int array = 0; array < 3; array++)
        for (int i = 0; i < VALUES; i++) {
            bool is_code =
                array == 0 && i > VALUES / WF_QUANTIZED_BLOCK && i < wf_quantized_words(VALUES);
            if (is_code || !isnan(on_cpu[array][i]) || !isnan(on_gpu[array][i]))
                assert_memory_equal(&on_gpu[array][i], &on_cpu[array][i], sizeof(float));
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_both_types(the_kv_cache_changes_no_bit),
        test_in_both_types(a_nan_stays_in_its_document),
        cmocka_unit_test(draws_are_the_cpus),
        cmocka_unit_test(int8_has_the_cpus_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
