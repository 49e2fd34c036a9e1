#include "text/bpe.h"

#include "text/unicode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_UNUSED_IDS = 1 << 20 /* each takes a place in a table, and a row of a preset's embedding */
};

int32_t wf_bpe_id(const wf_bpe *bpe, wf_bytes token) {
    int32_t index = wf_strings_find(&bpe->tokens, token);
    return index < 0 ? -1 : bpe->id_of_index[index];
}

static int32_t look_up_character(const wf_bpe *bpe, int32_t code) {
    wf_utf8 character = wf_utf8_of(code);
    return wf_bpe_id(bpe, (wf_bytes){character.data, character.length});
}

int32_t wf_bpe_character_id(const wf_bpe *bpe, int32_t code) {
    return code < WF_LOW_CHARACTERS ? bpe->low_character_ids[code] : look_up_character(bpe, code);
}

int wf_bpe_fallback_byte(wf_bytes token) {
    if (token.length != 6 || memcmp(token.data, "<0x", 3) != 0 || token.data[5] != '>' ||
        strspn(token.data + 3, "0123456789ABCDEFabcdef") != 2)
        return -1;
    return (int)strtol(token.data + 3, NULL, 16);
}

/* Two characters that are tokens end and start whatever they merge into. If no merge has them at
 * its junction, nothing ever joins the sides, and each side merges as it would alone. */
bool wf_bpe_allows_cut(const wf_bpe *bpe, int32_t before, int32_t after) {
    if (bpe->takes_bytes) {
        wf_utf8 left = wf_utf8_of(before);
        before = wf_alphabet_character((uint8_t)left.data[left.length - 1]);
        after = wf_alphabet_character((uint8_t)wf_utf8_of(after).data[0]);
    }
    if (bpe->ignore_merges)
        return false;
    if (wf_bpe_character_id(bpe, before) < 0 || wf_bpe_character_id(bpe, after) < 0)
        return bpe->fallback_stands_apart;
    return wf_pairs_find(&bpe->junctions, before, after) < 0;
}

static weft_status refuse_other_models(const json_t *model) {
    const char *type = json_string_value(wf_field(model, "type"));
    if (type ? strcmp(type, "BPE") != 0 : !wf_field(model, "merges"))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s is not supported (Weft has BPE); tokenize the data beforehand and give "
                       "it as input_ids",
                       type ? type : "a model without merges");
    if (json_number_value(wf_field(model, "dropout")) > 0)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "\"dropout\" is not supported; set it to null");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < WF_COUNT(affixes); i++)
        if (json_string_length(wf_field(model, affixes[i])) > 0)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "\"%s\" is not supported; tokenize the data beforehand and give it as "
                           "input_ids",
                           affixes[i]);
    return WEFT_OK;
}

static weft_status read_vocabulary(wf_bpe *bpe, json_t *vocabulary) {
    if (json_object_size(vocabulary) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "\"vocab\" must be an object from tokens to ids");
    WF_TRY(WF_NEW(bpe->id_of_index, json_object_size(vocabulary)));
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        const char *token = json_object_iter_key(at);
        int32_t index, id;
        weft_status status = wf_json_token_id(&id, json_object_iter_value(at));
        if (status != WEFT_OK)
            return wf_fail_within(status, "the token \"%s\"", token);
        WF_TRY(wf_strings_add(&index, &bpe->tokens, (wf_bytes){token, strlen(token)}));
        bpe->id_of_index[index] = id;
        bpe->id_limit = (int32_t)wf_max(bpe->id_limit, id + 1);
    }
    if (bpe->id_limit - (int64_t)bpe->tokens.count > MOST_UNUSED_IDS)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "\"vocab\" has the id %d but only %zu tokens; number them without such gaps",
                       bpe->id_limit - 1, bpe->tokens.count);
    WF_TRY(WF_NEW(bpe->index_of_id, bpe->id_limit));
    memset(bpe->index_of_id, 0xff, (size_t)bpe->id_limit * sizeof *bpe->index_of_id);
    for (int32_t index = 0; (size_t)index < bpe->tokens.count; index++) {
        int32_t id = bpe->id_of_index[index];
        if (bpe->index_of_id[id] >= 0)
            return wf_fail(WEFT_ERROR_FORMAT, "two tokens have the id %d", id);
        bpe->index_of_id[id] = index;
    }
    return WEFT_OK;
}

