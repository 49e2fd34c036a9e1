#include "text/decoder.h"

#include "base/memory.h"
#include "text/pipeline.h"
#include "text/unicode.h"

#include <string.h>

typedef struct wf_decoding wf_decoding;

/* What a stage reads, writes and may use on the way. */
typedef struct pass {
    const wf_decoding *stage;
    const wf_token_list *in;
    size_t *room; /* for what all the stages insert */
    wf_token_list out;
    wf_buffer bytes;
    wf_matcher *matcher;
} pass;

struct wf_decoding {
    weft_status (*apply)(pass *p);
    wf_pattern *pattern;
    wf_buffer text;      /* the replacement, or the character to strip */
    bool drops_in_first; /* the first token's matches are dropped instead */
    size_t strip_start;
    size_t strip_stop;
};

/* Whatever has been appended to the bytes since the last token becomes the next. */
static weft_status end_token(wf_token_list *list) {
    WF_TRY(WF_RESERVE(list->ends, list->capacity, list->count + 1));
    list->ends[list->count++] = list->bytes.length;
    return WEFT_OK;
}

weft_status wf_token_list_add(wf_token_list *list, wf_bytes token) {
    WF_TRY(wf_buffer_append(&list->bytes, token.data, token.length));
    return end_token(list);
}

void wf_token_list_release(wf_token_list *list) {
    wf_buffer_release(&list->bytes);
    wf_free(list->ends);
    *list = (wf_token_list){0};
}

static wf_bytes token_at(const wf_token_list *list, size_t index) {
    size_t start = index > 0 ? list->ends[index - 1] : 0;
    return (wf_bytes){list->bytes.data + start, list->ends[index] - start};
}

static weft_status join(pass *p) {
    for (size_t i = 0; i < p->in->count; i++) {
        wf_bytes token = token_at(p->in, i);
        WF_TRY(wf_buffer_append(&p->out.bytes, p->stage->text.data, i ? p->stage->text.length : 0));
        WF_TRY(wf_buffer_append(&p->out.bytes, token.data, token.length));
    }
    return end_token(&p->out);
}

/* A token with any character outside the alphabet, such as an added one, is plain text. */
static weft_status append_spelled_bytes(wf_buffer *out, wf_bytes token) {
    size_t start = out->length;
    for (size_t at = 0; at < token.length;) {
        int byte = wf_alphabet_byte(wf_utf8_next(token.data, &at));
        if (byte < 0) {
            out->length = start;
            return wf_buffer_append(out, token.data, token.length);
        }
        WF_TRY(wf_buffer_append(out, &(uint8_t){(uint8_t)byte}, 1));
    }
    return WEFT_OK;
}

static weft_status read_spelling(pass *p) {
    for (size_t i = 0; i < p->in->count; i++)
        WF_TRY(append_spelled_bytes(&p->bytes, token_at(p->in, i)));
    if (p->bytes.length > 0)
        WF_TRY(wf_utf8_repair(&p->out.bytes, (wf_bytes){p->bytes.data, p->bytes.length}));
    return end_token(&p->out);
}

static weft_status end_fallback_run(pass *p) {
    wf_bytes run = {p->bytes.data, p->bytes.length};
    p->bytes.length = 0;
    if (run.length > 0 && wf_utf8_valid_length(run) == run.length)
        return wf_token_list_add(&p->out, run);
    for (size_t i = 0; i < run.length; i++)
        WF_TRY(wf_token_list_add(&p->out, (wf_bytes){WF_REPLACEMENT_CHARACTER, 3}));
    return WEFT_OK;
}

static weft_status read_fallback_bytes(pass *p) {
    for (size_t i = 0; i < p->in->count; i++) {
        int byte = wf_bpe_fallback_byte(token_at(p->in, i));
        if (byte >= 0) {
            WF_TRY(wf_buffer_append(&p->bytes, &(uint8_t){(uint8_t)byte}, 1));
        } else {
            WF_TRY(end_fallback_run(p));
            WF_TRY(wf_token_list_add(&p->out, token_at(p->in, i)));
        }
    }
    return end_fallback_run(p);
}

static weft_status replace_in_token(pass *p, wf_bytes token, bool drops) {
    for (wf_match match = {0};;) {
        size_t copied = match.end;
        WF_TRY(wf_pattern_next(&match, p->matcher, p->stage->pattern, token));
        WF_TRY(wf_buffer_append(&p->out.bytes, token.data + copied, match.start - copied));
        if (!match.found)
            return end_token(&p->out);
        if (drops)
            continue;
        WF_TRY(wf_room_take(p->room, p->stage->text.length));
        WF_TRY(wf_buffer_append(&p->out.bytes, p->stage->text.data, p->stage->text.length));
    }
}

static weft_status replace(pass *p) {
    WF_TRY(wf_matcher_open(&p->matcher));
    for (size_t i = 0; i < p->in->count; i++)
        WF_TRY(replace_in_token(p, token_at(p->in, i), i == 0 && p->stage->drops_in_first));
    return WEFT_OK;
}

