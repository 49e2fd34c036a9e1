/* The little of DuckDB's stable C interface that reads Parquet. The library is loaded when the
 * first such file is opened, so one build works with it and without. */
#ifndef WF_DATA_DUCKDB_H
#define WF_DATA_DUCKDB_H

#include "base/error.h"

/* duckdb_result, whose fields are private. */
typedef struct wf_duckdb_result {
    uint64_t counts[3];
    void *pointers[3];
} wf_duckdb_result;

/* duckdb_string_t: short text starts at `prefix` and runs on over `pointer`. */
typedef struct wf_duckdb_string {
    uint32_t length;
    char prefix[4];
    const char *pointer;
} wf_duckdb_string;

static inline const char *wf_duckdb_text(const wf_duckdb_string *string) {
    const size_t start = offsetof(wf_duckdb_string, prefix);
    return string->length <= sizeof *string - start ? (const char *)string + start
                                                    : string->pointer;
}

/* Each is the function duckdb_<field>. Handles are opaque, and a status of 0 is success. */
typedef struct wf_duckdb {
    int (*create_config)(void **config);
    int (*set_config)(void *config, const char *name, const char *value);
    void (*destroy_config)(void **config);
    int (*open_ext)(const char *path, void **database, void *config, char **error);
    void (*close)(void **database);
    int (*connect)(void *database, void **connection);
    void (*disconnect)(void **connection);
    int (*prepare)(void *connection, const char *query, void **statement);
    const char *(*prepare_error)(void *statement);
    void (*destroy_prepare)(void **statement);
    int (*execute_prepared_streaming)(void *statement, wf_duckdb_result *result);
    const char *(*result_error)(wf_duckdb_result *result);
    void (*destroy_result)(wf_duckdb_result *result);
    void *(*fetch_chunk)(wf_duckdb_result result);
    uint64_t (*data_chunk_get_size)(void *chunk);
    void *(*data_chunk_get_vector)(void *chunk, uint64_t column);
    void *(*vector_get_data)(void *vector);
    void (*destroy_data_chunk)(void **chunk);
    const char *(*library_version)(void);
} wf_duckdb;

/* The failure says how to get the library. Once loaded, it stays. */
weft_status wf_duckdb_load(wf_duckdb *out);

#endif
