#include "sync/delta.h"

#include "base/format_version.h"
#include "base/memory.h"

#include <string.h>
#include <zstd.h>

enum {
    FORMAT_VERSION = 1,
    CHUNK = 1 << 18, /* elements */
    MOST_STREAMS = 1 + sizeof(float),
    FRAME_ROOM = ZSTD_COMPRESSBOUND(CHUNK),
    LONG_GAP = 255,
    LEVEL = 1 /* the streams have few repeats, so what counts is zstd's entropy coder */
};

typedef struct heading {
    char signature[8];
    uint32_t format;
    char base[WEFT_DIGEST_SIZE - 1], target[WEFT_DIGEST_SIZE - 1];
} heading;

typedef struct chunk {
    unsigned char *target;
    const unsigned char *base;
    uint32_t elements;
    wf_buffer made;             /* when making */
    const unsigned char *coded; /* when applying */
} chunk;

/* One thread's. */
typedef struct coder {
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    uint32_t places[CHUNK + 1];
    unsigned char streams[MOST_STREAMS][CHUNK]; /* the gaps never outnumber the elements */
    unsigned char frame[FRAME_ROOM];
} coder;

typedef struct job {
    size_t width; /* of an element */
    chunk *chunks;
    size_t count, capacity;
    coder *coders;
    int threads;
} job;

bool wf_delta_is_possible(const weft_weights *target, const weft_weights *base) {
    const wf_sync_contents *a = &target->read->contents, *b = &base->read->contents;
    bool is_alike = a->tensor_count == b->tensor_count;
    for (size_t i = 0; is_alike && i < a->tensor_count; i++) {
        const wf_tensor_entry *x = &a->tensors[i].entry, *y = &b->tensors[i].entry;
        is_alike = strcmp(x->name, y->name) == 0 && x->dtype == y->dtype &&
                   wf_shape_equal(&x->shape, &y->shape);
    }
    return is_alike;
}

static heading heading_for(const weft_weights *target, const weft_weights *base) {
    heading h = {{'W', 'E', 'F', 'T', 'D', 'L', 'T', 'A'}, FORMAT_VERSION};
    memcpy(h.base, base->read->digest, sizeof h.base);
    memcpy(h.target, target->read->digest, sizeof h.target);
    return h;
}

static weft_status begin(job *j, const weft_weights *target, const weft_weights *base,
                         int threads) {
    const wf_sync_contents *contents = &target->read->contents;
    int64_t width = wf_dtype_size(contents->tensors->entry.dtype);
    j->width = (size_t)width;
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const wf_sync_tensor *t = &contents->tensors[i];
        for (int64_t offset = 0; offset < t->bytes; offset += CHUNK * width) {
            WF_TRY(WF_RESERVE(j->chunks, j->capacity, j->count + 1));
            j->chunks[j->count++] =
                (chunk){wf_weights_at(target, t) + offset,
                        wf_weights_at(base, &base->read->contents.tensors[i]) + offset,
                        (uint32_t)wf_min(CHUNK, (t->bytes - offset) / width)};
        }
    }
    threads = wf_threads_for_bytes(threads, target->read->tensor_bytes);
    WF_TRY(WF_NEW(j->coders, threads));
    j->threads = threads;
    return WEFT_OK;
}

static void end(job *j) {
    for (int i = 0; i < j->threads; i++) {
        ZSTD_freeCCtx(j->coders[i].compressor);
        ZSTD_freeDCtx(j->coders[i].decompressor);
    }
    for (size_t i = 0; i < j->count; i++)
        wf_buffer_release(&j->chunks[i].made);
    wf_free(j->coders);
    wf_free(j->chunks);
}

/* Callers give `width` as a constant, so that these become single moves. */
static inline uint32_t load(const unsigned char *elements, size_t index, size_t width) {
    uint32_t bits = 0;
    memcpy(&bits, elements + index * width, width);
    return bits;
}

/* ---- Making ---- */

/* Fills the streams, and gives how many elements changed. */
static inline uint32_t compare(size_t *gap_count, coder *own, const chunk *c, size_t width) {
    uint32_t changed = 0, *places = own->places;
    for (uint32_t i = 0; i < c->elements; i++) {
        places[changed] = i; /* without a branch, which could not be predicted */
        changed += load(c->target, i, width) != load(c->base, i, width);
    }
    unsigned unused = 32 - 8 * (unsigned)width;
    size_t gaps = 0;
    for (uint32_t i = 0, next = 0; i < changed; next = places[i++] + 1) {
        uint32_t gap = places[i] - next;
        for (; gap >= LONG_GAP; gap -= LONG_GAP)
            own->streams[0][gaps++] = LONG_GAP;
        own->streams[0][gaps++] = (unsigned char)gap;
        uint32_t step = (load(c->target, places[i], width) - load(c->base, places[i], width))
                        << unused;
        uint32_t folded = ((step << 1) ^ (0U - (step >> 31))) >> unused;
        for (size_t byte = 0; byte < width; byte++)
            own->streams[1 + byte][i] = (unsigned char)(folded >> 8 * byte);
    }
    *gap_count = gaps;
    return changed;
}

