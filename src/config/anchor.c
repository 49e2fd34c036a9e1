/* Making the paths among the settings absolute. */
#include "config/table.h"

#include "base/memory.h"
#include "config/paths.h"
#include "io/http_client.h"
#include "io/hub.h"
#include "io/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static weft_status append_folder(wf_buffer *out, const char *folder, bool escape_for_glob) {
    for (const char *at = folder; *at; at++)
        WF_TRY(wf_buffer_format(out, escape_for_glob && strchr("*?[", *at) ? "[%c]" : "%c", *at));
    return wf_buffer_format(out, "%s", wf_text_ends_with(folder, "/") ? "" : "/");
}

/* Resolves the longest run of leading folders that exists. The last name stays as it is, since a
 * link's own name and neighbours matter: they give a file's format and a tokenizer's config. */
static weft_status append_anchored(wf_buffer *out, const char *path, bool is_glob) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    for (size_t cut = length; cut-- > 0;) {
        if (cut > 0 && path[cut - 1] != '/')
            continue;
        char *folder;
        WF_TRY(wf_text_format(&folder, "%.*s.", (int)cut, path));
        char *resolved = realpath(folder, NULL);
        wf_free(folder);
        if (!resolved)
            continue;
        weft_status status = append_folder(out, resolved, is_glob);
        free(resolved);
        WF_TRY(status);
        return wf_buffer_append(out, path + cut, length - cut);
    }
    return wf_fail_system(errno, "cannot find the folder that holds %s", path);
}

static weft_status append_path(wf_buffer *out, const char *base, const char *path, bool is_data) {
    char *placed;
    WF_TRY(base && path[0] != '/' ? wf_path_join(&placed, base, path)
                                  : wf_text_copy(&placed, path));
    bool is_glob = is_data && strpbrk(path, "*?[") && !wf_path_exists(placed);
    weft_status status = append_anchored(out, placed, is_glob);
    wf_free(placed);
    return status;
}

static weft_status append_data_paths(wf_buffer *out, const char *base, const char *value) {
    wf_paths paths;
    weft_status status = wf_paths_parse(&paths, value);
    for (size_t i = 0; status == WEFT_OK && i < paths.count; i++) {
        char *path = paths.items[i].path;
        wf_buffer anchored = {0};
        status = append_path(&anchored, base, path, true);
        paths.items[i].path = anchored.data;
        wf_free(path);
    }
    char *text = NULL;
    if (status == WEFT_OK)
        status = wf_paths_format(&text, &paths);
    if (status == WEFT_OK)
        status = wf_buffer_format(out, "%s", text);
    wf_free(text);
    wf_paths_release(&paths);
    return status;
}

static bool may_be_on_hub(const wf_setting *setting) {
    return setting->offset == offsetof(weft_settings, model.path) ||
           setting->offset == offsetof(weft_settings, model.config) ||
           setting->offset == offsetof(weft_settings, tokenizer.path);
}

static bool names_no_file(const wf_setting *setting, const char *base, const char *path) {
    if (setting->type == WF_SETTING_PATHS)
        return wf_is_synthetic(path);
    if (may_be_on_hub(setting))
        return wf_hub_is_id(path) && !(base && wf_folder_has(base, path));
    return wf_http_is_address(path);
}

weft_status wf_setting_anchor(const wf_setting *setting, weft_settings *settings,
                              const char *base) {
    bool is_data = setting->type == WF_SETTING_PATHS;
    if (!is_data && setting->type != WF_SETTING_PATH)
        return WEFT_OK;
    char *path;
    WF_TRY(wf_setting_format(&path, setting, settings));
    wf_buffer anchored = {0};
    weft_status status = WEFT_OK;
    if (path && !names_no_file(setting, base, path)) {
        WF_CHECK(is_data ? append_data_paths(&anchored, base, path)
                         : append_path(&anchored, base, path, false));
        status = wf_setting_parse(setting, settings, anchored.data);
    }
done:
    wf_buffer_release(&anchored);
    wf_free(path);
    return status;
}

weft_status wf_settings_anchor(weft_settings **out, const weft_settings *settings) {
    weft_status status = weft_settings_copy(out, settings);
    for (size_t i = 0; status == WEFT_OK && i < wf_setting_table_size; i++)
        status = wf_setting_anchor(&wf_setting_table[i], *out, NULL);
    if (status != WEFT_OK) {
        weft_settings_free(*out);
        *out = NULL;
    }
    return status;
}
