/* File formats. Each cuts a stream into records, in order, and parses a record into named fields,
 * on any thread. */
#ifndef WF_DATA_FORMAT_H
#define WF_DATA_FORMAT_H

#include "config/settings.h"
#include "data/stream.h"

#include <jansson.h>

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
    bool first; /* this part starts its record */
    bool last;  /* this part ends it */
} wf_record;

static inline const char *wf_columns_text(const wf_columns *columns) {
    return columns->text ? columns->text : "text";
}

typedef struct wf_format {
    const char *name;
    const char *extensions[8];
    const char *way_out; /* for a format that Weft knows and cannot read, which has no functions */

    /* `record` holds the file's previous record, or is zeroed but for `source`. With no cutter,
     * records are whole. */
    weft_status (*next)(wf_record *record, wf_stream *stream, const wf_cutter *cutter);

    /* `*fields` is an object, to json_decref even after a failure, whose message names no place. */
    weft_status (*parse)(json_t **fields, const wf_record *record, const wf_columns *columns);

    /* A quick look that spares parsing: false only if no field holds a string. May be NULL. */
    bool (*may_hold_text)(const wf_record *record);
} wf_format;

extern const wf_format wf_format_text, wf_format_json_lines;

/* By the name's extension; plain text unless it is that of another format. Refuses a format that
 * Weft cannot read. */
weft_status wf_format_of(const wf_format **out, const char *path);

#endif
