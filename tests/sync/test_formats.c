/* Manifests and deltas, whole and damaged. */
#include "support/test.h"

#include "base/memory.h"
#include "sync/delta.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    HEAD = 8,
    SHORT = 700,
    LONG = (1 << 21) + 5 /* several chunks, and enough for two threads */
};

/* Two tensors in one file. */
static wf_buffer manifest_of(wf_dtype dtype, int64_t elements, uint64_t checksum) {
    int64_t width = wf_dtype_size(dtype), first = elements * width;
    wf_sync_file file = {"model.safetensors", HEAD + first + 3 * width, HEAD};
    wf_sync_tensor tensors[] = {{{"b", dtype, {1, {elements}}}, 0, HEAD, first, checksum},
                                {{"a", dtype, {2, {1, 3}}}, 0, HEAD + first, 3 * width}};
    wf_buffer text = {0};
    assert_ok(wf_sync_manifest_format(&text, &(wf_sync_contents){7, 5, &file, 1, tensors, 2}));
    return text;
}

static weft_status parse(const char *text, size_t size) {
    wf_sync_manifest manifest;
    weft_status status = wf_sync_manifest_parse(&manifest, text, size);
    wf_sync_manifest_release(&manifest);
    return status;
}

static void a_hostile_manifest_is_refused(void **state) {
    (void)state;
    static const struct {
        const char *from, *to, *words;
    } cases[] = {
        {"\"model.safetensors\"", "\"../model.safetensors\"", "plain name"},
        {"\"model.safetensors\"", "\"/model.safetensors\"", "plain name"},
        {"\"model.safetensors\"", "\"a/../b\"", "plain name"},
        {"\"model.safetensors\"", "\"a/..\"", "plain name"},
        {"\"model.safetensors\"", "\"a?b\"", "plain name"},
        {"\"model.safetensors\"", "\"other\"", "valid place"},
        {"\"name\": \"b\"", "\"name\": \"a\"", "twice"},
        {"\"name\": \"b\"", "\"name\": \"\\u001b[2J\"", "plain name"},
        {"\"offset\": 8", "\"offset\": -8", "valid place"},
        {"\"offset\": 8", "\"offset\": 10", "valid place"},
        {"\"offset\": 8", "\"offset\": 12", "end to end"},
        {"\"offset\": 8", "\"offset\": 9223372036854775804", "end to end"},
        {"\"bytes\": 2820", "\"bytes\": 2816", "end to end"},
        {"\"bytes\": 2800", "\"bytes\": 2804", "fit its shape"},
        {"700", "4611686018427388604", "fit its shape"}, /* which wraps to the right size */
        {"\"head_bytes\": 8", "\"head_bytes\": 8000000000", "valid size"},
        {"fp32", "int8", "neither"},
        {"\"version\": 7", "\"version\": 0", "valid version"},
        {"\"version\": 7", "\"version\": 8", "damaged"},
        {"weft-weights", "other", "does not describe"},
        {"\"format_version\": 1", "\"format_version\": 2", "upgrade"},
    };
    wf_buffer good = manifest_of(WF_DTYPE_F32, SHORT, 1);
    assert_ok(parse(good.data, good.length));
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        const char *at = strstr(good.data, cases[i].from);
        assert_non_null(at);
        char *text;
        assert_ok(wf_text_format(&text, "%.*s%s%s", (int)(at - good.data), good.data, cases[i].to,
                                 at + strlen(cases[i].from)));
        bool is_newer = strcmp(cases[i].words, "upgrade") == 0;
        assert_fails(parse(text, strlen(text)),
                     is_newer ? WEFT_ERROR_UNSUPPORTED : WEFT_ERROR_FORMAT, cases[i].words);
        wf_free(text);
    }
    wf_buffer_release(&good);
}

static void no_changed_or_missing_byte_of_a_manifest_goes_unseen(void **state) {
    (void)state;
    wf_buffer text = manifest_of(WF_DTYPE_BF16, SHORT, 1);
    for (size_t i = 0; i + 1 < text.length; i++) {
        assert_int_not_equal(parse(text.data, i), WEFT_OK);
        text.data[i] ^= 1;
        assert_int_not_equal(parse(text.data, text.length), WEFT_OK);
        text.data[i] ^= 1;
    }
    wf_buffer_release(&text);
}

/* Versions with other `checksum`s have other digests. */
static weft_weights *version_of(wf_dtype dtype, int64_t elements, uint64_t checksum) {
    wf_buffer text = manifest_of(dtype, elements, checksum);
    weft_weights *weights;
    assert_ok(wf_weights_allocate(&weights, text.data, text.length));
    wf_buffer_release(&text);
    return weights;
}

static size_t size_of(const weft_weights *weights) {
    return (size_t)weights->read->contents.files[0].bytes;
}

/* Gives one byte in `period` any value, so that differences have every size and both signs. */
static void scramble(const weft_weights *weights, uint64_t seed, uint64_t period) {
    for (size_t i = HEAD; i < size_of(weights); i++) {
        uint64_t bits = XXH3_64bits_withSeed(&i, sizeof i, seed);
        if (bits % period == 0)
            weights->files[0][i] = (unsigned char)(bits >> 56);
    }
}

typedef struct trio {
    weft_weights *base, *target, *rebuilt;
    wf_buffer delta;
} trio;

