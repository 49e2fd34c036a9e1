/* A file as clean text: UTF-8 with no byte-order mark or NUL, whose lines end in '\n'. */
#ifndef WF_DATA_STREAM_H
#define WF_DATA_STREAM_H

#include "data/input.h"

/* Ends the message about text that is not valid. */
#define WF_NOT_UTF8                                                                                \
    "the file is cut short, binary, or in another or in mixed encodings: save it as UTF-8 (iconv " \
    "can)"

/* Zeroed, it is closed. */
typedef struct wf_stream {
    /* What has been read and not yet taken: whole characters, then a terminator. */
    const char *text;
    size_t length;
    int64_t line;        /* of text[0], from 1 */
    bool ended;          /* the file holds nothing beyond `text` */
    int64_t legacy_line; /* the first that was read as Windows-1252, or 0 */
    wf_input input;

    const struct wf_encoding *encoding;
    bool leaves_damage;
    wf_buffer raw;     /* read but not decoded */
    wf_buffer decoded; /* ends with `text` */
    bool after_return; /* the last character decoded was a carriage return */
} wf_stream;

/* With `leaves_damage`, bad UTF-8 stays in the text for the caller to find, who may then lose only
 * a record. Close the stream even after a failure. */
weft_status wf_stream_open(wf_stream *out, const char *path, bool leaves_damage);
void wf_stream_close(wf_stream *stream);

/* Reads until there are `length` bytes of text or the file ends. It may move `text`. */
weft_status wf_stream_want(wf_stream *stream, size_t length);

/* Moves past `length` bytes, which stay where they are until the next wf_stream_want. */
void wf_stream_take(wf_stream *stream, size_t length);

/* Puts the file and the line of text[at] before the message of a failure, and returns `status`. */
weft_status wf_stream_blame(weft_status status, const wf_stream *stream, size_t at);

#endif
