#include "recipe/folder.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/metrics_file.h"
#include "io/new_folder.h"
#include "io/path.h"
#include "io/publish.h"
#include "recipe/same_run.h"

#include <string.h>

#define TENSORBOARD "tensorboard"

static weft_status remove_entry(const wf_run_folder *folder, const char *name) {
    char *path;
    WF_TRY(wf_path_join(&path, folder->path, name));
    weft_status status = wf_path_remove(path);
    wf_free(path);
    return status;
}

/* ---- run.json ---- */

/* `*out` is NULL when there is none. */
static weft_status read_record(json_t **out, const char *folder) {
    weft_status status = wf_run_record_read(out, folder);
    if (status == WEFT_OK)
        return WEFT_OK;
    return wf_fail(status, "%s; restore that file, or choose another run.dir", weft_last_error());
}

static weft_status write_record(const wf_run_folder *folder) {
    char *path;
    WF_TRY(wf_path_join(&path, folder->absolute_path, WF_RUN_RECORD));
    wf_draft draft;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, path, false));
    WF_CHECK(wf_json_store(draft.path, folder->record));
    status = wf_draft_publish(&draft);
done:
    wf_draft_end(&draft);
    wf_free(path);
    return status;
}

const json_t *wf_run_folder_fingerprints(const wf_run_folder *folder) {
    return json_object_get(folder->record, "fingerprints");
}

bool wf_run_folder_is_finished(const wf_run_folder *folder, int64_t steps) {
    return folder->exported_step == steps && wf_folder_has(folder->path, WF_RUN_MODEL);
}

static weft_status refuse_busy(const wf_run_folder *folder) {
    return wf_fail(WEFT_ERROR_BUSY,
                   "%s is in use by another run; let that one end, or choose another folder",
                   folder->path);
}

weft_status wf_run_folder_verify(const wf_run_folder *folder) {
    json_t *record;
    WF_TRY(read_record(&record, folder->path));
    bool same = record == folder->record || json_equal(record, folder->record);
    json_decref(record);
    return same ? WEFT_OK : refuse_busy(folder);
}

/* ---- Opening ---- */

static weft_status refuse_foreign(const wf_run_folder *folder, const char *name) {
    if (!wf_folder_has(folder->path, name))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "%s/%s is not this run's and would be overwritten; choose another run.dir",
                   folder->path, name);
}

static weft_status refuse_any_foreign(const wf_run_folder *folder) {
    static const char *const names[] = {WF_RUN_CONFIG, WF_METRICS_FILE, WF_RUN_CHECKPOINTS,
                                        TENSORBOARD,   WF_RUN_MODEL,    WF_RUN_ADAPTER};
    for (size_t i = 0; i < WF_COUNT(names); i++)
        WF_TRY(refuse_foreign(folder, names[i]));
    return WEFT_OK;
}

static weft_status read_run(wf_run_folder *folder) {
    WF_TRY(read_record(&folder->record, folder->path));
    const json_t *settings = json_object_get(folder->record, "settings");
    if (!settings)
        return WEFT_OK;
    folder->exported_step = json_integer_value(json_object_get(folder->record, "exported_step"));
    weft_status status = wf_settings_from_json(&folder->stored, settings);
    if (status == WEFT_OK || status == WEFT_ERROR_MEMORY)
        return status;
    return wf_fail_within(WEFT_ERROR_FORMAT, "cannot resume from %s/" WF_RUN_RECORD, folder->path);
}

weft_status wf_run_folder_open(wf_run_folder *out, const char *path) {
    *out = (wf_run_folder){0};
    WF_TRY(wf_text_copy(&out->path, path));
    if (!path || !wf_path_exists(path))
        return WEFT_OK;
    if (!wf_path_is_folder(path))
        return wf_fail(WEFT_ERROR_SETTINGS, "run.dir must be a folder, and %s is a file", path);
    out->had_lock_file = wf_folder_has(path, WF_LOCK_NAME);
    if (out->had_lock_file)
        WF_TRY(wf_folder_lock(&out->lock, path, false));
    WF_TRY(read_run(out));
    return out->stored ? WEFT_OK : refuse_any_foreign(out);
}

weft_status wf_run_folder_view(wf_run_folder *out, const char *path) {
    *out = (wf_run_folder){0};
    WF_TRY(wf_text_copy(&out->path, path));
    if (!wf_folder_has(path, WF_RUN_RECORD))
        return WEFT_OK;
    WF_TRY(wf_path_absolute(&out->absolute_path, path));
    return read_run(out);
}

/* ---- Claiming ---- */

static weft_status lock(wf_run_folder *folder) {
    if (!folder->absolute_path)
        WF_TRY(wf_path_absolute(&folder->absolute_path, folder->path));
    if (folder->lock.path)
        return WEFT_OK;
    return wf_folder_lock(&folder->lock, folder->path, false);
}

static weft_status hold(wf_run_folder *folder) {
    WF_TRY(lock(folder));
    return wf_run_folder_verify(folder);
}

bool wf_run_folder_keeps_tokenizer(const wf_run_folder *folder) {
    return json_is_true(json_object_get(folder->record, "learned_tokenizer"));
}

weft_status wf_run_folder_keep_tokenizer(wf_run_folder *folder, const weft_tokenizer *tokenizer) {
    WF_TRY(hold(folder));
    char *path;
    WF_TRY(wf_path_join(&path, folder->path, WF_RUN_TOKENIZER));
    wf_draft draft;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, path, true));
    WF_CHECK(weft_tokenizer_save(tokenizer, draft.path));
    status = wf_draft_publish(&draft);
done:
    wf_draft_end(&draft);
    wf_free(path);
    return status;
}

