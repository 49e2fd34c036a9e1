/* The records of a data set's files, one after another. */
#ifndef WF_DATA_READER_H
#define WF_DATA_READER_H

#include "data/remarks.h"

/* Set the first three fields, which are borrowed, and zero the rest. */
typedef struct wf_reader {
    const wf_sources *sources;
    const wf_columns *columns;
    const wf_cutter *cutter; /* NULL keeps text files whole */

    wf_record record; /* the latest; its bytes are valid until the next */
    wf_stream stream;
    void *state;          /* the format's, for this file */
    int64_t bytes_before; /* in the files that are finished */
    wf_remarks remarks;
} wf_reader;

/* Fails if a file differs from the digest that was taken of it. */
weft_status wf_reader_next(wf_reader *reader);
void wf_reader_close(wf_reader *reader);

/* How much of the files has been read, from 0 to 100. */
int wf_reader_percent(const wf_reader *reader);

/* On any thread. `*fields` is an object, to json_decref even after a failure, whose message names
 * no place. */
weft_status wf_record_parse(json_t **fields, const wf_record *record, const wf_sources *sources,
                            const wf_columns *columns);

/* Settles the outcome of parsing and using a record. A bad one is counted in `remarks` if the
 * sources skip those; any other failure gets the record's place before its message. */
weft_status wf_record_settle(weft_status status, wf_remarks *remarks, const wf_record *record,
                             const wf_sources *sources);

/* Puts the file and line before the message of a failure, and returns `status`. */
weft_status wf_record_blame(weft_status status, const wf_sources *sources, size_t source,
                            int64_t line);

#endif