static weft_status strip(pass *p) {
    const char *character = p->stage->text.data;
    size_t size = p->stage->text.length;
    for (size_t i = 0; i < p->in->count; i++) {
        wf_bytes token = token_at(p->in, i);
        for (size_t n = 0; n < p->stage->strip_start && token.length >= size &&
                           memcmp(token.data, character, size) == 0;
             n++)
            token = (wf_bytes){token.data + size, token.length - size};
        for (size_t n = 0; n < p->stage->strip_stop && token.length >= size &&
                           memcmp(token.data + token.length - size, character, size) == 0;
             n++)
            token.length -= size;
        WF_TRY(wf_token_list_add(&p->out, token));
    }
    return WEFT_OK;
}

/* `*out` belongs to the decoder at once, which releases whatever is then put in it. */
static weft_status add_stage(wf_decoding **out, wf_decoder *decoder, weft_status (*apply)(pass *),
                             wf_bytes text) {
    WF_TRY(WF_RESERVE(decoder->stages, decoder->capacity, decoder->count + 1));
    *out = &decoder->stages[decoder->count++];
    **out = (wf_decoding){apply};
    return wf_buffer_append(&(*out)->text, text.data, text.length);
}

static weft_status add_plain_stage(wf_decoder *decoder, weft_status (*apply)(pass *)) {
    wf_decoding *stage;
    return add_stage(&stage, decoder, apply, (wf_bytes){"", 0});
}

static weft_status read_byte_level(void *decoder, const json_t *json) {
    (void)json;
    return add_plain_stage(decoder, read_spelling);
}

static weft_status read_byte_fallback(void *decoder, const json_t *json) {
    (void)json;
    return add_plain_stage(decoder, read_fallback_bytes);
}

static weft_status read_fuse(void *decoder, const json_t *json) {
    (void)json;
    return add_plain_stage(decoder, join);
}

static weft_status read_replace(void *decoder, const json_t *json) {
    wf_bytes content;
    wf_decoding *stage;
    WF_TRY(wf_field_bytes(&content, json, "content"));
    WF_TRY(add_stage(&stage, decoder, replace, content));
    return wf_pattern_read(&stage->pattern, json);
}

static weft_status read_metaspace(void *decoder, const json_t *json) {
    wf_bytes replacement;
    wf_prepend_scheme scheme;
    wf_decoding *stage;
    WF_TRY(wf_field_character(&replacement, json, "replacement"));
    WF_TRY(wf_prepend_scheme_read(&scheme, json));
    WF_TRY(add_stage(&stage, decoder, replace, (wf_bytes){" ", 1}));
    stage->drops_in_first = scheme != WF_PREPEND_NEVER;
    return wf_pattern_literal(&stage->pattern, replacement);
}

static weft_status read_strip(void *decoder, const json_t *json) {
    wf_bytes content;
    wf_decoding *stage;
    WF_TRY(wf_field_character(&content, json, "content"));
    WF_TRY(add_stage(&stage, decoder, strip, content));
    WF_TRY(wf_field_count(&stage->strip_start, json, "start"));
    return wf_field_count(&stage->strip_stop, json, "stop");
}

static const wf_component decoders[] = {
    {"ByteLevel", read_byte_level}, {"ByteFallback", read_byte_fallback}, {"Fuse", read_fuse},
    {"Replace", read_replace},      {"Metaspace", read_metaspace},        {"Strip", read_strip},
};

weft_status wf_decoder_read(wf_decoder *out, const json_t *root) {
    static const wf_section section = {"decoder", "decoders", decoders, WF_COUNT(decoders)};
    wf_decoding *stage;
    if (!wf_field(root, section.name))
        return add_stage(&stage, out, join, (wf_bytes){" ", 1});
    return wf_section_read(out, &section, root);
}

void wf_decoder_release(wf_decoder *decoder) {
    for (size_t i = 0; i < decoder->count; i++) {
        wf_pattern_close(decoder->stages[i].pattern);
        wf_buffer_release(&decoder->stages[i].text);
    }
    wf_free(decoder->stages);
}

weft_status wf_decoder_apply(wf_token_list *tokens, const wf_decoder *decoder) {
    size_t room = wf_room_to_grow(tokens->bytes.length + tokens->count);
    for (size_t i = 0;; i++) {
        WF_TRY(wf_buffer_append(&tokens->bytes, "", 0)); /* so that even no text has an address */
        if (i == decoder->count)
            return WEFT_OK;
        pass p = {&decoder->stages[i], tokens, &room};
        weft_status status = p.stage->apply(&p);
        wf_buffer_release(&p.bytes);
        wf_matcher_close(p.matcher);
        wf_token_list_release(tokens);
        *tokens = p.out;
        WF_TRY(status);
    }
}
