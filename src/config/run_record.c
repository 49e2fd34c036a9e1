#include "config/run_record.h"

#include "base/format_version.h"
#include "base/memory.h"
#include "io/path.h"

#include <string.h>

static weft_status check_record(const json_t *record, const char *path) {
    const char *format = json_string_value(json_object_get(record, "format"));
    const json_t *settings = json_object_get(record, "settings");
    json_int_t version = json_integer_value(json_object_get(record, "version"));
    WF_TRY(wf_check_format_version(path, version, WF_RUN_FORMAT_VERSION));
    if (!format || strcmp(format, WF_RUN_FORMAT) != 0 || (settings && !json_is_object(settings)) ||
        !json_is_object(json_object_get(record, "fingerprints")))
        return wf_fail(WEFT_ERROR_FORMAT, "%s does not describe a run", path);
    return WEFT_OK;
}

weft_status wf_run_record_read(json_t **out, const char *folder) {
    *out = NULL;
    if (!wf_folder_has(folder, WF_RUN_RECORD))
        return WEFT_OK;
    char *path;
    WF_TRY(wf_path_join(&path, folder, WF_RUN_RECORD));
    weft_status status = wf_json_load(out, path);
    if (status == WEFT_OK)
        status = check_record(*out, path);
    wf_free(path);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}
