#include "text/added.h"

#include "base/log.h"
#include "base/memory.h"
#include "text/step.h"
#include "text/unicode.h"

#include <string.h>

static weft_status read_flags(wf_added_token *token, const json_t *json) {
    WF_TRY(wf_field_boolean(&token->special, json, "special"));
    token->normalized = !token->special;
    WF_TRY(wf_field_boolean(&token->normalized, json, "normalized"));
    WF_TRY(wf_field_boolean(&token->single_word, json, "single_word"));
    WF_TRY(wf_field_boolean(&token->lstrip, json, "lstrip"));
    return wf_field_boolean(&token->rstrip, json, "rstrip");
}

/* Like `tokenizers`, this goes by the vocabulary or the next free id, not by the id written. */
static weft_status read_token(wf_added_tokens *out, int32_t *next_id, const json_t *json,
                              const wf_bpe *bpe) {
    wf_added_token token = {0};
    wf_bytes content;
    int32_t written_id, index;
    WF_TRY(wf_field_bytes(&content, json, "content"));
    WF_TRY(wf_json_token_id(&written_id, wf_field(json, "id")));
    WF_TRY(read_flags(&token, json));
    if (content.length == 0)
        return WEFT_OK;
    size_t known = out->contents.count;
    WF_TRY(wf_strings_add(&index, &out->contents, content));
    token.id = (size_t)index < known ? out->items[index].id : wf_bpe_id(bpe, content);
    if (token.id < 0)
        token.id = (*next_id)++;
    if (token.id != written_id)
        wf_log_warning("the added token \"%s\" is listed with id %d, but gets id %d, as it does "
                       "in the tokenizers library",
                       content.data, written_id, token.id);
    out->items[index] = token;
    out->id_limit = (int32_t)wf_max(out->id_limit, token.id + 1);
    return wf_pairs_set(&out->index_of_id, token.id, 0, index);
}

weft_status wf_added_tokens_read(wf_added_tokens *out, const json_t *root, const wf_bpe *bpe) {
    const json_t *list = NULL;
    if (wf_field(root, "added_tokens"))
        WF_TRY(wf_field_array(&list, root, "added_tokens"));
    WF_TRY(WF_NEW(out->items, json_array_size(list)));
    int32_t next_id = (int32_t)bpe->tokens.count;
    for (size_t i = 0; i < json_array_size(list); i++) {
        weft_status status = read_token(out, &next_id, json_array_get(list, i), bpe);
        if (status != WEFT_OK)
            return wf_fail_within(status, "added_tokens[%zu]", i);
    }
    return WEFT_OK;
}

void wf_added_tokens_release(wf_added_tokens *tokens) {
    for (size_t i = 0; i < tokens->contents.count; i++)
        wf_buffer_release(&tokens->items[i].text);
    wf_strings_release(&tokens->contents);
    wf_pairs_release(&tokens->index_of_id);
    wf_free(tokens->items);
}

static void bind(wf_token_finder *finder, uint8_t first, uint8_t second) {
    finder->binds[first][second / 8] |= (uint8_t)(1U << second % 8);
}

/* A token depends on its own neighbouring bytes, and a single word on what precedes it. What
 * follows any token starts a new piece, which WF_PLACE_CUT would deny. */
static void bind_token(wf_token_finder *finder, const wf_added_token *token, wf_bytes text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t i = 1; i < text.length; i++)
        bind(finder, bytes[i - 1], bytes[i]);
    memset(finder->binds[bytes[text.length - 1]], 0xff, sizeof finder->binds[0]);
    for (int before = 0; token->single_word && before < 256; before++)
        bind(finder, (uint8_t)before, bytes[0]);
}

