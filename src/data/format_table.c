/* CSV and TSV. */
#include "data/reader.h"

#include "base/memory.h"
#include "data/field_kind.h"
#include "data/table.h"

#include <string.h>
#include <strings.h>

#define DELIMITERS ",;\t|"

enum {
    SAMPLE_SIZE = 256 << 10,
    SAMPLE_ROWS = 20, /* that are not blank, among which the header must be */
    MOST_COLUMNS = 16384,
    LONGEST_NAME = 255
};

typedef struct table_file {
    wf_dialect dialect;
    wf_table_row header, row;
    struct column *columns; /* [header.width] */
    bool reads_any;
    wf_buffer record;
} table_file;

typedef struct column_name {
    char text[LONGEST_NAME + 1];
} column_name;

struct column {
    column_name name;
    bool is_read;
};

/* Without the spaces around it, which a spreadsheet does not show. */
static column_name name_of(const char *cell) {
    static const char no_break_space[] = "\xc2\xa0";
    while (*cell == ' ' || wf_text_starts_with(cell, no_break_space))
        cell += *cell == ' ' ? 1 : 2;
    column_name name = {0};
    size_t length = strnlen(cell, LONGEST_NAME);
    while (length > 0 && (cell[length] & 0xc0) == 0x80)
        length--;
    memcpy(name.text, cell, length);
    while (wf_text_ends_with(name.text, " ") || wf_text_ends_with(name.text, no_break_space)) {
        length -= name.text[length - 1] == ' ' ? 1 : 2;
        name.text[length] = '\0';
    }
    return name;
}

/* ---- Finding the header ---- */

/* A row that might be the header. */
typedef struct candidate {
    wf_dialect dialect;
    size_t start; /* in the stream's text */
    size_t known; /* cells that name a field of some record */
    size_t filled;
} candidate;

static size_t count_known(const wf_table_row *row, const wf_columns *columns) {
    size_t known = 0;
    const char *cell = row->cells.data;
    for (size_t i = 0; i < row->width && !row->fault; i++, cell = wf_table_next_cell(cell))
        known += wf_field_kind_of(name_of(cell).text, columns) != WF_FIELD_UNREAD;
    return known;
}

/* The first row that names a field, unless it has one cell and so may be the title of the next.
 * Failing that the first of several cells, so that the refusal lists the table's columns. */
static weft_status find_candidate(candidate *out, wf_table_row *row, const wf_reader *reader,
                                  wf_dialect dialect) {
    const char *text = reader->stream.text;
    *out = (candidate){.dialect = dialect};
    for (size_t at = 0, rows = 0; text[at] && rows < SAMPLE_ROWS; at += row->length) {
        WF_TRY(wf_table_row_read(row, text + at, &dialect));
        if (row->filled == 0)
            continue;
        rows++;
        candidate next = {dialect, at, count_known(row, reader->columns), row->filled};
        if (out->known > 0) {
            if (out->filled == 1 && next.known > 1)
                *out = next;
            break;
        }
        if (next.known > 0 || out->filled == 0 || (out->filled == 1 && next.filled > 1))
            *out = next;
    }
    return WEFT_OK;
}

/* Tries each delimiter, with and without a space after it. Of equals, the first wins. */
static weft_status find_header(candidate *out, wf_table_row *row, const wf_reader *reader,
                               const char *delimiters) {
    for (size_t i = 0; delimiters[i / 2]; i++) {
        char delimiter = delimiters[i / 2];
        candidate next;
        WF_TRY(
            find_candidate(&next, row, reader, (wf_dialect){delimiter, i % 2, delimiter == '\t'}));
        if (i == 0 || next.known > out->known ||
            (next.known == out->known && (next.known == 0 || next.start <= out->start) &&
             next.filled > out->filled))
            *out = next;
    }
    return WEFT_OK;
}

