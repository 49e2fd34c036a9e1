#include "recipe/pin.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/hub.h"

#include <string.h>

static const char *commit_of(const char *snapshot) {
    return strrchr(snapshot, '/') + 1;
}

static weft_status pin_model(weft_settings *settings, const weft_settings *stored) {
    const char *id = settings->model.path ? settings->model.path : settings->model.config;
    const char *revision = settings->model.revision;
    if (!wf_hub_is_id(id) || wf_hub_is_commit(revision))
        return WEFT_OK;
    /* If the run was of another model, it is refused for that. */
    if (stored && revision && stored->model.revision)
        wf_log_info("note: the run keeps to commit %.7s, wherever model.revision=%s is now",
                    stored->model.revision, revision);
    if (stored)
        return weft_settings_set(settings, "model.revision", stored->model.revision);
    char *snapshot;
    WF_TRY(wf_hub_locate_model(&snapshot, id, revision));
    weft_status status = weft_settings_set(settings, "model.revision", commit_of(snapshot));
    wf_free(snapshot);
    return status;
}

static weft_status pin_tokenizer(weft_settings *settings, const weft_settings *stored) {
    const char *id = settings->tokenizer.path, *before = stored ? stored->tokenizer.path : NULL;
    if (!wf_hub_is_id(id))
        return WEFT_OK;
    size_t length = strcspn(id, "@");
    if (id[length] && wf_hub_is_commit(id + length + 1))
        return WEFT_OK;
    if (before && strncmp(before, id, length) == 0 && before[length] == '@')
        return weft_settings_set(settings, "tokenizer.path", before);
    char *snapshot, *pinned = NULL;
    weft_status status;
    WF_CHECK(wf_hub_locate(&snapshot, id, NULL, "tokenizer.json"));
    WF_CHECK(wf_text_format(&pinned, "%.*s@%s", (int)length, id, commit_of(snapshot)));
    status = weft_settings_set(settings, "tokenizer.path", pinned);
done:
    wf_free(pinned);
    wf_free(snapshot);
    return status;
}

weft_status wf_settings_pin(weft_settings *settings, const weft_settings *stored) {
    WF_TRY(pin_model(settings, stored));
    return pin_tokenizer(settings, stored);
}
