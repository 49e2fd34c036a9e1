/* gzip and zstd. A file may hold several members, as joining files leaves. */
#include "data/input.h"

#include "base/memory.h"

#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    BLOCK_SIZE = 64 << 10,
    GZIP_WINDOW = MAX_WBITS + 16, /* 16 asks for gzip's header and checksum */
    LARGEST_ZSTD_WINDOW_LOG = 31  /* what zstd --long can write */
};

typedef struct expander {
    const char *name;

    /* Moves bytes from `in` to `out`, and keeps `inside_member` true. */
    weft_status (*step)(struct expander *self, ZSTD_outBuffer *out);
    z_stream gzip;
    ZSTD_DStream *zstd;
    bool inside_member;
    ZSTD_inBuffer in; /* a view of `block` */
    char block[BLOCK_SIZE];
} expander;

static weft_status out_of_memory(void) {
    return wf_fail(WEFT_ERROR_MEMORY, "out of memory while decompressing");
}

static weft_status refuse_damage(const expander *self, const char *reason) {
    return wf_fail(WEFT_ERROR_FORMAT, "the %s data is damaged (%s); fetch or compress it again",
                   self->name, reason);
}

static weft_status step_gzip(expander *self, ZSTD_outBuffer *out) {
    ZSTD_inBuffer *in = &self->in;
    /* Block devices and tar pad a file with zeros, which gzip itself accepts. */
    while (!self->inside_member && in->pos < in->size && self->block[in->pos] == '\0')
        in->pos++;
    if (!self->inside_member && in->pos == in->size)
        return WEFT_OK;
    z_stream *gzip = &self->gzip;
    gzip->next_in = (Bytef *)self->block + in->pos;
    gzip->avail_in = (uInt)(in->size - in->pos);
    gzip->next_out = (Bytef *)out->dst + out->pos;
    gzip->avail_out = (uInt)(out->size - out->pos);
    int result = inflate(gzip, Z_NO_FLUSH);
    in->pos = in->size - gzip->avail_in;
    out->pos = out->size - gzip->avail_out;
    self->inside_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        result = inflateReset(gzip);
    if (result == Z_OK || result == Z_BUF_ERROR)
        return WEFT_OK;
    return result == Z_MEM_ERROR ? out_of_memory()
                                 : refuse_damage(self, gzip->msg ? gzip->msg : zError(result));
}

static weft_status step_zstd(expander *self, ZSTD_outBuffer *out) {
    size_t result = ZSTD_decompressStream(self->zstd, out, &self->in);
    self->inside_member = result != 0;
    if (!ZSTD_isError(result))
        return WEFT_OK;
    return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation
               ? out_of_memory()
               : refuse_damage(self, ZSTD_getErrorName(result));
}

static weft_status begin(expander **out, wf_input *input, const char *name) {
    WF_TRY(WF_NEW(*out, 1));
    input->state = *out;
    (*out)->name = name;
    (*out)->in.src = (*out)->block;
    return WEFT_OK;
}

static weft_status open_gzip(wf_input *input) {
    expander *self;
    WF_TRY(begin(&self, input, "gzip"));
    self->step = step_gzip;
    return inflateInit2(&self->gzip, GZIP_WINDOW) == Z_OK ? WEFT_OK : out_of_memory();
}

static weft_status open_zstd(wf_input *input) {
    expander *self;
    WF_TRY(begin(&self, input, "zstd"));
    self->step = step_zstd;
    self->zstd = ZSTD_createDStream();
    if (!self->zstd)
        return out_of_memory();
    ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, LARGEST_ZSTD_WINDOW_LOG);
    return WEFT_OK;
}

static weft_status expand(size_t *count, char *bytes, size_t capacity, wf_input *input) {
    expander *self = input->state;
    ZSTD_outBuffer out = {.dst = bytes, .size = capacity};
    while (out.pos < capacity) {
        if (self->in.pos == self->in.size) {
            self->in.pos = 0;
            WF_TRY(wf_input_read_stored(&self->in.size, self->block, BLOCK_SIZE, input));
        }
        bool is_spent = self->in.size == 0;
        if (is_spent && !self->inside_member)
            break;
        size_t before = out.pos;
        weft_status status = self->step(self, &out);
        if (status != WEFT_OK)
            return wf_fail_within(status, "%s", input->file.path);
        if (is_spent && self->inside_member && out.pos == before)
            return wf_fail(WEFT_ERROR_FORMAT,
                           "%s: the %s data is cut short; fetch or compress it again",
                           input->file.path, self->name);
    }
    *count = out.pos;
    return WEFT_OK;
}

/* Both libraries accept a stream that was never started. */
static void close_expander(void *state) {
    expander *self = state;
    inflateEnd(&self->gzip);
    ZSTD_freeDStream(self->zstd);
    wf_free(self);
}

const wf_container wf_container_gzip = {open_gzip, expand, close_expander};
const wf_container wf_container_zstd = {open_zstd, expand, close_expander};
