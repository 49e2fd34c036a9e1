/* The settings handle. */
#include "config/idle.h"
#include "config/sync.h"
#include "config/table.h"

#include "base/memory.h"

#include <string.h>

static char **text_field(const wf_setting *setting, weft_settings *settings) {
    return (char **)((char *)settings + setting->offset);
}

weft_status weft_settings_new(weft_settings **out) {
    WF_REQUIRE(out);
    weft_status status = WF_NEW(*out, 1);
    for (size_t i = 0; status == WEFT_OK && i < wf_setting_table_size; i++)
        status = wf_setting_parse(&wf_setting_table[i], *out, NULL);
    if (status != WEFT_OK) {
        weft_settings_free(*out);
        *out = NULL;
    }
    return status;
}

weft_status weft_settings_copy(weft_settings **out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    weft_settings *copy;
    WF_TRY(WF_NEW(copy, 1));
    *copy = *settings;
    /* The loop goes on after a failure, so that no text is left shared with the original. */
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        if (!wf_setting_holds_text(&wf_setting_table[i]))
            continue;
        char **field = text_field(&wf_setting_table[i], copy);
        if (wf_text_copy(field, *field) != WEFT_OK)
            status = WEFT_ERROR_MEMORY;
    }
    if (status == WEFT_OK)
        *out = copy;
    else
        weft_settings_free(copy);
    return status;
}

void weft_settings_free(weft_settings *settings) {
    for (size_t i = 0; settings && i < wf_setting_table_size; i++)
        if (wf_setting_holds_text(&wf_setting_table[i]))
            wf_free(*text_field(&wf_setting_table[i], settings));
    wf_free(settings);
}

weft_status weft_settings_set(weft_settings *settings, const char *key, const char *value) {
    WF_REQUIRE(settings);
    WF_REQUIRE(key);
    const wf_setting *setting;
    WF_TRY(wf_setting_find(&setting, key));
    bool is_null = value && setting->type != WF_SETTING_TEXT && strcmp(value, "null") == 0;
    return wf_setting_parse(setting, settings, is_null ? NULL : value);
}

weft_status weft_settings_get(char **out, const weft_settings *settings, const char *key) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    WF_REQUIRE(key);
    const wf_setting *setting;
    WF_TRY(wf_setting_find(&setting, key));
    return wf_setting_format(out, setting, settings);
}

/* The keys that exclude one another default to no value, or to the number 0. */
static bool is_chosen(const wf_setting *setting, const weft_settings *settings) {
    if (setting->type == WF_SETTING_NUMBER)
        return *(const double *)((const char *)settings + setting->offset) > 0;
    return wf_setting_has_value(setting, settings);
}

const wf_setting *wf_setting_rival(const wf_setting *setting, const weft_settings *settings) {
    for (size_t i = 0; setting->decides && i < wf_setting_table_size; i++) {
        const wf_setting *other = &wf_setting_table[i];
        if (other != setting && other->decides && strcmp(other->decides, setting->decides) == 0 &&
            is_chosen(other, settings))
            return other;
    }
    return NULL;
}

int64_t wf_island_ranks(const wf_mesh_settings *mesh) {
    const int64_t *sizes[] = WF_ISLAND_SIZES(mesh);
    int64_t product = 0;
    for (size_t i = 0; i < WF_COUNT(sizes); i++)
        if (*sizes[i] != WF_AUTO)
            product = wf_size_multiply(wf_max(product, 1), *sizes[i]);
    return product;
}

weft_status wf_settings_forget_islands(weft_settings *settings) {
    settings->mesh.diloco = 1;
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (wf_text_starts_with(wf_setting_table[i].key, "diloco."))
            WF_TRY(wf_setting_parse(&wf_setting_table[i], settings, NULL));
    return WEFT_OK;
}

weft_status wf_settings_check(const weft_settings *settings) {
    WF_TRY(wf_idle_check(settings));
    WF_TRY(wf_sync_settings_check(&settings->sync));
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        const wf_setting *rival = wf_setting_rival(setting, settings);
        if (rival && is_chosen(setting, settings))
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "%s and %s both decide %s; remove one, or set it to null", setting->key,
                           rival->key, setting->decides);
    }
    return WEFT_OK;
}
