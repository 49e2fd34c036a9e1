/* Parquet, which DuckDB turns into a JSON object for each row. */
#include "data/input.h"

#include "base/memory.h"
#include "data/duckdb.h"

#include <stdio.h>
#include <string.h>

/* DuckDB never sees the file's name, which it could take for a pattern, a URL or column values. */
#define FROM_FILE "FROM read_parquet('/dev/fd/%d')"
#define COUNT_QUERY "SELECT count(*) " FROM_FILE

/* Some writers store text as plain bytes. Those that are not text, such as images, become null. */
#define ROWS_QUERY                                                                                 \
    "SELECT to_json(weft_row)::VARCHAR FROM (SELECT CASE WHEN typeof(COLUMNS(*)) = 'BLOB' "        \
    "THEN to_json(try(decode(try_cast(COLUMNS(*) AS BLOB)))) ELSE to_json(COLUMNS(*)) END "        \
    "AS \"\\0\" " FROM_FILE ") weft_row"

/* The buffer is measured without its strings, so the default can hold gigabytes. */
#define READ_AHEAD_QUERY "SET streaming_buffer_size = '1KB'"

/* It starts no threads, fetches nothing, writes nothing and keeps no more than it is reading. */
static const char *const options[][2] = {
    {"threads", "1"},
    {"preserve_insertion_order", "true"},
    {"autoinstall_known_extensions", "false"},
    {"autoload_known_extensions", "false"},
    {"temp_directory", ""},
    {"enable_external_file_cache", "false"},
};

enum {
    BLOCK_SIZE = 64 << 10
};

typedef struct parquet {
    wf_duckdb api;
    void *database, *connection, *statement;
    wf_duckdb_result result;
    void *chunk;        /* NULL after the last */
    const void *values; /* [chunk_size], of the chunk's only column */
    uint64_t chunk_size, chunk_row;
    size_t given; /* bytes of that row */
    int64_t rows, rows_given, file_size;
    char block[BLOCK_SIZE];
} parquet;

static weft_status refuse(const wf_input *input, const char *reason) {
    reason = reason ? reason : "no reason given";
    return wf_fail(WEFT_ERROR_FORMAT,
                   "%s: the Parquet data is damaged or cut short (DuckDB: %.*s); fetch or write it "
                   "again",
                   input->file.path, (int)strcspn(reason, "\n"), reason);
}

static weft_status connect_database(parquet *self) {
    void *config = NULL;
    bool failed = self->api.create_config(&config);
    for (size_t i = 0; i < WF_COUNT(options); i++)
        failed = failed || self->api.set_config(config, options[i][0], options[i][1]);
    failed = failed || self->api.open_ext(NULL, &self->database, config, NULL) ||
             self->api.connect(self->database, &self->connection);
    self->api.destroy_config(&config);
    if (failed)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "DuckDB %s, which reads Parquet, did not start; free some memory, or set "
                       "WEFT_DUCKDB to another version",
                       self->api.library_version());
    return WEFT_OK;
}

static weft_status fetch(parquet *self, const wf_input *input) {
    const wf_duckdb *api = &self->api;
    api->destroy_data_chunk(&self->chunk);
    self->chunk = api->fetch_chunk(self->result);
    const char *error = api->result_error(&self->result);
    if (error)
        return refuse(input, error);
    self->chunk_row = 0;
    if (self->chunk) {
        self->chunk_size = api->data_chunk_get_size(self->chunk);
        self->values = api->vector_get_data(api->data_chunk_get_vector(self->chunk, 0));
    }
    return WEFT_OK;
}

static void end_query(parquet *self) {
    self->api.destroy_data_chunk(&self->chunk);
    self->api.destroy_result(&self->result);
    self->api.destroy_prepare(&self->statement);
}

static weft_status begin_query(parquet *self, const wf_input *input, const char *query) {
    end_query(self);
    if (self->api.prepare(self->connection, query, &self->statement))
        return refuse(input, self->api.prepare_error(self->statement));
    if (self->api.execute_prepared_streaming(self->statement, &self->result))
        return refuse(input, self->api.result_error(&self->result));
    return fetch(self, input);
}

static weft_status open_parquet(wf_input *input) {
    wf_duckdb api;
    weft_status status = wf_duckdb_load(&api);
    if (status != WEFT_OK)
        return wf_fail_within(status, "%s", input->file.path);
    parquet *self;
    WF_TRY(WF_NEW(self, 1));
    input->state = self;
    self->api = api;
    WF_TRY(wf_file_size(&self->file_size, &input->file));
    WF_TRY(connect_database(self));
    WF_TRY(begin_query(self, input, READ_AHEAD_QUERY));
    char query[sizeof ROWS_QUERY + 16];
    snprintf(query, sizeof query, COUNT_QUERY, input->file.descriptor);
    WF_TRY(begin_query(self, input, query));
    self->rows = self->chunk ? *(const int64_t *)self->values : 0;
    snprintf(query, sizeof query, ROWS_QUERY, input->file.descriptor);
    return begin_query(self, input, query);
}

/* Reads the stored bytes in step with the rows, for the digest and for progress. */
static weft_status keep_pace(parquet *self, wf_input *input) {
    double share = self->chunk ? (double)self->rows_given / (double)wf_max(self->rows, 1) : 1;
    for (size_t count = BLOCK_SIZE;
         count == BLOCK_SIZE && (double)input->bytes_read < share * (double)self->file_size;)
        WF_TRY(wf_input_read_stored(&count, self->block, BLOCK_SIZE, input));
    return WEFT_OK;
}

/* A column of JSON keeps its own white space, which must not end the row's line. */
static void copy_as_one_line(char *out, const char *json, size_t length) {
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(json[i] == '\n' || json[i] == '\r' ? ' ' : json[i]);
}

static weft_status read_rows(size_t *count, char *out, size_t capacity, wf_input *input) {
    parquet *self = input->state;
    for (*count = 0; *count < capacity && self->chunk;) {
        if (self->chunk_row == self->chunk_size) {
            WF_TRY(fetch(self, input));
            continue;
        }
        const wf_duckdb_string *row = (const wf_duckdb_string *)self->values + self->chunk_row;
        size_t length = row->length - self->given;
        length = length < capacity - *count ? length : capacity - *count;
        copy_as_one_line(out + *count, wf_duckdb_text(row) + self->given, length);
        *count += length;
        self->given += length;
        if (*count < capacity) {
            out[(*count)++] = '\n';
            self->given = 0;
            self->chunk_row++;
            self->rows_given++;
        }
    }
    if (!self->chunk && self->rows_given != self->rows)
        return refuse(input, "the rows are not as many as the file says");
    return keep_pace(self, input);
}

static void close_parquet(void *state) {
    parquet *self = state;
    end_query(self);
    self->api.disconnect(&self->connection);
    self->api.close(&self->database);
    wf_free(self);
}

const wf_container wf_container_parquet = {open_parquet, read_rows, close_parquet};