static trio make_trio(wf_dtype dtype, int64_t elements, uint64_t period) {
    trio t = {version_of(dtype, elements, 1), version_of(dtype, elements, 2),
              version_of(dtype, elements, 2)};
    scramble(t.base, 1, 1);
    memcpy(t.target->files[0], t.base->files[0], size_of(t.base));
    scramble(t.target, 2, period);
    assert_ok(wf_delta_make(&t.delta, t.target, t.base, 2));
    return t;
}

static weft_status apply(const trio *t, size_t size) {
    unsigned char *exact = malloc(size + !size); /* so that a sanitizer sees a byte too far */
    assert_non_null(exact);
    memcpy(exact, t->delta.data, size);
    weft_status status = wf_delta_apply(t->rebuilt, t->base, exact, (int64_t)size, 2);
    free(exact);
    return status;
}

static void release_trio(trio *t) {
    weft_weights_free(t->base);
    weft_weights_free(t->target);
    weft_weights_free(t->rebuilt);
    wf_buffer_release(&t->delta);
}

static void a_delta_is_lossless(void **state) {
    (void)state;
    static const uint64_t periods[] = {7, 1000, 1000000, UINT64_MAX};
    for (wf_dtype dtype = WF_DTYPE_F32; dtype <= WF_DTYPE_BF16; dtype++) {
        for (size_t i = 0; i < WF_COUNT(periods); i++) {
            trio t = make_trio(dtype, LONG, periods[i]);
            assert_in_range(t.delta.length, 1,
                            1000 + 8 * size_of(t.base) / periods[i] + LONG / 500);
            assert_ok(apply(&t, t.delta.length));
            assert_memory_equal(t.rebuilt->files[0], t.target->files[0], size_of(t.target));
            release_trio(&t);
        }
    }
}

static void a_delta_that_is_no_smaller_is_not_made(void **state) {
    (void)state;
    trio t = make_trio(WF_DTYPE_BF16, SHORT, 1);
    assert_int_equal(t.delta.length, 0);
    release_trio(&t);
}

static void a_damaged_delta_stays_in_bounds(void **state) {
    (void)state;
    trio t = make_trio(WF_DTYPE_BF16, SHORT, 20);
    size_t refused = 0;
    for (size_t i = 0; i < t.delta.length; i++) {
        assert_fails(apply(&t, i), WEFT_ERROR_FORMAT, "the delta is");
        for (int mask = 1; mask < 256; mask *= 8) {
            ((unsigned char *)t.delta.data)[i] ^= (unsigned char)mask;
            refused += apply(&t, t.delta.length) == WEFT_ERROR_FORMAT;
            ((unsigned char *)t.delta.data)[i] ^= (unsigned char)mask;
            /* The head, and the rest of the page, lie on either side of the tensors. */
            static const char zeros[1024];
            assert_memory_equal(t.rebuilt->files[0], zeros, HEAD);
            assert_memory_equal(t.rebuilt->files[0] + size_of(t.rebuilt), zeros, sizeof zeros);
        }
    }
    assert_true(refused > t.delta.length);
    weft_weights_free(t.base);
    t.base = version_of(WF_DTYPE_BF16, SHORT, 3);
    assert_fails(apply(&t, t.delta.length), WEFT_ERROR_FORMAT, "other weights");
    release_trio(&t);
}

static void a_version_too_large_for_memory_is_refused(void **state) {
    (void)state;
    wf_buffer text = manifest_of(WF_DTYPE_F32, INT64_C(1) << 50, 1);
    weft_weights *weights;
    assert_fails(wf_weights_allocate(&weights, text.data, text.length), WEFT_ERROR_MEMORY,
                 "is available");
    assert_null(weights);
    wf_buffer_release(&text);
}

static void streaming_stores_what_narrowing_does(void **state) {
    (void)state;
    static const uint32_t low_halves[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    enum {
        COUNT = 1 << 16
    };
    static float values[COUNT], copied[COUNT];
    static _Alignas(16) uint16_t streamed[COUNT + 1], narrowed[COUNT];
    for (size_t low = 0; low < WF_COUNT(low_halves); low++) {
        for (uint32_t high = 0; high < COUNT; high++)
            memcpy(&values[high], &(uint32_t){high << 16 | low_halves[low]}, sizeof(float));
        wf_dtype_narrow(narrowed, values, COUNT, WF_DTYPE_BF16);
        for (size_t shift = 0; shift < 2; shift++) {
            wf_dtype_stream(streamed + shift, values, COUNT - low, WF_DTYPE_BF16);
            assert_memory_equal(streamed + shift, narrowed, (COUNT - low) * sizeof *narrowed);
        }
        wf_dtype_stream(copied, values, COUNT - low, WF_DTYPE_F32);
        assert_memory_equal(copied, values, (COUNT - low) * sizeof *values);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hostile_manifest_is_refused),
        cmocka_unit_test(no_changed_or_missing_byte_of_a_manifest_goes_unseen),
        cmocka_unit_test(a_delta_is_lossless),
        cmocka_unit_test(a_delta_that_is_no_smaller_is_not_made),
        cmocka_unit_test(a_damaged_delta_stays_in_bounds),
        cmocka_unit_test(a_version_too_large_for_memory_is_refused),
        cmocka_unit_test(streaming_stores_what_narrowing_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
