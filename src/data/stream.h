/* A file as clean text: valid UTF-8 with no byte-order mark or NUL, whose lines end in '\n'. */
#ifndef WF_DATA_STREAM_H
#define WF_DATA_STREAM_H

#include "data/digest.h"
#include "io/file.h"

/* Zeroed, it is closed. */
typedef struct wf_stream {
    /* What has been read and not yet taken: whole characters, then a terminator. */
    const char *text;
    size_t length;
    int64_t line;       /* of text[0], from 1 */
    bool ended;         /* the file holds nothing beyond `text` */
    int64_t bytes_read; /* of the file as it is stored */
    wf_hasher *hasher;  /* of those bytes */

    wf_file file;
    const struct wf_encoding *encoding;
    wf_buffer raw;     /* read but not decoded */
    wf_buffer decoded; /* ends with `text` */
    bool after_return; /* the last character decoded was a carriage return */
} wf_stream;

/* Refuses a compressed or binary file by its first bytes. Close the stream even after a failure. */
weft_status wf_stream_open(wf_stream *out, const char *path);
void wf_stream_close(wf_stream *stream);

/* Reads until there are `length` bytes of text or the file ends. It may move `text`. */
weft_status wf_stream_want(wf_stream *stream, size_t length);

/* Moves past `length` bytes, which stay where they are until the next wf_stream_want. */
void wf_stream_take(wf_stream *stream, size_t length);

#endif
