/* The rows of a CSV or TSV file, quoted as in RFC 4180. */
#ifndef WF_DATA_TABLE_H
#define WF_DATA_TABLE_H

#include "data/format.h"

typedef struct wf_dialect {
    char delimiter; /* '\n' in a table of one column */
    bool is_spaced; /* a space follows each delimiter */

    /* Many TSV files have no quoting, so a cell that merely starts with a quote is as it stands. */
    bool may_be_unquoted;
} wf_dialect;

/* Zeroed, it is empty. */
typedef struct wf_table_row {
    wf_buffer cells; /* each ends in a NUL */
    size_t count;
    size_t filled;     /* cells that hold more than bare white space */
    size_t width;      /* cells up to the last of those */
    size_t length;     /* in the text, with the line's end */
    const char *fault; /* or NULL */
    bool is_open;      /* the text ends inside quotes */
} wf_table_row;

/* Reads the row that starts `text`, which ends at a NUL. */
weft_status wf_table_row_read(wf_table_row *out, const char *text, const wf_dialect *dialect);

/* The cell after this one. */
const char *wf_table_next_cell(const char *cell);

/* A wf_format's `parse`. The record is each column's name and then its cell, as cells. */
weft_status wf_table_parse(json_t **fields, const wf_record *record, const wf_columns *columns);

#endif
