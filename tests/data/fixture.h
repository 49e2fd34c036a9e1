/* What the data tests share. */
#ifndef WF_TESTS_DATA_FIXTURE_H
#define WF_TESTS_DATA_FIXTURE_H

#include "support/byte_tokenizer.h"
#include "support/test.h"

#include "base/memory.h"
#include "base/text.h"

#include <weft/loader.h>

/* From "key=value key=value". */
weft_settings *make_settings(const char *assignments);

weft_status open_loader(weft_loader **out, const char *assignments, weft_loader_options options);

/* Opens the train split, with or without a tokenizer, and closes it. */
weft_status try_loader(const char *assignments, const weft_tokenizer *tokenizer);
weft_loader_info info_of(const char *assignments, const weft_tokenizer *tokenizer);

/* An epoch's rows, each array [info.rows, info.row_length]. */
typedef struct epoch {
    weft_loader_info info;
    int32_t *input_ids, *targets, *segment_ids;
} epoch;

/* Also checks the padding, the segments' numbering, and the loader's counts. `number` is from 0. */
epoch read_epoch(const char *assignments, weft_loader_options options, int64_t number);
void release_epoch(epoch *rows);

/* Compares the first epoch, unshuffled, with a picture such as "1>2 2 | 3>4 4 _ / 5>6 _ _ _ _":
 * each input with its target if it has one, "|" between documents, "_" for padding, "/" between
 * rows. */
void assert_rows(const char *assignments, const char *expected);

/* Writes an input_ids record of each length. The ids count up from 1 through the file. */
void write_counting(const char *path, const int *lengths, size_t count);

void write_bytes(const char *path, const void *bytes, size_t size);

/* Seeded words and lines, some of them outside ASCII; at least `size` bytes, to release. */
wf_buffer make_prose(uint64_t seed, size_t size);

/* The texts of data.path, each followed by "|". */
weft_status read_texts(wf_buffer *all, const char *assignments);
void assert_texts(const char *assignments, const char *expected);

/* The loader and the walk over texts must agree on what is wrong. */
void assert_refused(const char *path, weft_status status, const char *words);

#define PLAIN ((weft_loader_options){0})

#endif
