/* From one word to its tokens, in O(n log n), remembering the words seen. */
#include "text/bpe.h"

#include "text/unicode.h"

enum {
    LONGEST_CACHED_WORD = 96,
    MOST_CACHED_WORDS = 1 << 17, /* then the cache starts afresh */
    MOST_CACHED_TOKENS = 1 << 20
};

/* The word is a linked list of these; -1 ends it either way. */
typedef struct wf_symbol {
    wf_word_token token;
    int32_t previous;
    int32_t next;
    int32_t rank; /* of the merge with the next symbol, or -1 */
} wf_symbol;

/* Room has been reserved: a word has no more symbols than bytes. */
static void add_symbol(wf_merger *merger, int32_t id, size_t length) {
    int32_t at = (int32_t)merger->symbol_count++;
    merger->symbols[at] = (wf_symbol){{id, (uint32_t)length}, at - 1, -1, -1};
    if (at > 0)
        merger->symbols[at - 1].next = at;
}

static bool add_fallback(wf_merger *merger, const wf_bpe *bpe, const char *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (bpe->fallback_ids[(uint8_t)bytes[i]] < 0)
            return false;
    for (size_t i = 0; i < length; i++)
        add_symbol(merger, bpe->fallback_ids[(uint8_t)bytes[i]], 1);
    return true;
}

static void end_unknown(wf_merger *merger, const wf_bpe *bpe, size_t *length) {
    if (*length > 0)
        add_symbol(merger, bpe->unknown_id, *length);
    *length = 0;
}

/* As in `tokenizers`, fallback bytes do not end a run of unknown characters, but overtake it. */
static void add_characters(wf_merger *merger, const wf_bpe *bpe, wf_bytes word) {
    size_t unknown_length = 0, dropped_length = 0; /* the next token's span takes in the dropped */
    for (size_t at = 0; at < word.length;) {
        size_t start = at;
        int32_t code = bpe->takes_bytes ? (uint8_t)word.data[at++] : wf_utf8_next(word.data, &at);
        int32_t id = wf_bpe_character_id(
            bpe, bpe->takes_bytes ? wf_alphabet_character((uint8_t)code) : code);
        if (id >= 0) {
            end_unknown(merger, bpe, &unknown_length);
            add_symbol(merger, id, dropped_length + at - start);
            dropped_length = 0;
        } else if (add_fallback(merger, bpe, word.data + start, at - start)) {
            continue;
        } else if (bpe->unknown_id >= 0) {
            if (!bpe->fuse_unknown)
                end_unknown(merger, bpe, &unknown_length);
            unknown_length += at - start;
        } else {
            dropped_length += at - start;
            merger->dropped = code;
            merger->has_dropped = true;
        }
    }
    end_unknown(merger, bpe, &unknown_length);
}

static weft_status consider(wf_merger *merger, const wf_bpe *bpe, int32_t at) {
    wf_symbol *symbol = &merger->symbols[at];
    symbol->rank = -1;
    if (symbol->next >= 0)
        symbol->rank =
            wf_pairs_find(&bpe->ranks, symbol->token.id, merger->symbols[symbol->next].token.id);
    return symbol->rank < 0 ? WEFT_OK : wf_heap_push(&merger->candidates, symbol->rank, at);
}

/* The lowest rank merges first, and among equals the leftmost. */
static weft_status merge_symbols(wf_merger *merger, const wf_bpe *bpe) {
    merger->candidates.count = 0;
    for (size_t at = 0; at < merger->symbol_count; at++)
        WF_TRY(consider(merger, bpe, (int32_t)at));
    while (merger->candidates.count > 0) {
        wf_heap_entry best = wf_heap_pop(&merger->candidates);
        wf_symbol *left = &merger->symbols[best.item];
        if (left->rank != best.key)
            continue; /* one of the two has merged with another since */
        wf_symbol *right = &merger->symbols[left->next];
        left->token.id = bpe->merged_ids[left->rank];
        left->token.length += right->token.length;
        left->next = right->next;
        right->rank = -1;
        if (left->next >= 0)
            merger->symbols[left->next].previous = best.item;
        WF_TRY(consider(merger, bpe, best.item));
        if (left->previous >= 0)
            WF_TRY(consider(merger, bpe, left->previous));
    }
    return WEFT_OK;
}

static weft_status find_whole_word(int32_t *id, wf_merger *merger, const wf_bpe *bpe,
                                   wf_bytes word) {
    if (bpe->takes_bytes) {
        merger->spelled.length = 0;
        WF_TRY(wf_alphabet_spell(&merger->spelled, word));
        word = (wf_bytes){merger->spelled.data, merger->spelled.length};
    }
    *id = wf_bpe_id(bpe, word);
    return WEFT_OK;
}

static weft_status make_symbols(wf_merger *merger, const wf_bpe *bpe, wf_bytes word) {
    if (word.length > INT32_MAX)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "the text has a word of %zu bytes; break it up, to under 2 GiB",
                       word.length);
    WF_TRY(WF_RESERVE(merger->symbols, merger->symbol_capacity, word.length));
    merger->symbol_count = 0;
    int32_t whole = -1;
    if (bpe->ignore_merges)
        WF_TRY(find_whole_word(&whole, merger, bpe, word));
    if (whole >= 0)
        add_symbol(merger, whole, word.length);
    else
        add_characters(merger, bpe, word);
    return merge_symbols(merger, bpe);
}

/* The tokens go after the cache's own, and are kept there if the word is short. */
static weft_status encode_new_word(const wf_word_token **tokens, size_t *count, wf_merger *merger,
                                   const wf_bpe *bpe, wf_bytes word) {
    WF_TRY(make_symbols(merger, bpe, word));
    size_t first = merger->words.count > 0 ? merger->first_tokens[merger->words.count] : 0;
    if (merger->words.count == MOST_CACHED_WORDS || first >= MOST_CACHED_TOKENS) {
        wf_strings_release(&merger->words);
        first = 0;
    }
    WF_TRY(WF_RESERVE(merger->tokens, merger->token_capacity, first + merger->symbol_count + 1));
    *tokens = merger->tokens + first;
    *count = 0;
    for (int32_t at = merger->symbol_count > 0 ? 0 : -1; at >= 0; at = merger->symbols[at].next)
        merger->tokens[first + (*count)++] = merger->symbols[at].token;
    if (word.length > LONGEST_CACHED_WORD)
        return WEFT_OK;
    int32_t index;
    WF_TRY(WF_RESERVE(merger->first_tokens, merger->first_token_capacity, merger->words.count + 2));
    WF_TRY(wf_strings_add(&index, &merger->words, word));
    merger->first_tokens[index] = (uint32_t)first;
    merger->first_tokens[index + 1] = (uint32_t)(first + *count);
    return WEFT_OK;
}

weft_status wf_merger_encode(const wf_word_token **tokens, size_t *count, wf_merger *merger,
                             const wf_bpe *bpe, wf_bytes word) {
    int32_t index = word.length <= LONGEST_CACHED_WORD ? wf_strings_find(&merger->words, word) : -1;
    if (index < 0)
        return encode_new_word(tokens, count, merger, bpe, word);
    *tokens = merger->tokens + merger->first_tokens[index];
    *count = merger->first_tokens[index + 1] - merger->first_tokens[index];
    return WEFT_OK;
}

void wf_merger_release(wf_merger *merger) {
    wf_strings_release(&merger->words);
    wf_free(merger->first_tokens);
    wf_free(merger->tokens);
    wf_free(merger->symbols);
    wf_free(merger->candidates.entries);
    wf_buffer_release(&merger->spelled);
}
