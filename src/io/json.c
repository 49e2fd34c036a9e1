#include "io/json.h"

#include "io/file.h"

#include <string.h>

enum {
    LARGEST_FILE = 1 << 30
};

weft_status wf_json_parse(json_t **out, const char *bytes, size_t size, const char *origin) {
    *out = NULL;
    if (size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0) {
        bytes += 3;
        size -= 3;
    }
    if (size == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is empty", origin);
    json_error_t error;
    json_t *value = json_loadb(bytes, size, JSON_ALLOW_NUL, &error);
    if (!value)
        return wf_fail(WEFT_ERROR_FORMAT, "%s, line %d: not valid JSON: %s", origin, error.line,
                       error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return wf_fail(WEFT_ERROR_FORMAT, "%s must hold a JSON object", origin);
    }
    *out = value;
    return WEFT_OK;
}

weft_status wf_json_load(json_t **out, const char *path) {
    *out = NULL;
    wf_buffer contents = {0};
    weft_status status = wf_file_load(&contents, path, LARGEST_FILE);
    if (status == WEFT_OK)
        status = wf_json_parse(out, contents.data, contents.length, path);
    wf_buffer_release(&contents);
    return status;
}

static int append_piece(const char *piece, size_t size, void *buffer) {
    return wf_buffer_append(buffer, piece, size) == WEFT_OK ? 0 : -1;
}

weft_status wf_json_store(const char *path, const json_t *value) {
    wf_buffer text = {0};
    weft_status status;
    if (json_dump_callback(value, append_piece, &text, JSON_INDENT(2)) != 0)
        WF_CHECK(wf_fail(WEFT_ERROR_MEMORY, "out of memory while writing %s", path));
    WF_CHECK(wf_buffer_append(&text, "\n", 1));
    status = wf_file_store(path, text.data, text.length);
done:
    wf_buffer_release(&text);
    return status;
}

weft_status wf_json_set(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "cannot build the JSON field \"%s\"", key);
    return WEFT_OK;
}

weft_status wf_json_append(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        return wf_fail(WEFT_ERROR_MEMORY, "cannot build a JSON array");
    return WEFT_OK;
}
