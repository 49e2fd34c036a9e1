/* The BPE model: a vocabulary, and merges that turn a word's characters into tokens. */
#ifndef WF_TEXT_BPE_H
#define WF_TEXT_BPE_H

#include "base/heap.h"
#include "text/fields.h"

enum {
    WF_LOW_CHARACTERS = 0x200 /* Latin, and all of the byte-level alphabet */
};

/* Zeroed, it is empty. Every lookup gives -1 for what is absent. */
typedef struct wf_bpe {
    wf_strings tokens;
    int32_t *id_of_index; /* [tokens.count] */
    int32_t *index_of_id; /* [id_limit] */
    int32_t id_limit;     /* the largest id plus one */
    int32_t low_character_ids[WF_LOW_CHARACTERS];
    int32_t fallback_ids[256]; /* of <0x00> and so on, if byte_fallback */
    int32_t unknown_id;

    wf_pairs ranks;      /* (left id, right id) to the merge's place in the list */
    int32_t *merged_ids; /* [rank] */
    wf_pairs junctions;  /* holds (last character of left, first of right) for every merge */

    bool byte_fallback;
    bool fallback_stands_apart; /* it covers every character, and no merge takes its tokens */
    bool fuse_unknown;
    bool ignore_merges; /* a word that is a token stays whole */
    bool takes_bytes;   /* words come as raw bytes, yet to be spelled in the byte-level alphabet */
} wf_bpe;

weft_status wf_bpe_read(wf_bpe *out, const json_t *model);
void wf_bpe_release(wf_bpe *bpe);

int32_t wf_bpe_id(const wf_bpe *bpe, wf_bytes token);
int32_t wf_bpe_character_id(const wf_bpe *bpe, int32_t code);

/* The byte that a token such as <0x0A> stands for, or -1. */
int wf_bpe_fallback_byte(wf_bytes token);

/* Whether every word gives the same tokens when parted between these two characters. */
bool wf_bpe_allows_cut(const wf_bpe *bpe, int32_t before, int32_t after);

typedef struct wf_word_token {
    int32_t id;
    uint32_t length; /* bytes of the word */
} wf_word_token;

/* One thread's working memory, with the tokens of recent words. Zeroed, it is ready. */
typedef struct wf_merger {
    wf_strings words;
    uint32_t *first_tokens; /* [words.count + 1], into `tokens` */
    size_t first_token_capacity;
    wf_word_token *tokens;
    size_t token_capacity;

    struct wf_symbol *symbols;
    size_t symbol_count;
    size_t symbol_capacity;
    wf_heap candidates;
    wf_buffer spelled;
    int32_t dropped; /* the latest character that had no token, if `has_dropped` */
    bool has_dropped;
} wf_merger;

/* `*tokens` is valid until the next call. */
weft_status wf_merger_encode(const wf_word_token **tokens, size_t *count, wf_merger *merger,
                             const wf_bpe *bpe, wf_bytes word);
void wf_merger_release(wf_merger *merger);

#endif
