#include "data/duckdb.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"
#include "io/path.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libduckdb.so"
#define WAY_OUT                                                                                    \
    "install it (micromamba create -p DIR -c conda-forge libduckdb) and set WEFT_DUCKDB to "       \
    "DIR/lib/" LIBRARY ", or convert the file to JSON Lines"

#define SYMBOL(name)                                                                               \
    { "duckdb_" #name, offsetof(wf_duckdb, name) }

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
    SYMBOL(create_config),
    SYMBOL(set_config),
    SYMBOL(destroy_config),
    SYMBOL(open_ext),
    SYMBOL(close),
    SYMBOL(connect),
    SYMBOL(disconnect),
    SYMBOL(prepare),
    SYMBOL(prepare_error),
    SYMBOL(destroy_prepare),
    SYMBOL(execute_prepared_streaming),
    SYMBOL(result_error),
    SYMBOL(destroy_result),
    SYMBOL(fetch_chunk),
    SYMBOL(data_chunk_get_size),
    SYMBOL(data_chunk_get_vector),
    SYMBOL(vector_get_data),
    SYMBOL(destroy_data_chunk),
    SYMBOL(library_version),
};

/* $WEFT_DUCKDB, else beside Weft's own library, else in the active conda environment, else
 * wherever the system finds it. */
static weft_status find_library(char **out) {
    const char *named = getenv("WEFT_DUCKDB"), *conda = getenv("CONDA_PREFIX");
    if (named && *named)
        return wf_text_copy(out, named);
    char *folder;
    WF_TRY(wf_system_code_folder(&folder));
    weft_status status;
    if (wf_folder_has(folder, LIBRARY))
        status = wf_path_join(out, folder, LIBRARY);
    else if (conda && *conda && wf_folder_has(conda, "lib/" LIBRARY))
        status = wf_path_join(out, conda, "lib/" LIBRARY);
    else
        status = wf_text_copy(out, LIBRARY);
    wf_free(folder);
    return status;
}

static weft_status open_library(void **out) {
    char *path;
    WF_TRY(find_library(&path));
    /* It finds what it needs in its own folder, which is not a link's. */
    char *resolved = strchr(path, '/') ? realpath(path, NULL) : NULL;
    *out = dlopen(resolved ? resolved : path, RTLD_NOW | RTLD_LOCAL);
    free(resolved);
    wf_free(path);
    if (!*out)
        return wf_fail(
            WEFT_ERROR_UNSUPPORTED,
            "reading Parquet needs DuckDB's C library, which did not load (%s); " WAY_OUT,
            dlerror());
    return WEFT_OK;
}

/* As in "v1.5.1". */
static bool is_recent(const char *version) {
    char *rest;
    long major = strtol(version + (*version == 'v'), &rest, 10);
    return major > 1 || (major == 1 && *rest == '.' && strtol(rest + 1, NULL, 10) >= 3);
}

weft_status wf_duckdb_load(wf_duckdb *out) {
    void *library;
    WF_TRY(open_library(&library));
    bool is_whole = true;
    for (size_t i = 0; i < WF_COUNT(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        is_whole = is_whole && function;
        memcpy((char *)out + symbols[i].offset, &function, sizeof function);
    }
    if (!is_whole || !is_recent(out->library_version()))
        return wf_fail(
            WEFT_ERROR_UNSUPPORTED,
            "reading Parquet needs DuckDB's C library in version 1.3 or later; " WAY_OUT);
    return WEFT_OK;
}
