#include "recipe/same_run.h"

#include "base/log.h"
#include "base/memory.h"
#include "config/table.h"
#include "io/file.h"
#include "io/hub.h"
#include "io/path.h"
#include "recipe/pin.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* ---- Settings ---- */

weft_status wf_settings_inherit(weft_settings *settings, const weft_settings *resolved) {
    for (size_t i = 0; i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        if (wf_setting_holds_text(setting) || wf_setting_has_value(setting, settings) ||
            wf_setting_rival(setting, settings))
            continue;
        char *value;
        WF_TRY(wf_setting_format(&value, setting, resolved));
        weft_status status = wf_setting_parse(setting, settings, value);
        wf_free(value);
        WF_TRY(status);
    }
    return WEFT_OK;
}

weft_settings wf_settings_portable(const weft_settings *resolved, const weft_settings *given) {
    weft_settings portable = *resolved;
    portable.run.threads = given->run.threads;
    portable.train.micro_batch_size = given->train.micro_batch_size;
    portable.train.stop_at = 0; /* which is one start's business, not the run's */
    return portable;
}

void wf_settings_forget_mesh(weft_settings *settings, const weft_settings *stored, int ranks) {
    wf_mesh_settings *mesh = &settings->mesh;
    int64_t *sizes[] = WF_ISLAND_SIZES(mesh);
    const int64_t *before[] = WF_ISLAND_SIZES(&stored->mesh);
    int64_t product = mesh->diloco;
    for (size_t i = 0; i < WF_COUNT(sizes); i++)
        product = wf_size_multiply(product, wf_max(*sizes[i], 1));
    bool forgot = false;
    for (size_t i = 0; product != ranks && i < WF_COUNT(sizes); i++) {
        forgot = forgot || (*sizes[i] == *before[i] && *before[i] > 1);
        *sizes[i] = *sizes[i] == *before[i] ? WF_AUTO : *sizes[i];
    }
    if (forgot)
        wf_log_info("note: the run's last mesh does not fit %d rank%s, so it is set aside", ranks,
                    ranks == 1 ? "" : "s");
}

/* Adds "key was a and is now b" to the list if the two differ. */
static weft_status note_change(wf_buffer *changes, const wf_setting *setting,
                               const weft_settings *settings, const weft_settings *stored) {
    char *now = NULL, *before = NULL;
    weft_status status;
    WF_CHECK(wf_setting_format(&now, setting, settings));
    WF_CHECK(wf_setting_format(&before, setting, stored));
    if (now && before ? strcmp(now, before) != 0 : now != before)
        status = wf_buffer_format(changes, "%s%s was %s and is now %s", changes->data ? ", " : "",
                                  setting->key, before ? before : "not set", now ? now : "not set");
done:
    wf_free(now);
    wf_free(before);
    return status;
}

/* Refuses a change to any setting that is fixed for the life of the run in run.dir. */
static weft_status check_same(const weft_settings *settings, const weft_settings *stored) {
    weft_settings *anchored;
    WF_TRY(wf_settings_anchor(&anchored, settings));
    wf_buffer changes = {0};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < wf_setting_table_size; i++)
        if (wf_setting_table[i].resume == WEFT_RESUME_FIXED)
            WF_CHECK(note_change(&changes, &wf_setting_table[i], anchored, stored));
    if (changes.data)
        status = wf_fail(WEFT_ERROR_SETTINGS,
                         "%s holds a different run: %s; resume it with its config.yaml, or choose "
                         "another run.dir",
                         settings->run.dir, changes.data);
done:
    wf_buffer_release(&changes);
    weft_settings_free(anchored);
    return status;
}

weft_status wf_settings_adopt(weft_settings *settings, const weft_settings *stored, int ranks) {
    WF_TRY(wf_settings_pin(settings, stored));
    if (!stored)
        return WEFT_OK;
    wf_settings_forget_mesh(settings, stored, ranks);
    /* The threads and the mesh suit the machines, which may be others now. */
    weft_settings expected = *stored;
    expected.run.threads = settings->run.threads;
    expected.mesh = settings->mesh;
    expected.mesh.diloco = stored->mesh.diloco; /* but the islands are the algorithm */
    WF_TRY(wf_settings_inherit(settings, &expected));
    return check_same(settings, &expected);
}