static weft_status refuse_foreign_tokenizer(const wf_run_folder *folder) {
    return wf_run_folder_keeps_tokenizer(folder) ? WEFT_OK
                                                 : refuse_foreign(folder, WF_RUN_TOKENIZER);
}

weft_status wf_run_folder_claim(wf_run_folder *folder, json_t *fingerprints,
                                bool learns_tokenizer) {
    /* Checked here too, so as not to leave a lock file among somebody's own. */
    if (learns_tokenizer && folder->path && !wf_folder_has(folder->path, WF_LOCK_NAME))
        WF_TRY(refuse_foreign_tokenizer(folder));
    WF_TRY(folder->path ? wf_folder_make_noting(&folder->first_made, folder->path)
                        : wf_folder_make_dated(&folder->path, &folder->first_made, WF_RUNS_FOLDER));
    WF_TRY(lock(folder));
    /* Another's claim is taken over. It was killed, or it will now find the folder held, and of
     * processes that start together one must go on. */
    json_decref(folder->record);
    WF_TRY(read_record(&folder->record, folder->path));
    if (json_object_get(folder->record, "settings"))
        return refuse_busy(folder);
    WF_TRY(refuse_any_foreign(folder));
    if (learns_tokenizer)
        WF_TRY(refuse_foreign_tokenizer(folder));
    if (wf_run_folder_keeps_tokenizer(folder))
        WF_TRY(remove_entry(folder, WF_RUN_TOKENIZER));

    json_decref(folder->record);
    folder->record =
        json_pack("{ss si sO sb}", "format", WF_RUN_FORMAT, "version", WF_RUN_FORMAT_VERSION,
                  "fingerprints", fingerprints, "learned_tokenizer", learns_tokenizer);
    folder->claimed = true;
    if (!folder->record)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    return write_record(folder);
}

static weft_status withdraw_claim(wf_run_folder *folder) {
    if (hold(folder) != WEFT_OK)
        return WEFT_OK; /* it is another process's now */
    if (wf_run_folder_keeps_tokenizer(folder))
        WF_TRY(remove_entry(folder, WF_RUN_TOKENIZER));
    WF_TRY(remove_entry(folder, WF_RUN_RECORD));
    if (!folder->had_lock_file)
        WF_TRY(remove_entry(folder, WF_LOCK_NAME));
    wf_file_close(&folder->lock);
    return wf_folder_unmake(folder->path, folder->first_made);
}

void wf_run_folder_close(wf_run_folder *folder, weft_status outcome) {
    if (folder->claimed && outcome != WEFT_ERROR_BUSY && withdraw_claim(folder) != WEFT_OK)
        wf_log_warning("%s", weft_last_error());
    wf_file_close(&folder->lock);
    weft_settings_free(folder->stored);
    json_decref(folder->record);
    wf_free(folder->first_made);
    wf_free(folder->absolute_path);
    wf_free(folder->path);
    *folder = (wf_run_folder){0};
}

/* ---- Starting ---- */

/* Whole or damaged: only drafts and hidden files do not count. */
static weft_status find_checkpoint(bool *out, const wf_run_folder *folder) {
    *out = false;
    if (!wf_folder_has(folder->path, WF_RUN_CHECKPOINTS))
        return WEFT_OK;
    char *path;
    WF_TRY(wf_path_join(&path, folder->path, WF_RUN_CHECKPOINTS));
    wf_names names;
    weft_status status = wf_folder_list(&names, path);
    for (size_t i = 0; i < names.count; i++)
        *out |= names.items[i][0] != '.' && !wf_text_ends_with(names.items[i], WF_DRAFT_SUFFIX);
    wf_names_release(&names);
    wf_free(path);
    return status;
}

weft_status wf_run_folder_hand_over(bool *has_checkpoint, wf_run_folder *folder) {
    WF_TRY(hold(folder));
    WF_TRY(find_checkpoint(has_checkpoint, folder));
    if (folder->stored && !*has_checkpoint) {
        if (wf_folder_has(folder->path, WF_RUN_MODEL))
            return wf_fail(WEFT_ERROR_NOT_FOUND,
                           "%s has no checkpoint to resume from; to train its model further, give "
                           "that folder as model.path and choose another run.dir",
                           folder->path);
        wf_log_info("%s has no checkpoint yet, so the run starts over", folder->path);
        WF_TRY(remove_entry(folder, WF_METRICS_FILE));
        WF_TRY(remove_entry(folder, TENSORBOARD));
    }
    wf_file_close(&folder->lock);
    return WEFT_OK;
}

static weft_status write_config(const wf_run_folder *folder, const weft_settings *settings) {
    weft_settings *anchored;
    WF_TRY(wf_settings_anchor(&anchored, settings));
    char *yaml = NULL, *path = NULL;
    weft_status status;
    WF_CHECK(wf_settings_to_yaml(&yaml, anchored, WEFT_COMMAND_TRAIN));
    WF_CHECK(wf_path_join(&path, folder->path, WF_RUN_CONFIG));
    status = wf_publish_file(path, yaml, strlen(yaml));
done:
    wf_free(path);
    wf_free(yaml);
    weft_settings_free(anchored);
    return status;
}

weft_status wf_run_folder_start(wf_run_folder *folder, const weft_settings *settings) {
    json_t *values;
    WF_TRY(wf_settings_to_json(&values, settings));
    WF_TRY(wf_json_set(folder->record, "settings", values));
    weft_status status = write_record(folder);
    if (status != WEFT_OK) {
        json_object_del(folder->record, "settings");
        return status;
    }
    folder->claimed = false;
    return write_config(folder, settings);
}

weft_status wf_run_folder_mark_exported(wf_run_folder *folder, int64_t step) {
    WF_TRY(wf_json_set(folder->record, "exported_step", json_integer(step)));
    return write_record(folder);
}
