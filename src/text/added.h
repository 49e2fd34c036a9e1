/* Added tokens: strings that are found in the text before it is split, and never merged. */
#ifndef WF_TEXT_ADDED_H
#define WF_TEXT_ADDED_H

#include "text/bpe.h"

typedef struct wf_added_token {
    wf_buffer text; /* as it is found and decoded; the pipeline fills this in */
    int32_t id;
    bool special;
    bool normalized;  /* looked for in normalized text, and normalized itself */
    bool single_word; /* not found next to a letter, digit or underscore */
    bool lstrip;      /* takes the spaces before it */
    bool rstrip;
} wf_added_token;

/* Zeroed, it is empty. */
typedef struct wf_added_tokens {
    wf_strings contents;
    wf_added_token *items; /* [contents.count] */
    wf_pairs index_of_id;  /* (id, 0) to an index */
    int32_t id_limit;      /* the largest id plus one */
} wf_added_tokens;

weft_status wf_added_tokens_read(wf_added_tokens *out, const json_t *root, const wf_bpe *bpe);
void wf_added_tokens_release(wf_added_tokens *tokens);

/* A trie of added tokens, for wf_step_find_tokens. Zeroed, it finds none. */
typedef struct wf_token_finder {
    wf_pairs children;             /* (node, byte) to a node; the root is 0 */
    const wf_added_token **tokens; /* [node]: the token that ends there, or NULL */
    size_t node_capacity;
    bool starts_token[256];
    uint8_t binds[256][256 / 8]; /* bit [a][b]: a token may depend on byte b following byte a */
} wf_token_finder;

/* `token` is borrowed. */
weft_status wf_token_finder_add(wf_token_finder *finder, const wf_added_token *token);
void wf_token_finder_release(wf_token_finder *finder);

#endif