weft_status wf_settings_to_json(json_t **out, const weft_settings *settings) {
    weft_settings *anchored;
    WF_TRY(wf_settings_anchor(&anchored, settings));
    *out = json_object();
    weft_status status = *out ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; status == WEFT_OK && i < wf_setting_table_size; i++) {
        const wf_setting *setting = &wf_setting_table[i];
        char *value;
        status = wf_setting_format(&value, setting, anchored);
        if (status == WEFT_OK && value && (setting->commands & WEFT_COMMAND_TRAIN))
            status = wf_json_set(*out, setting->key, json_string(value));
        wf_free(value);
    }
    weft_settings_free(anchored);
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

static weft_status read_settings(weft_settings *settings, const json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        const wf_setting *setting;
        WF_TRY(wf_setting_find(&setting, key));
        if (!json_is_string(value))
            return wf_fail(WEFT_ERROR_FORMAT, "%s is not a string", key);
        WF_TRY(wf_setting_parse(setting, settings, json_string_value(value)));
    }
    return WEFT_OK;
}

weft_status wf_settings_from_json(weft_settings **out, const json_t *object) {
    WF_TRY(weft_settings_new(out));
    weft_status status = read_settings(*out, object);
    if (status != WEFT_OK) {
        weft_settings_free(*out);
        *out = NULL;
    }
    return status;
}

/* ---- Contents ---- */

enum {
    LARGEST_DESCRIPTION = 1 << 30
};

static weft_status add_checksum(json_t *object, const char *key, uint64_t checksum) {
    return wf_json_set(object, key, json_sprintf("%016" PRIx64, checksum));
}

/* `path` is the file, or a folder that holds it under `name`. */
static weft_status add_local_file(json_t *object, const char *key, const char *path,
                                  const char *name) {
    char *file;
    WF_TRY(wf_path_is_folder(path) ? wf_path_join(&file, path, name) : wf_text_copy(&file, path));
    wf_buffer bytes = {0};
    weft_status status = wf_file_load(&bytes, file, LARGEST_DESCRIPTION);
    if (status == WEFT_OK)
        status = add_checksum(object, key, XXH3_64bits(bytes.data, bytes.length));
    wf_buffer_release(&bytes);
    wf_free(file);
    return status;
}

static weft_status add_file(json_t *object, const char *key, const char *path, const char *revision,
                            const char *name) {
    char *local;
    WF_TRY(wf_hub_locate(&local, path, revision, name));
    weft_status status = add_local_file(object, key, local, name);
    wf_free(local);
    return status;
}

static weft_status add_loader(json_t *object, const char *key, const weft_loader *loader) {
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    WF_TRY(weft_loader_get_info(&info, loader));
    return add_checksum(object, key, info.fingerprint);
}

/* Causes come before their effects: another tokenizer also changes the data's tokens. */
weft_status wf_fingerprints_take(json_t **out, const weft_settings *settings,
                                 const wf_inputs *inputs, const weft_loader *train,
                                 const weft_loader *eval) {
    *out = json_object();
    if (!*out)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    weft_status status;
    if (settings->model.path)
        WF_CHECK(add_local_file(*out, "model.path", inputs->model_info.folder, "config.json"));
    if (settings->model.config)
        WF_CHECK(add_file(*out, "model.config", settings->model.config, settings->model.revision,
                          "config.json"));
    if (settings->tokenizer.path || (settings->model.path && inputs->tokenizer_path))
        WF_CHECK(add_file(*out, "tokenizer.path", inputs->tokenizer_path, NULL, "tokenizer.json"));
    WF_CHECK(add_loader(*out, "data.path", train));
    if (settings->eval.path)
        WF_CHECK(add_loader(*out, "eval.path", eval));
    else if (eval)
        WF_CHECK(add_loader(*out, "data.path (held out)", eval));
    return WEFT_OK;
done:
    json_decref(*out);
    *out = NULL;
    return status;
}

weft_status wf_fingerprints_check_same(const json_t *now, const json_t *stored,
                                       const char *folder) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)stored, key, value) {
        if (json_equal(value, json_object_get(now, key)))
            continue;
        bool is_data = wf_text_starts_with(key, "data.") || wf_text_starts_with(key, "eval.");
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s holds a different run: the contents of %s%s have changed since it "
                       "began; put them back, or choose another run.dir",
                       folder, key,
                       is_data ? ", or the tokenizer's special tokens or chat template," : "");
    }
    return WEFT_OK;
}
