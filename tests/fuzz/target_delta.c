/* A byte that chooses bf16 if it is odd, and a delta without its heading, for two tensors of 3 and
 * 600 elements. The input also serves as new weights, whose own delta must lose nothing. */
#include "fuzz.h"

#include "sync/delta.h"

#include <string.h>

enum {
    HEAD = 8,
    HEADING = 8 + 4 + 2 * (WEFT_DIGEST_SIZE - 1)
};

static struct versions {
    weft_weights *base, *target, *rebuilt;
    size_t size;
    wf_buffer unchanged; /* a delta, for its heading */
} by_type[2];

static weft_weights *allocate(wf_dtype dtype) {
    int64_t width = wf_dtype_size(dtype);
    wf_sync_tensor tensors[] = {{{"a", dtype, {1, {3}}}, 0, HEAD, 3 * width},
                                {{"b", dtype, {2, {2, 300}}}, 0, HEAD + 3 * width, 600 * width}};
    wf_sync_contents contents = {1, 0,       &(wf_sync_file){"f", HEAD + 603 * width, HEAD},
                                 1, tensors, 2};
    wf_buffer text = {0};
    weft_weights *weights;
    assert_ok(wf_sync_manifest_format(&text, &contents));
    assert_ok(wf_weights_allocate(&weights, text.data, text.length));
    wf_buffer_release(&text);
    return weights;
}

static void open_versions(void) {
    for (struct versions *v = by_type; v < by_type + 2; v++) {
        wf_dtype dtype = v == by_type ? WF_DTYPE_F32 : WF_DTYPE_BF16;
        *v = (struct versions){allocate(dtype), allocate(dtype), allocate(dtype)};
        v->size = (size_t)v->base->read->contents.files[0].bytes;
        assert_ok(wf_delta_make(&v->unchanged, v->target, v->base, 1));
    }
}

static void close_versions(void) {
    for (struct versions *v = by_type; v < by_type + 2; v++) {
        weft_weights_free(v->base);
        weft_weights_free(v->target);
        weft_weights_free(v->rebuilt);
        wf_buffer_release(&v->unchanged);
    }
}

static void check_round_trip(const struct versions *v, wf_bytes input) {
    memset(v->target->files[0], 0, v->size);
    memcpy(v->target->files[0] + HEAD, input.data,
           (size_t)wf_min((int64_t)input.length, (int64_t)v->size - HEAD));
    wf_buffer delta;
    assert_ok(wf_delta_make(&delta, v->target, v->base, 1));
    if (delta.length > 0) {
        assert_ok(wf_delta_apply(v->rebuilt, v->base, (unsigned char *)delta.data,
                                 (int64_t)delta.length, 1));
        assert_memory_equal(v->rebuilt->files[0], v->target->files[0], v->size);
    }
    wf_buffer_release(&delta);
}

static weft_status run(wf_bytes input) {
    if (input.length == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "the input is empty");
    const struct versions *v = &by_type[input.data[0] & 1];
    size_t size = HEADING + input.length - 1;
    unsigned char *delta;
    assert_ok(WF_NEW(delta, size));
    memcpy(delta, v->unchanged.data, HEADING);
    memcpy(delta + HEADING, input.data + 1, input.length - 1);
    weft_status status = wf_delta_apply(v->rebuilt, v->base, delta, (int64_t)size, 1);
    wf_free(delta);
    /* The tensors lie in a mapped page, where a sanitizer does not see beyond them. */
    static const char zeros[1024];
    assert_memory_equal(v->rebuilt->files[0], zeros, HEAD);
    assert_memory_equal(v->rebuilt->files[0] + v->size, zeros, sizeof zeros);
    if (status == WEFT_OK)
        check_round_trip(v, input);
    return status;
}

const fuzz_target fuzz_delta = {"delta", run, open_versions, close_versions};