/* As in "prompt, completion". */
static bool is_spaced(const wf_table_row *header) {
    const char *cell = header->cells.data;
    for (size_t i = 1; i < header->width; i++)
        if (*(cell = wf_table_next_cell(cell)) != ' ')
            return false;
    return header->width > 1;
}

/* Excel's first line, such as sep=; */
static void take_separator_line(char *delimiters, wf_stream *stream) {
    const char *line = stream->text + (stream->text[0] == '"');
    if (strncasecmp(line, "sep=", 4) != 0 || !line[4] || line[4] == '\n')
        return;
    const char *end = line + 5 + strspn(line + 5, "\"" DELIMITERS);
    if (*end != '\n')
        return;
    delimiters[0] = line[4];
    delimiters[1] = '\0';
    wf_stream_take(stream, (size_t)(end + 1 - stream->text));
}

/* ---- Rows ---- */

/* Reads the row at the start of the stream, and leaves it there. */
static weft_status peek_row(wf_table_row *out, wf_stream *stream, const wf_dialect *dialect) {
    for (size_t wanted = 1;;
         wanted = (size_t)wf_min(2 * (int64_t)stream->length, WF_LARGEST_RECORD) + 1) {
        WF_TRY(wf_stream_want(stream, wanted));
        WF_TRY(wf_table_row_read(out, stream->text, dialect));
        WF_TRY(wf_format_check_size(stream, out->length + 1,
                                    "close any quote that it leaves open, or split it"));
        if (out->length < stream->length || stream->ended)
            break;
    }
    if (!out->is_open)
        return WEFT_OK;
    wf_error_set("a quote is never closed: the file is cut short, or a cell that starts with a "
                 "quote must itself be quoted, with its quotes doubled");
    return wf_stream_blame(WEFT_ERROR_FORMAT, stream, 0);
}

static weft_status name_columns(table_file *self, const wf_columns *names) {
    if (self->header.width > MOST_COLUMNS)
        return wf_fail(WEFT_ERROR_FORMAT, "the header has more than the limit of %d columns",
                       MOST_COLUMNS);
    WF_TRY(WF_NEW(self->columns, self->header.width));
    const char *cell = self->header.cells.data;
    for (size_t i = 0; cell && i < self->header.width; i++, cell = wf_table_next_cell(cell)) {
        struct column *column = &self->columns[i];
        column->name = name_of(cell);
        column->is_read = wf_field_kind_of(column->name.text, names) != WF_FIELD_UNREAD;
        self->reads_any |= column->is_read;
    }
    return WEFT_OK;
}

static weft_status begin_file(wf_reader *reader, bool is_tsv) {
    wf_stream *stream = &reader->stream;
    table_file *self;
    WF_TRY(WF_NEW(self, 1));
    reader->state = self;
    WF_TRY(wf_stream_want(stream, SAMPLE_SIZE));
    char delimiters[] = DELIMITERS;
    take_separator_line(delimiters, stream);
    candidate header = {0};
    WF_TRY(find_header(&header, &self->row, reader, delimiters));
    self->dialect = header.dialect;
    for (size_t at = 0; at < header.start; at += self->row.length) {
        WF_TRY(wf_table_row_read(&self->row, stream->text, &self->dialect));
        if (self->row.filled > 0)
            wf_remarks_add(&reader->remarks, WF_REMARK_TITLE, reader->record.source, stream->line);
        wf_stream_take(stream, self->row.length);
    }
    WF_TRY(peek_row(&self->header, stream, &self->dialect));
    if (is_spaced(&self->header)) {
        self->dialect.is_spaced = true;
        WF_TRY(peek_row(&self->header, stream, &self->dialect));
    }
    weft_status status = name_columns(self, reader->columns);
    if (status != WEFT_OK)
        return wf_stream_blame(status, stream, 0);
    /* A lone column does not show its delimiter, and is quoted only where that one appears. */
    if (self->header.count == 1 && self->reads_any)
        self->dialect = (wf_dialect){.delimiter = '\n', .may_be_unquoted = is_tsv};
    wf_stream_take(stream, self->header.length);
    return WEFT_OK;
}

