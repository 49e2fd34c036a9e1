/* The shapes of records: which fields make one, and how they become tokens and targets. */
#ifndef WF_DATA_RECORD_H
#define WF_DATA_RECORD_H

#include "data/format.h"
#include "data/remarks.h"
#include "text/chat.h"

/* One record's tokens, or those of a part of it. */
typedef struct wf_example {
    wf_ids ids;

    /* Empty when every token is a target. Otherwise one for each id: what the position before it
     * must predict, or WEFT_NO_TARGET. A record with labels is never cut into pieces. */
    wf_ids labels;

    /* For a preference pair, where its first document ends and the second starts; otherwise 0. */
    int64_t chosen_length;

    int64_t largest_possible_id; /* in this and the record's other parts, labels included */
    int64_t padding;             /* positions that an attention mask took out */
    unsigned remarks;            /* a bit for each wf_remark_kind that the record earns */
    bool is_chat;
} wf_example;

/* What decides a record's tokens, apart from the record. */
typedef struct wf_record_rules {
    wf_columns columns;
    bool wants_pairs;                /* every record must give a chosen and a rejected answer */
    const weft_tokenizer *tokenizer; /* or NULL */
    const wf_chat *chat;             /* the tokenizer's */
    int64_t tokenizer_size;
    int32_t end_id; /* or -1 */
} wf_record_rules;

void wf_columns_digest(wf_hasher *hasher, const wf_columns *columns);

/* Replaces the contents of `out`. `encoder` is NULL when there is no tokenizer. As with the next
 * functions, a failure's message does not name the place. */
weft_status wf_record_encode(wf_example *out, const json_t *fields, const wf_record *record,
                             const wf_record_rules *rules, wf_encoder *encoder);

/* The same for the record's prompt alone, ready for a model to go on from. The object `posed` gets
 * the members that weft_loader_record lists. */
weft_status wf_record_pose(wf_example *out, json_t *posed, json_t *fields,
                           const wf_record_rules *rules, wf_encoder *encoder);
bool wf_record_has_text_prompt(const json_t *fields, const wf_columns *columns);

/* Whether the record's tokens come from a tokenizer. */
weft_status wf_record_is_text(bool *out, const json_t *fields, const wf_columns *columns);

/* The record's text, even beside token ids, as a JSON string that `fields` owns; or NULL. */
weft_status wf_record_text(const json_t **out, const json_t *fields, const wf_columns *columns);

/* The same, or for a completion or a chat all its strings, a line each. `*out` is the caller's to
 * json_decref. */
weft_status wf_record_words(json_t **out, const json_t *fields, const wf_columns *columns);

#endif
