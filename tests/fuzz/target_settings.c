/* A YAML file, and optionally lines of key=value as the command takes them. */
#include "fuzz.h"

#include "config/table.h"
#include "text/template/value.h"

#include <string.h>

static weft_status assign(weft_settings *settings, wf_bytes lines) {
    char *text = fuzz_text_of(lines), *rest;
    weft_status status = WEFT_OK;
    for (char *key = strtok_r(text, "\n", &rest); key && status == WEFT_OK;
         key = strtok_r(NULL, "\n", &rest)) {
        char *value = strchr(key, '=');
        if (value)
            *value++ = '\0';
        status = weft_settings_set(settings, key, value);
    }
    wf_free(text);
    return status;
}

/* A run resumes from what it wrote, so that must give the same settings. */
static void check_round_trip(const weft_settings *settings) {
    char *first, *second;
    weft_settings *loaded;
    assert_ok(wf_settings_to_yaml(&first, settings, ~0U));
    fuzz_write("config.yaml", wf_bytes_of(first));
    assert_ok(weft_settings_new(&loaded));
    assert_ok(weft_settings_load(loaded, "config.yaml"));
    assert_ok(wf_settings_to_yaml(&second, loaded, ~0U));
    assert_string_equal(first, second);
    weft_settings_free(loaded);
    wf_free(first);
    wf_free(second);
}

static weft_status run(wf_bytes input) {
    fuzz_write("config.yaml", fuzz_take_part(&input));
    weft_settings *settings;
    assert_ok(weft_settings_new(&settings));
    weft_status status;
    WF_CHECK(weft_settings_load(settings, "config.yaml"));
    WF_CHECK(assign(settings, input));
    WF_CHECK(wf_settings_check(settings));
    check_round_trip(settings);
done:
    weft_settings_free(settings);
    return status;
}

const fuzz_target fuzz_settings = {"settings", run};
