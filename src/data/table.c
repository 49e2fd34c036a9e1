#include "data/table.h"

#include <string.h>

static bool ends_cell(char byte, const wf_dialect *dialect) {
    return byte == dialect->delimiter || byte == '\n' || byte == '\0';
}

static weft_status read_bare(wf_table_row *row, const char **at, const wf_dialect *dialect) {
    const char *start = *at;
    *at += strcspn(start, (const char[]){dialect->delimiter, '\n', '\0'});
    return wf_buffer_append(&row->cells, start, (size_t)(*at - start));
}

/* From the opening quote to past the closing one, or to the end of the text. */
static weft_status read_between_quotes(wf_table_row *row, const char **at) {
    for (bool is_doubled = true; is_doubled;) {
        const char *start = *at + 1;
        size_t length = strcspn(start, "\"");
        row->is_open = start[length] == '\0';
        *at = start + length + !row->is_open;
        is_doubled = **at == '"';
        WF_TRY(wf_buffer_append(&row->cells, start, length + is_doubled));
    }
    return WEFT_OK;
}

static weft_status read_quoted(wf_table_row *row, const char **at, const wf_dialect *dialect) {
    const char *start = *at;
    size_t before = row->cells.length;
    WF_TRY(read_between_quotes(row, at));
    *at += strspn(*at, " ");
    if (ends_cell(**at, dialect))
        return WEFT_OK;
    if (dialect->may_be_unquoted && !memchr(start, '\n', (size_t)(*at - start))) {
        row->cells.length = before;
        *at = start;
    } else {
        row->fault = "a quoted cell goes on after its closing quote; double each quote inside a "
                     "cell, as in \"a \"\"b\"\" c\"";
    }
    return read_bare(row, at, dialect);
}

weft_status wf_table_row_read(wf_table_row *out, const char *text, const wf_dialect *dialect) {
    *out = (wf_table_row){.cells = out->cells};
    out->cells.length = 0;
    const char *at = text;
    /* Joining files leaves a byte-order mark at the start of a line. */
    at += wf_text_starts_with(at, WF_BYTE_ORDER_MARK) ? strlen(WF_BYTE_ORDER_MARK) : 0;
    for (bool goes_on = true; goes_on;) {
        at += dialect->is_spaced && out->count > 0 && *at == ' ';
        bool is_quoted = *at == '"';
        size_t start = out->cells.length;
        WF_TRY(is_quoted ? read_quoted(out, &at, dialect) : read_bare(out, &at, dialect));
        WF_TRY(wf_buffer_append(&out->cells, "", 1));
        out->count++;
        const char *cell = out->cells.data + start;
        if (cell[is_quoted ? 0 : strspn(cell, " \t")]) {
            out->filled++;
            out->width = out->count;
        }
        goes_on = *at != '\n' && *at != '\0';
        at += *at != '\0';
    }
    out->length = (size_t)(at - text);
    return WEFT_OK;
}

const char *wf_table_next_cell(const char *cell) {
    return cell + strlen(cell) + 1;
}
