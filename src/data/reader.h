/* The records of a data set's files, one after another. */
#ifndef WF_DATA_READER_H
#define WF_DATA_READER_H

#include "data/sources.h"

/* Set the first two fields, which are borrowed, and zero the rest. */
typedef struct wf_reader {
    const wf_sources *sources;
    const wf_cutter *cutter; /* NULL keeps text files whole */

    wf_record record; /* the latest; its bytes are valid until the next */
    wf_stream stream;
    int64_t bytes_before; /* in the files that are finished */
} wf_reader;

/* Fails if a file differs from the digest that was taken of it. */
weft_status wf_reader_next(wf_reader *reader);
void wf_reader_close(wf_reader *reader);

/* How much of the files has been read, from 0 to 100. */
int wf_reader_percent(const wf_reader *reader);

/* Puts the file and line before the message of a failure, and returns `status`. */
weft_status wf_record_blame(weft_status status, const wf_sources *sources, size_t source,
                            int64_t line);

#endif
