/* Which optional parts this build has, by asking where each would be looked for. */
#include <weft/build.h>

#include "backend/device.h"
#include "base/module.h"
#include "base/text.h"
#include "base/thread.h"
#include "data/duckdb.h"
#include "spmd/mpi/launch.h"

static weft_status describe_module(wf_buffer *out, const char *name, const char *file_name) {
    bool is_built;
    WF_TRY(wf_module_is_built(&is_built, &(wf_module){name, file_name}));
    return wf_buffer_format(out, "%s: %s\n", name, is_built ? "yes" : "no");
}

/* Which MPI it is decides which mpirun works. */
static weft_status describe_mpi(wf_buffer *out) {
    const wf_mpi_module *mpi;
    weft_status status = wf_launch_load(&mpi);
    if (status == WEFT_OK)
        return wf_buffer_format(out, "MPI: yes (%s)\n", mpi->name);
    if (status != WEFT_ERROR_UNSUPPORTED)
        return status;
    bool is_built;
    WF_TRY(wf_module_is_built(&is_built, &(wf_module){"MPI", "libweft-mpi.so"}));
    return wf_buffer_format(out, "MPI: no%s\n",
                            is_built ? " (built in, but it does not load)" : "");
}

static weft_status describe_duckdb(wf_buffer *out) {
    wf_duckdb duckdb;
    weft_status status = wf_duckdb_load(&duckdb);
    if (status == WEFT_OK)
        return wf_buffer_format(out, "DuckDB: yes (%s)\n", duckdb.library_version());
    return status == WEFT_ERROR_UNSUPPORTED ? wf_buffer_format(out, "DuckDB: no\n") : status;
}

static weft_status describe(void *text) {
    WF_TRY(describe_mpi(text));
    WF_TRY(describe_module(text, "CUDA", "libweft-cuda.so"));
    WF_TRY(describe_module(text, "LAPACK", "libweft-lapack.so"));
    WF_TRY(describe_duckdb(text));
    WF_TRY(wf_buffer_format(text, "instruction sets: "));
    WF_TRY(wf_cpu_describe_isas(text));
    return wf_buffer_format(text, "\n");
}

weft_status weft_build_describe(char **out) {
    WF_REQUIRE(out);
    wf_buffer text = {0};
    weft_status status = wf_without_signals(describe, &text); /* a library may start threads */
    if (status != WEFT_OK)
        wf_buffer_release(&text);
    *out = text.data;
    return status;
}
