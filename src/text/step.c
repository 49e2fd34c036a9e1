#include "text/step.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <string.h>

/* Normalizing and spelling a real tokenizer's worst text insert about 33 times its bytes. */
enum {
    MOST_GROWTH = 256
};

size_t wf_room_to_grow(size_t length) {
    return MOST_GROWTH * (length + MOST_GROWTH);
}

weft_status wf_room_take(size_t *room, size_t bytes) {
    if (bytes > *room)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "the tokenizer makes this text over %d times as long; check the "
                       "replacements in its tokenizer.json",
                       MOST_GROWTH);
    *room -= bytes;
    return WEFT_OK;
}

static weft_status span_characters(wf_rewrite *out, wf_bytes text) {
    WF_TRY(WF_RESERVE(out->spans, out->span_capacity, text.length));
    for (size_t at = 0; at < text.length;) {
        wf_span span = {at, at};
        wf_utf8_next(text.data, &span.end);
        while (at < span.end)
            out->spans[at++] = span;
    }
    return WEFT_OK;
}

weft_status wf_run_text(wf_run *run, wf_bytes text, bool starts_document, bool with_spans) {
    WF_TRY(wf_utf8_check(text));
    if (!run->matcher)
        WF_TRY(wf_matcher_open(&run->matcher));
    if (with_spans)
        WF_TRY(span_characters(&run->original, text));
    run->starts_document = starts_document;
    run->room = wf_room_to_grow(text.length);
    wf_piece piece = {text, with_spans ? run->original.spans : NULL,
                      starts_document ? WF_PLACE_START : WF_PLACE_CUT};
    return wf_run_from(run, run->first, &piece);
}

void wf_run_release(wf_run *run) {
    wf_matcher_close(run->matcher);
    wf_free(run->original.spans);
    for (size_t i = 0; i < WF_MOST_STEPS; i++) {
        wf_buffer_release(&run->rewrites[i].text);
        wf_free(run->rewrites[i].spans);
    }
    wf_free(run->characters);
}

wf_rewrite *wf_rewrite_begin(wf_run *run, const wf_step *step) {
    wf_rewrite *out = &run->rewrites[step - run->first];
    out->text.length = 0;
    out->room = &run->room;
    return out;
}

weft_status wf_rewrite_copy(wf_rewrite *out, const wf_piece *source, size_t start, size_t end) {
    if (source->spans && start < end) {
        WF_TRY(WF_RESERVE(out->spans, out->span_capacity, out->text.length + end - start));
        memcpy(out->spans + out->text.length, source->spans + start,
               (end - start) * sizeof(wf_span));
    }
    return wf_buffer_append(&out->text, source->text.data + start, end - start);
}

weft_status wf_rewrite_insert(wf_rewrite *out, wf_bytes text, const wf_piece *source,
                              size_t origin) {
    WF_TRY(wf_room_take(out->room, text.length));
    if (source->spans) {
        WF_TRY(WF_RESERVE(out->spans, out->span_capacity, out->text.length + text.length));
        for (size_t i = 0; i < text.length; i++)
            out->spans[out->text.length + i] = source->spans[origin];
    }
    return wf_buffer_append(&out->text, text.data, text.length);
}

weft_status wf_rewrite_pass_on(wf_run *run, const wf_step *step, const wf_piece *source) {
    const wf_rewrite *out = &run->rewrites[step - run->first];
    wf_piece piece = {
        {out->text.data, out->text.length}, source->spans ? out->spans : NULL, source->place};
    return wf_run_from(run, step + 1, &piece);
}