/* As joining files does. In a lone column it may as well be data. */
static bool repeats_header(const table_file *self) {
    const wf_buffer *row = &self->row.cells, *header = &self->header.cells;
    return self->header.filled > 1 && row->length == header->length &&
           memcmp(row->data, header->data, row->length) == 0;
}

static bool is_malformed(const table_file *self) {
    const wf_table_row *header = &self->header, *row = &self->row;
    return row->fault || row->count < header->width || row->width > header->width;
}

/* Such as a row of units or of totals. */
static bool is_unfilled(const table_file *self) {
    const char *cell = self->row.cells.data;
    for (size_t i = 0; i < self->header.width; i++, cell = wf_table_next_cell(cell))
        if (self->columns[i].is_read && *cell)
            return false;
    return self->reads_any;
}

static weft_status write_record(wf_record *record, table_file *self) {
    const wf_table_row *header = &self->header, *row = &self->row;
    wf_buffer *out = &self->record;
    out->length = 0;
    record->is_fault = is_malformed(self);
    if (row->fault)
        return wf_buffer_format(out, "%s", row->fault);
    if (record->is_fault && strcmp(row->cells.data, "```") == 0)
        return wf_buffer_format(out, "this is a Markdown fence; remove it");
    if (record->is_fault)
        return wf_buffer_format(
            out,
            "the row has %zu cell%s and the header has %zu; quote each cell that "
            "holds the delimiter or a line break",
            row->count, row->count == 1 ? "" : "s", header->width);
    const char *cell = row->cells.data;
    for (size_t i = 0; i < header->width; i++) {
        const char *name = self->columns[i].name.text;
        WF_TRY(wf_buffer_append(out, name, strlen(name) + 1));
        WF_TRY(wf_buffer_append(out, cell, strlen(cell) + 1));
        cell = wf_table_next_cell(cell);
    }
    return WEFT_OK;
}

static weft_status next_row(wf_reader *reader) {
    wf_stream *stream = &reader->stream;
    wf_record *record = &reader->record;
    if (!reader->state)
        WF_TRY(begin_file(reader, reader->sources->items[record->source].format == &wf_format_tsv));
    table_file *self = reader->state;
    *record = (wf_record){.source = record->source, .first = true, .last = true};
    while (!record->bytes && (stream->length > 0 || !stream->ended)) {
        record->line = stream->line;
        WF_TRY(peek_row(&self->row, stream, &self->dialect));
        wf_stream_take(stream, self->row.length);
        if (self->row.filled == 0)
            continue;
        if (repeats_header(self)) {
            wf_remarks_add(&reader->remarks, WF_REMARK_HEADER, record->source, record->line);
        } else if (!is_malformed(self) && is_unfilled(self)) {
            wf_remarks_add(&reader->remarks, WF_REMARK_UNFILLED, record->source, record->line);
        } else {
            WF_TRY(write_record(record, self));
            record->bytes = self->record.data;
            record->length = self->record.length;
        }
    }
    return WEFT_OK;
}

static void release_file(void *state) {
    table_file *self = state;
    wf_buffer_release(&self->header.cells);
    wf_buffer_release(&self->row.cells);
    wf_buffer_release(&self->record);
    wf_free(self->columns);
    wf_free(self);
}

#define TABLE_FORMAT(...)                                                                          \
    {                                                                                              \
        __VA_ARGS__, .unit = "line", .has_records = true, .next = next_row,                        \
                     .release = release_file, .parse = wf_table_parse                              \
    }

const wf_format wf_format_csv = TABLE_FORMAT(.name = "CSV", .extensions = {".csv"});
const wf_format wf_format_tsv = TABLE_FORMAT(.name = "TSV", .extensions = {".tsv", ".tab"});
