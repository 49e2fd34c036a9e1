/* File formats. Each cuts a stream into records, in order, and parses a record into named fields,
 * on any thread. */
#ifndef WF_DATA_FORMAT_H
#define WF_DATA_FORMAT_H

#include "config/settings.h"
#include "data/stream.h"

#include <jansson.h>

#define WF_BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    WF_LARGEST_RECORD = 256 << 20
};

/* Where a text file may be divided into parts. */
typedef struct wf_cutter {
    /* The last such place in `text`, which may end inside a character; 0 when it has none. */
    size_t (*find)(const void *user, const char *text, size_t length);
    const void *user;
} wf_cutter;

/* A record that has not been parsed. Only plain text comes in several parts. */
typedef struct wf_record {
    const char *bytes; /* NULL after the last record */
    size_t length;
    size_t source; /* which of the data set's files it is from */
    int64_t line;
    int64_t item;  /* its place in a JSON array, from 1; else 0 */
    bool first;    /* this part starts its record */
    bool last;     /* this part ends it */
    bool is_fault; /* `bytes` say what is wrong with it */
} wf_record;

static inline const char *wf_columns_text(const wf_columns *columns) {
    return columns->text ? columns->text : "text";
}

struct wf_reader;

typedef struct wf_format {
    const char *name;
    const char *extensions[8];
    const char *way_out; /* for a format that Weft knows and cannot read, which has no functions */
    const char *unit;    /* what a record's `line` counts */
    bool has_records;    /* a fault in one leaves the others good */

    /* Replaces the reader's record, which is the file's previous one or is zeroed but for `source`.
     * It fails only if the file cannot be read on, and then names the place. */
    weft_status (*next)(struct wf_reader *reader);
    void (*release)(void *state); /* if `next` gives the reader any */

    /* As wf_record_parse, for valid UTF-8. */
    weft_status (*parse)(json_t **fields, const wf_record *record, const wf_columns *columns);

    /* A quick look that spares parsing: false only if no field holds a string. May be NULL. */
    bool (*may_hold_text)(const wf_record *record);
} wf_format;

extern const wf_format wf_format_text, wf_format_json, wf_format_parquet, wf_format_csv,
    wf_format_tsv;

/* By the container, else by the extension before any of compression; plain text unless it is that
 * of another format. Refuses a format that Weft cannot read. */
weft_status wf_format_of(const wf_format **out, const char *path, const wf_container *container);

/* Refuses a record of `length` bytes or more that starts the stream's text, if that is too many. */
weft_status wf_format_check_size(const wf_stream *stream, size_t length, const char *advice);

#endif