static weft_status find_base_tokens(wf_bpe *bpe, const json_t *model) {
    for (int32_t code = 0; code < WF_LOW_CHARACTERS; code++)
        bpe->low_character_ids[code] = look_up_character(bpe, code);
    bpe->fallback_stands_apart = true;
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->fallback_ids[byte] = bpe->byte_fallback ? wf_bpe_id(bpe, (wf_bytes){name, 6}) : -1;
        if (bpe->fallback_ids[byte] < 0 && (byte >= 0x80 || bpe->low_character_ids[byte] < 0))
            bpe->fallback_stands_apart = false;
    }
    bpe->unknown_id = -1;
    if (!wf_field(model, "unk_token"))
        return WEFT_OK;
    wf_bytes unknown;
    WF_TRY(wf_field_bytes(&unknown, model, "unk_token"));
    bpe->unknown_id = wf_bpe_id(bpe, unknown);
    if (bpe->unknown_id < 0 && unknown.length > 0)
        return wf_fail(WEFT_ERROR_FORMAT, "the unk_token \"%s\" is not in the vocabulary",
                       unknown.data);
    return WEFT_OK;
}

/* A merge is ["a", "b"] or "a b". */
static weft_status read_merge_parts(wf_bytes *left, wf_bytes *right, const json_t *json) {
    wf_bytes both = wf_json_bytes(json);
    const char *space = both.data ? memchr(both.data, ' ', both.length) : NULL;
    if (space) {
        *left = (wf_bytes){both.data, (size_t)(space - both.data)};
        *right = (wf_bytes){space + 1, both.length - left->length - 1};
    } else {
        *left = wf_json_bytes(json_array_get(json, 0));
        *right = wf_json_bytes(json_array_get(json, 1));
    }
    if (left->length == 0 || right->length == 0 || json_array_size(json) > 2)
        return wf_fail(WEFT_ERROR_FORMAT, "it must be two tokens, as [\"a\", \"b\"] or \"a b\"");
    return WEFT_OK;
}

static weft_status read_merge(wf_bpe *bpe, wf_buffer *merged, const json_t *json, int32_t rank) {
    wf_bytes left, right;
    WF_TRY(read_merge_parts(&left, &right, json));
    merged->length = 0;
    WF_TRY(wf_buffer_append(merged, left.data, left.length));
    WF_TRY(wf_buffer_append(merged, right.data, right.length));
    int32_t left_id = wf_bpe_id(bpe, left), right_id = wf_bpe_id(bpe, right);
    bpe->merged_ids[rank] = wf_bpe_id(bpe, (wf_bytes){merged->data, merged->length});
    if (left_id < 0 || right_id < 0 || bpe->merged_ids[rank] < 0)
        return wf_fail(WEFT_ERROR_FORMAT, "\"%s\" or a half of it is not in the vocabulary",
                       merged->data);
    WF_TRY(wf_pairs_set(&bpe->ranks, left_id, right_id, rank));
    if (wf_bpe_fallback_byte(left) >= 0 || wf_bpe_fallback_byte(right) >= 0)
        bpe->fallback_stands_apart = false;
    size_t end = left.length, start = 0;
    return wf_pairs_set(&bpe->junctions, wf_utf8_previous(left.data, &end),
                        wf_utf8_next(right.data, &start), 0);
}

static weft_status read_merges(wf_bpe *bpe, const json_t *model) {
    const json_t *merges;
    WF_TRY(wf_field_array(&merges, model, "merges"));
    WF_TRY(WF_NEW(bpe->merged_ids, json_array_size(merges)));
    wf_buffer merged = {0};
    weft_status status = WEFT_OK;
    for (size_t rank = 0; status == WEFT_OK && rank < json_array_size(merges); rank++) {
        const json_t *merge = json_array_get(merges, rank);
        if (json_is_string(merge) && wf_text_starts_with(json_string_value(merge), "#version"))
            continue;
        status = read_merge(bpe, &merged, merge, (int32_t)rank);
        if (status != WEFT_OK)
            wf_error_prefix("merges[%zu]", rank);
    }
    wf_buffer_release(&merged);
    return status;
}

weft_status wf_bpe_read(wf_bpe *out, const json_t *model) {
    WF_TRY(refuse_other_models(model));
    WF_TRY(wf_field_boolean(&out->byte_fallback, model, "byte_fallback"));
    WF_TRY(wf_field_boolean(&out->fuse_unknown, model, "fuse_unk"));
    WF_TRY(wf_field_boolean(&out->ignore_merges, model, "ignore_merges"));
    WF_TRY(read_vocabulary(out, json_object_get(model, "vocab")));
    WF_TRY(find_base_tokens(out, model));
    return read_merges(out, model);
}

void wf_bpe_release(wf_bpe *bpe) {
    wf_strings_release(&bpe->tokens);
    wf_free(bpe->id_of_index);
    wf_free(bpe->index_of_id);
    wf_pairs_release(&bpe->ranks);
    wf_free(bpe->merged_ids);
    wf_pairs_release(&bpe->junctions);
}
