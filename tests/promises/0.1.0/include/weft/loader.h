/* Files to packed batches: tokenized once into a cache, then read in an order that is a function of
 * the seed and the step. */
#ifndef WEFT_LOADER_H
#define WEFT_LOADER_H

#include <weft/batch.h>
#include <weft/settings.h>
#include <weft/tokenizer.h>

typedef struct weft_loader weft_loader;

typedef enum weft_split {
    WEFT_SPLIT_TRAIN = 0, /* data.path, less what eval.fraction holds out */
    WEFT_SPLIT_EVAL = 1   /* eval.path or the held-out part, never shuffled */
} weft_split;

typedef struct weft_loader_options {
    size_t struct_size;
    weft_split split;
    const weft_tokenizer *tokenizer; /* needed for text, and only until the loader is open */
    int64_t vocab_size;              /* ids must be below this; 0 takes the tokenizer's size */
    const int32_t *end_id;           /* ends each text when the tokenizer names no such token */
} weft_loader_options;

/* Reads data.*, eval.path, eval.fraction, train.objective, train.batch_size, train.seed and
 * run.threads. For dpo, documents 1 and 2 of a row are the chosen and the rejected side of a pair,
 * 3 and 4 the next, and so on; each has a target. For grpo, a row is one prompt with no targets,
 * short enough for grpo.max_tokens to follow it. */
WEFT_API weft_status weft_loader_open(weft_loader **out, const weft_settings *settings,
                                      const weft_loader_options *options);
WEFT_API void weft_loader_close(weft_loader *loader);

/* Counts are for one epoch; for a weighted mixture, they are the sums over its sources. */
typedef struct weft_loader_info {
    size_t struct_size;
    int64_t documents;
    int64_t tokens;
    int64_t targets;
    int64_t rows;
    int64_t row_length;
    int64_t steps_per_epoch;
    double fill_rate;     /* tokens / (rows * row_length) */
    uint64_t fingerprint; /* changes when the tokens or their targets do */
    const char *packing;  /* data.packing, worked out ("auto" if sources differ); static */
    bool has_chats;       /* some records went through the chat template */
} weft_loader_info;

WEFT_API weft_status weft_loader_get_info(weft_loader_info *out, const weft_loader *loader);

/* Reads rows [first_row, first_row + max_rows) of the batch for `step`, which counts from 1 and
 * runs on through the epochs. An epoch's last batch may be short: `out->rows` says how many rows
 * there were, and is 0 past the batch's end. The arrays are the loader's, valid until its next
 * read. */
WEFT_API weft_status weft_loader_read(weft_batch *out, weft_loader *loader, int64_t step,
                                      int64_t first_row, int64_t max_rows);

/* For each row of the latest read, which of the split's rows it is, from 0 to below `info.rows`. A
 * number means the same row in every epoch. Valid until the next read; NULL before the first. */
WEFT_API const int64_t *weft_loader_row_numbers(const weft_loader *loader);

/* For grpo, what the reward is told of a row's prompt, as a JSON object that the loader owns:
 * "prompt" (a string, messages, or null for token ids), "answer" (or null) and "record" (all its
 * fields). NULL for other objectives, and for a number that is no row's. */
WEFT_API const char *weft_loader_record(const weft_loader *loader, int64_t row_number);

/* Whether data.path holds any text, as opposed to token ids alone. */
WEFT_API weft_status weft_data_has_text(bool *out, const weft_settings *settings);

/* `text` is valid UTF-8, and is valid during the call. A failure ends the walk and is returned. */
typedef weft_status (*weft_text_fn)(const char *text, size_t length, void *user);

/* Calls `visit` with each text record of data.path, whole and in order. */
WEFT_API weft_status weft_data_each_text(const weft_settings *settings, weft_text_fn visit,
                                         void *user);

/* Learns a byte-level BPE of at most `vocab_size` tokens from the text in data.path. The same text
 * gives the same tokenizer, whatever the number of threads. */
WEFT_API weft_status weft_tokenizer_learn(weft_tokenizer **out, const weft_settings *settings,
                                          int64_t vocab_size);

#endif
