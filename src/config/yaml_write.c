/* Settings as nested YAML. */
#include "config/table.h"

#include "base/memory.h"
#include "config/paths.h"
#include "config/yaml_text.h"

#include <string.h>
#include <utf8proc.h>

/* Characters that YAML forbids, or would take for a line break or a byte-order mark. */
static bool needs_escape(int32_t code_point) {
    return code_point < 0x20 || (code_point >= 0x7F && code_point <= 0x9F) ||
           code_point == 0x2028 || code_point == 0x2029 || code_point == 0xFEFF ||
           code_point == 0xFFFE || code_point == 0xFFFF;
}

weft_status wf_yaml_quote(wf_buffer *out, const char *text) {
    WF_TRY(wf_buffer_format(out, "\""));
    while (*text) {
        int32_t code_point;
        utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, -1, &code_point);
        if (length <= 0)
            return wf_fail(WEFT_ERROR_SETTINGS, "a setting is not valid UTF-8");
        if (needs_escape(code_point))
            WF_TRY(wf_buffer_format(out, "\\u%04X", (unsigned)code_point));
        else
            WF_TRY(wf_buffer_format(out, "%s%.*s", *text == '"' || *text == '\\' ? "\\" : "",
                                    (int)length, text));
        text += length;
    }
    return wf_buffer_format(out, "\"");
}

/* Opens the sections that `previous` was not in, and writes the key's last part. */
static weft_status write_key(wf_buffer *out, const char *key, const char *previous) {
    int indent = 0;
    const char *part = key;
    for (const char *dot; (dot = strchr(part, '.')); part = dot + 1, indent += 2)
        if (strncmp(key, previous, (size_t)(dot - key) + 1) != 0)
            WF_TRY(wf_buffer_format(out, "%*s%.*s:\n", indent, "", (int)(dot - part), part));
    return wf_buffer_format(out, "%*s%s: ", indent, "", part);
}

static weft_status write_value(wf_buffer *out, const wf_setting *setting,
                               const weft_settings *settings) {
    char *value;
    WF_TRY(wf_setting_format(&value, setting, settings));
    const char *unset = setting->derived && !wf_setting_holds_text(setting) ? "auto" : "null";
    bool is_list = setting->type == WF_SETTING_WORDS ||
                   (setting->type == WF_SETTING_PATHS && wf_paths_is_list(value));
    weft_status status = value && wf_setting_holds_text(setting) && !is_list
                             ? wf_yaml_quote(out, value)
                             : wf_buffer_format(out, "%s", value ? value : unset);
    wf_free(value);
    WF_TRY(status);
    return wf_buffer_format(out, "\n");
}

weft_status wf_settings_to_yaml(char **out, const weft_settings *settings, unsigned commands) {
    wf_buffer yaml = {0};
    const char *previous = "";
    weft_status status;
    WF_CHECK(wf_buffer_format(&yaml, WF_YAML_VERSION_KEY ": %d\n", WF_YAML_SETTINGS_VERSION));
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        if (!(setting->commands & commands))
            continue;
        WF_CHECK(write_key(&yaml, setting->key, previous));
        WF_CHECK(write_value(&yaml, setting, settings));
        previous = setting->key;
    }
done:
    if (status != WEFT_OK)
        wf_buffer_release(&yaml);
    *out = yaml.data;
    return status;
}
