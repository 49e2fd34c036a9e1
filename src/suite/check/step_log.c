#include "suite/check/step_log.h"

#include "base/memory.h"
#include "io/file.h"
#include "io/path.h"
#include "suite/slurm.h"

#include <string.h>

enum {
    KEPT_BYTES = 16384
};

weft_status wf_step_log_load(wf_buffer *out, const char *path) {
    wf_buffer_release(out);
    if (!wf_path_exists(path))
        return WEFT_OK;
    char bytes[KEPT_BYTES];
    wf_file file = {0};
    int64_t size;
    weft_status status;
    WF_CHECK(wf_file_open(&file, path, WF_FILE_READ));
    WF_CHECK(wf_file_size(&size, &file));
    int64_t kept = wf_min(size, KEPT_BYTES);
    WF_CHECK(wf_file_read_at(bytes, (size_t)kept, &file, size - kept));
    status = wf_buffer_append(out, bytes, (size_t)kept);
done:
    wf_file_close(&file);
    return status;
}

/* A log may hold zero bytes, which would end a search for text. */
static const char *find_last(const wf_buffer *log, const char *text) {
    size_t length = strlen(text);
    for (size_t end = log->length; end >= length; end--)
        if (memcmp(log->data + end - length, text, length) == 0)
            return log->data + end - length;
    return NULL;
}

wf_log_line wf_step_log_cause(const wf_buffer *log) {
    const char *start = find_last(log, WF_LOGGED_ERROR);
    if (start)
        start += strlen(WF_LOGGED_ERROR);
    else if (log->length > 0 && log->length < KEPT_BYTES && !find_last(log, "model: "))
        start = log->data + strspn(log->data, "-=* \n");
    wf_log_line line = {0};
    for (size_t i = 0; start && i + 1 < sizeof line.text && (unsigned char)start[i] >= ' '; i++)
        line.text[i] = start[i];
    return line;
}

weft_status wf_step_log_result(json_t **out, const wf_buffer *log) {
    *out = NULL;
    const char *start = find_last(log, "{\"loss\": ");
    if (!start)
        return wf_fail(WEFT_ERROR_FORMAT, "printed no result");
    return wf_json_parse_reals(out, start, strcspn(start, "\n"), "its result");
}