static weft_status append_number(wf_buffer *out, size_t number) {
    return wf_buffer_append(out, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static weft_status make_chunk(size_t item, int worker, void *context) {
    const job *j = context;
    chunk *c = &j->chunks[item];
    coder *own = &j->coders[worker];
    if (memcmp(c->target, c->base, c->elements * j->width) == 0)
        return append_number(&c->made, 0);
    if (!own->compressor && !(own->compressor = ZSTD_createCCtx()))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while making a delta");
    size_t gaps;
    uint32_t changed = j->width == 2 ? compare(&gaps, own, c, 2) : compare(&gaps, own, c, 4);
    WF_TRY(append_number(&c->made, changed));
    for (size_t i = 0; changed > 0 && i <= j->width; i++) {
        size_t size = ZSTD_compressCCtx(own->compressor, own->frame, FRAME_ROOM, own->streams[i],
                                        i == 0 ? gaps : changed, LEVEL);
        if (ZSTD_isError(size))
            return wf_fail(WEFT_ERROR_MEMORY, "cannot make a delta: %s", ZSTD_getErrorName(size));
        WF_TRY(append_number(&c->made, size));
        WF_TRY(wf_buffer_append(&c->made, own->frame, size));
    }
    return WEFT_OK;
}

weft_status wf_delta_make(wf_buffer *out, const weft_weights *target, const weft_weights *base,
                          int threads) {
    *out = (wf_buffer){0};
    if (!wf_delta_is_possible(target, base))
        return WEFT_OK;
    job j = {0};
    heading h = heading_for(target, base);
    size_t size = sizeof h;
    weft_status status;
    WF_CHECK(begin(&j, target, base, threads));
    WF_CHECK(wf_share_items(j.count, j.threads, make_chunk, &j));
    for (size_t i = 0; i < j.count; i++)
        size += j.chunks[i].made.length;
    if ((int64_t)size >= target->read->tensor_bytes)
        goto done;
    WF_CHECK(WF_RESERVE(out->data, out->capacity, size + 1));
    WF_CHECK(wf_buffer_append(out, &h, sizeof h));
    for (chunk *c = j.chunks; c < j.chunks + j.count; c++) {
        WF_CHECK(wf_buffer_append(out, c->made.data, c->made.length));
        wf_buffer_release(&c->made);
    }
done:
    if (status != WEFT_OK)
        wf_buffer_release(out);
    end(&j);
    return status;
}

/* ---- Applying ---- */

static weft_status refuse_damage(void) {
    return wf_fail(WEFT_ERROR_FORMAT, "the delta is damaged or cut short");
}

static uint32_t take_number(const unsigned char **at) {
    *at += sizeof(uint32_t);
    return load(*at - sizeof(uint32_t), 0, sizeof(uint32_t));
}

/* After this, every number and frame of every chunk is known to lie inside the delta. */
static bool find_chunks(const job *j, const unsigned char *at, const unsigned char *stop) {
    const ptrdiff_t number = sizeof(uint32_t);
    for (chunk *c = j->chunks; c < j->chunks + j->count; c++) {
        c->coded = at;
        uint32_t changed, size;
        if (stop - at < number || (changed = take_number(&at)) > c->elements)
            return false;
        for (size_t i = 0; changed > 0 && i <= j->width; i++, at += size)
            if (stop - at < number || (size = take_number(&at)) > FRAME_ROOM || size > stop - at)
                return false;
    }
    return at == stop;
}

static inline bool patch(const chunk *c, const coder *own, size_t gaps, uint32_t changed,
                         size_t width) {
    size_t place = 0;
    uint32_t done = 0;
    for (const unsigned char *gap = own->streams[0]; gap < own->streams[0] + gaps; gap++) {
        place += *gap;
        if (*gap == LONG_GAP)
            continue;
        if (place >= c->elements || done == changed)
            return false;
        uint32_t folded = 0;
        for (size_t byte = 0; byte < width; byte++)
            folded |= (uint32_t)own->streams[1 + byte][done] << 8 * byte;
        uint32_t bits = load(c->base, place, width) + ((folded >> 1) ^ (0U - (folded & 1)));
        memcpy(c->target + place * width, &bits, width);
        place++;
        done++;
    }
    return done == changed;
}

static weft_status apply_chunk(size_t item, int worker, void *context) {
    const job *j = context;
    const chunk *c = &j->chunks[item];
    coder *own = &j->coders[worker];
    if (!own->decompressor && !(own->decompressor = ZSTD_createDCtx()))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while applying a delta");
    memcpy(c->target, c->base, c->elements * j->width);
    const unsigned char *at = c->coded;
    uint32_t changed = take_number(&at);
    size_t gaps = 0;
    for (size_t i = 0; changed > 0 && i <= j->width; i++) {
        uint32_t size = take_number(&at);
        size_t length = ZSTD_decompressDCtx(own->decompressor, own->streams[i], CHUNK, at, size);
        if (ZSTD_isError(length) || (i > 0 && length != changed))
            return refuse_damage();
        gaps = i == 0 ? length : gaps;
        at += size;
    }
    bool fits = j->width == 2 ? patch(c, own, gaps, changed, 2) : patch(c, own, gaps, changed, 4);
    return fits ? WEFT_OK : refuse_damage();
}

weft_status wf_delta_apply(const weft_weights *target, const weft_weights *base,
                           const unsigned char *delta, int64_t size, int threads) {
    heading expected = heading_for(target, base), found = {0};
    memcpy(&found, delta, (size_t)wf_min(size, (int64_t)sizeof found));
    if (memcmp(found.signature, expected.signature, sizeof found.signature) == 0)
        WF_TRY(wf_check_format_version("the delta", found.format, FORMAT_VERSION));
    if (size < (int64_t)sizeof expected || memcmp(&found, &expected, sizeof expected) != 0 ||
        !wf_delta_is_possible(target, base))
        return wf_fail(WEFT_ERROR_FORMAT, "the delta is damaged, or is for other weights");
    job j = {0};
    weft_status status = begin(&j, target, base, threads);
    if (status == WEFT_OK)
        status = find_chunks(&j, delta + sizeof expected, delta + size)
                     ? wf_share_items(j.count, j.threads, apply_chunk, &j)
                     : refuse_damage();
    end(&j);
    return status;
}
