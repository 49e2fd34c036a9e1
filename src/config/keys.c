/* Finding a row of the table by its key or its place. */
#include "config/table.h"

#include "base/abi.h"
#include "base/memory.h"

#include <string.h>

enum {
    LONGEST_COMPARED = 64,
    CLOSE_DISTANCE = 4
};

/* The insertions, deletions, replacements and swaps of neighbours that turn one into the other. */
static int64_t edit_distance(const char *a, const char *b) {
    size_t rows = strnlen(a, LONGEST_COMPARED), columns = strnlen(b, LONGEST_COMPARED);
    uint8_t cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            int64_t best = (int64_t)(i + j);
            if (i > 0 && j > 0)
                best = wf_min(wf_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                              cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = wf_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    return cost[rows][columns];
}

static const char *last_part(const char *key) {
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* Of a name that several sections have, or that is no spelling of Weft's. */
static const char *usual_meaning(const char *key) {
    static const char *const meanings[][2] = {{"learning_rate", "optimizer.lr"},
                                              {"lr", "optimizer.lr"},
                                              {"precision", "model.precision"},
                                              {"temperature", "generate.temperature"},
                                              {"top_p", "generate.top_p"},
                                              {"max_tokens", "generate.max_tokens"},
                                              {"model.name", "model.path"},
                                              {"model_name", "model.path"},
                                              {"model_name_or_path", "model.path"},
                                              {"dataset", "data.path"},
                                              {"output_dir", "run.dir"},
                                              {"max_new_tokens", "generate.max_tokens"}};
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (edit_distance(key, wf_setting_table[i].key) <= 2)
            return key; /* only a slip in the section's name */
    for (size_t i = 0; i < WF_COUNT(meanings); i++)
        if (strcmp(key, meanings[i][0]) == 0 || strcmp(last_part(key), meanings[i][0]) == 0)
            return meanings[i][1];
    return key;
}

/* People misspell a key, and also give the right name with the wrong section or none. */
static const char *nearest_key(bool *is_close, const char *key) {
    const char *nearest = NULL;
    key = usual_meaning(key);
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const char *candidate = wf_setting_table[i].key;
        int64_t whole = edit_distance(key, candidate);
        int64_t name = edit_distance(last_part(key), last_part(candidate));
        int64_t distance = wf_min(whole, 2 * name + 2) * LONGEST_COMPARED + whole;
        if (distance < least) {
            least = distance;
            nearest = candidate;
        }
    }
    *is_close = least / LONGEST_COMPARED <= CLOSE_DISTANCE;
    return nearest;
}

static const char *first_key_in(const char *section) {
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const char *key = wf_setting_table[i].key;
        if (wf_text_starts_with(key, section) && key[strlen(section)] == '.')
            return key;
    }
    return NULL;
}

bool wf_setting_is_section(const char *name) {
    return first_key_in(name) != NULL;
}

weft_status wf_setting_find(const wf_setting **out, const char *key) {
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (strcmp(wf_setting_table[i].key, key) == 0) {
            *out = &wf_setting_table[i];
            return WEFT_OK;
        }
    *out = NULL;
    if (wf_setting_is_section(key))
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is a group of settings; did you mean %s?", key,
                       first_key_in(key));
    bool is_close;
    const char *nearest = nearest_key(&is_close, key);
    if (is_close)
        return wf_fail(WEFT_ERROR_SETTINGS, "unknown setting %.200s; did you mean %s?", key,
                       nearest);
    return wf_fail(
        WEFT_ERROR_SETTINGS,
        "unknown setting %.200s; the nearest is %s, and `weft COMMAND --help` lists them", key,
        nearest);
}

static weft_status describe(weft_setting_info *out, const wf_setting *setting) {
    static const char *const truths[] = {"true", "false", NULL};
    const char *otherwise = setting->derived ? setting->derived : "none";
    weft_setting_info info = {.key = setting->key,
                              .values = setting->values,
                              .default_value = setting->initial ? setting->initial : otherwise,
                              .help = setting->help,
                              .commands = setting->commands,
                              .resume = setting->resume,
                              .decides = setting->decides,
                              .choices =
                                  setting->type == WF_SETTING_BOOLEAN ? truths : setting->choices};
    return WF_STRUCT_OUT(out, info);
}

size_t weft_setting_count(void) {
    return wf_setting_table_size;
}

weft_status weft_setting_at(weft_setting_info *out, size_t index) {
    if (index >= wf_setting_table_size)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no setting %zu: there are %zu", index,
                       wf_setting_table_size);
    return describe(out, &wf_setting_table[index]);
}

weft_status weft_setting_find(weft_setting_info *out, const char *key) {
    WF_REQUIRE(key);
    const wf_setting *setting;
    WF_TRY(wf_setting_find(&setting, key));
    return describe(out, setting);
}