weft_status wf_token_finder_add(wf_token_finder *finder, const wf_added_token *token) {
    wf_bytes text = {token->text.data, token->text.length};
    if (text.length == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "added token %d is empty once normalized", token->id);
    int32_t node = 0;
    for (size_t i = 0; i < text.length; i++) {
        int32_t child = wf_pairs_find(&finder->children, node, (uint8_t)text.data[i]);
        if (child < 0) {
            child = (int32_t)finder->children.count + 1;
            WF_TRY(WF_RESERVE(finder->tokens, finder->node_capacity, child + 1));
            WF_TRY(wf_pairs_set(&finder->children, node, (uint8_t)text.data[i], child));
            finder->tokens[child] = NULL;
        }
        node = child;
    }
    if (!finder->tokens[node])
        finder->tokens[node] = token;
    finder->starts_token[(uint8_t)text.data[0]] = true;
    bind_token(finder, token, text);
    return WEFT_OK;
}

void wf_token_finder_release(wf_token_finder *finder) {
    wf_pairs_release(&finder->children);
    wf_free((void *)finder->tokens);
}

/* The longest token at the first place, from `from` on, that has one. */
static const wf_added_token *next_token(wf_span *found, const wf_token_finder *finder,
                                        wf_bytes text, size_t from) {
    const wf_added_token *token = NULL;
    for (size_t start = from; !token && start < text.length; start++) {
        if (!finder->starts_token[(uint8_t)text.data[start]])
            continue;
        int32_t node = 0;
        for (size_t at = start; at < text.length; at++) {
            node = wf_pairs_find(&finder->children, node, (uint8_t)text.data[at]);
            if (node < 0)
                break;
            if (finder->tokens[node]) {
                token = finder->tokens[node];
                *found = (wf_span){start, at + 1};
            }
        }
    }
    return token;
}

static bool touches_word(wf_bytes text, wf_span span) {
    return (span.start > 0 && wf_is_word(wf_utf8_previous(text.data, &span.start))) ||
           (span.end < text.length && wf_is_word(wf_utf8_next(text.data, &span.end)));
}

static size_t spaces_start(wf_bytes text, size_t at, size_t lowest) {
    for (size_t next = at; at > lowest && wf_is_space(wf_utf8_previous(text.data, &next));)
        at = next;
    return at > lowest ? at : lowest;
}

static size_t spaces_end(wf_bytes text, size_t at) {
    for (size_t next = at; at < text.length && wf_is_space(wf_utf8_next(text.data, &next));)
        at = next;
    return at;
}

/* The search goes on from a token's own end, so, as in `tokenizers`, a token made of spaces is
 * still found among those that the one before it took. */
static weft_status find_tokens(wf_run *run, const wf_step *step, const wf_piece *piece) {
    wf_bytes text = piece->text;
    wf_span found = {0, 0};
    size_t done = 0, stripped = 0;
    for (const wf_added_token *token;
         (token = next_token(&found, step->finder, text, found.end));) {
        if (token->single_word && touches_word(text, found))
            continue;
        if (token->rstrip && found.end > stripped)
            stripped = spaces_end(text, found.end);
        size_t start = token->lstrip ? spaces_start(text, found.start, done) : found.start;
        size_t end = token->rstrip ? stripped : found.end;
        if (done < start) {
            wf_piece before = wf_piece_slice(piece, done, start);
            WF_TRY(wf_run_from(run, step + 1, &before));
        }
        if (start < end && run->take_token) {
            wf_piece taken = wf_piece_slice(piece, start, end);
            WF_TRY(run->take_token(run->user, token->id, &taken));
        }
        done = end;
    }
    wf_piece rest = wf_piece_slice(piece, done, text.length);
    return wf_run_from(run, step + 1, &rest);
}

/* No token lies across the cut or ends at it, and no run of spaces that one could take does. */
static bool finder_allows_cut(wf_cut *cut, const wf_step *step) {
    wf_utf8 before = wf_utf8_of(cut->before);
    uint8_t first = (uint8_t)before.data[before.length - 1];
    uint8_t second = (uint8_t)wf_utf8_of(cut->after[0]).data[0];
    return !wf_is_space(cut->before) && !(step->finder->binds[first][second / 8] >> second % 8 & 1);
}

const wf_step_kind wf_step_find_tokens = {find_tokens, finder_allows_cut};
