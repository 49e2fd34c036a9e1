#include "data/format.h"

#include "base/memory.h"

#include <string.h>
#include <strings.h>

#define UNREADABLE(name, way_out, ...) (&(const wf_format){name, {__VA_ARGS__}, way_out})
#define CONVERT "convert it to JSON Lines, with one {\"text\": ...} object a line"

static const wf_format *const formats[] = {
    &wf_format_json_lines,
    UNREADABLE("a CSV file", CONVERT, ".csv"),
    UNREADABLE("a TSV file", CONVERT, ".tsv"),
    UNREADABLE("a Parquet file", CONVERT, ".parquet", ".pq"),
    UNREADABLE("an Arrow file", CONVERT, ".arrow", ".feather"),
    UNREADABLE("a spreadsheet", CONVERT, ".xlsx", ".xls", ".ods"),
    UNREADABLE("compressed with gzip", "decompress it first", ".gz", ".tgz"),
    UNREADABLE("compressed with zstd", "decompress it first", ".zst", ".zstd"),
    UNREADABLE("an archive", "unpack it first", ".zip", ".tar", ".xz", ".bz2", ".7z", ".lz4"),
};

static bool has_extension(const wf_format *format, const char *extension) {
    for (size_t i = 0; i < WF_COUNT(format->extensions) && format->extensions[i]; i++)
        if (strcasecmp(extension, format->extensions[i]) == 0)
            return true;
    return false;
}

weft_status wf_format_of(const wf_format **out, const char *path) {
    const char *extension = strrchr(path, '.');
    *out = &wf_format_text;
    for (size_t i = 0; extension && i < WF_COUNT(formats); i++)
        if (has_extension(formats[i], extension))
            *out = formats[i];
    if ((*out)->way_out)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is %s, which Weft cannot read; %s", path,
                       (*out)->name, (*out)->way_out);
    return WEFT_OK;
}
