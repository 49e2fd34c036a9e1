#include "engine/checkpoint_folder.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/system.h"
#include "io/path.h"
#include "io/publish.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A checkpoint whose name is needed again gets one of these. The first is still a checkpoint, until
 * its successor is in place; the second is never looked at again. */
#define REPLACED ".replaced"
#define DAMAGED ".damaged"

/* Counts the damaged checkpoints that readers in this process have found. A writer may have made
 * one of them itself, so when this moves it stops trusting what it knew. */
static atomic_uint_fast64_t damage_reports;

/* ---- Names ---- */

static weft_status name_checkpoint(char **out, const char *folder,
                                   const wf_checkpoint_contents *contents) {
    char *name;
    WF_TRY(contents->micro_step == 0 ? wf_text_format(&name, "step-%08" PRId64, contents->step)
                                     : wf_text_format(&name, "step-%08" PRId64 "-micro-%04" PRId64,
                                                      contents->step, contents->micro_step));
    weft_status status = wf_path_join(out, folder, name);
    wf_free(name);
    return status;
}

/* What follows `label` and a number, or `text` itself if it does not start with those. */
static const char *after_numbered(const char *text, const char *label) {
    size_t digits =
        wf_text_starts_with(text, label) ? strspn(text + strlen(label), "0123456789") : 0;
    return digits > 0 ? text + strlen(label) + digits : text;
}

/* Whether the name is a checkpoint's with `suffix` after it. */
static bool is_named(const char *name, const char *suffix) {
    const char *rest = after_numbered(name, "step-");
    if (rest == name)
        return false;
    rest = after_numbered(rest, "-micro-");
    if (wf_text_starts_with(rest, REPLACED))
        rest = after_numbered(rest + strlen(REPLACED), "-");
    return strcmp(rest, suffix) == 0;
}

/* Moves it to the first free name of path + suffix, path + suffix + "-2", and so on. */
static weft_status set_aside(char **out, const char *path, const char *suffix) {
    WF_TRY(wf_text_format(out, "%s%s", path, suffix));
    for (int64_t number = 2; wf_path_exists(*out); number++) {
        wf_free(*out);
        WF_TRY(wf_text_format(out, "%s%s-%" PRId64, path, suffix, number));
    }
    return wf_path_move(path, *out);
}

/* ---- Surveying ---- */

typedef struct candidate {
    char *path;
    wf_manifest_stamp stamp;
    bool readable; /* its manifest is whole, and of a format that this build knows */
} candidate;

/* Newest first. Those that cannot say when they were saved lead, so that a reader reports them. */
typedef struct survey {
    candidate *items;
    size_t count;
} survey;

static void survey_release(survey *found) {
    for (size_t i = 0; i < found->count; i++)
        wf_free(found->items[i].path);
    wf_free(found->items);
    *found = (survey){0};
}

static int compare_newest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->stamp.sequence != b->stamp.sequence)
        return a->stamp.sequence > b->stamp.sequence ? -1 : 1;
    return strcmp(b->path, a->path);
}

static weft_status survey_add(survey *found, const char *folder, const char *name) {
    candidate *item = &found->items[found->count];
    WF_TRY(wf_path_join(&item->path, folder, name));
    if (!wf_path_is_folder(item->path)) {
        wf_free(item->path);
        return WEFT_OK;
    }
    found->count++;
    weft_status status = wf_manifest_peek(&item->stamp, item->path);
    item->readable = status == WEFT_OK;
    return status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED ? WEFT_OK : status;
}

/* Release `out` even after a failure. */
static weft_status survey_take(survey *out, const char *folder) {
    *out = (survey){0};
    wf_names names;
    weft_status status;
    WF_CHECK(wf_folder_list(&names, folder));
    WF_CHECK(WF_NEW(out->items, names.count));
    for (size_t i = 0; i < names.count; i++)
        if (is_named(names.items[i], ""))
            WF_CHECK(survey_add(out, folder, names.items[i]));
    qsort(out->items, out->count, sizeof *out->items, compare_newest_first);
done:
    wf_names_release(&names);
    return status;
}

/* ---- Opening ---- */

static weft_status open_one(wf_checkpoint **out, const wf_crew *crew, const char *path) {
    weft_status status = wf_crew_load(out, crew, path);
    if (status != WEFT_ERROR_FORMAT)
        return status;
    atomic_fetch_add(&damage_reports, 1);
    return wf_fail_within(status, "the checkpoint %s is damaged", path);
}

static weft_status open_newest(wf_checkpoint **out, const wf_crew *crew, const survey *found,
                               const char *folder) {
    if (found->count == 0)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no checkpoint in %s", folder);
    for (size_t i = 0; i < found->count; i++) {
        weft_status status = open_one(out, crew, found->items[i].path);
        if (status != WEFT_ERROR_FORMAT)
            return status;
        wf_log_warning("%s; it is passed over and left in place", weft_last_error());
    }
    return wf_fail(WEFT_ERROR_FORMAT,
                   "no checkpoint in %s is whole (%s); put back a good copy, or move the folder "
                   "away to start again",
                   folder, weft_last_error());
}

static weft_status choose_and_open(wf_checkpoint **out, const wf_crew *crew, const char *path) {
    if (wf_folder_has(path, WF_MANIFEST_NAME))
        return open_one(out, crew, path);
    if (!wf_path_exists(path))
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no checkpoint at %s", path);
    if (!wf_path_is_folder(path))
        return wf_fail(WEFT_ERROR_FORMAT, "%s is a file, and a checkpoint is a folder", path);
    const char *slash = strrchr(path, '/');
    survey found;
    weft_status status = survey_take(&found, path);
    if (status == WEFT_OK) {
        bool lost_manifest = found.count == 0 && is_named(slash ? slash + 1 : path, "");
        status = lost_manifest ? open_one(out, crew, path) : open_newest(out, crew, &found, path);
    }
    survey_release(&found);
    return status;
}

weft_status wf_checkpoint_open(wf_checkpoint **out, const char *path, wf_group *ranks) {
    *out = NULL;
    wf_crew crew = {ranks ? ranks : wf_world_group(NULL)};
    weft_status status = wf_group_rank(crew.ranks) == 0
                             ? wf_crew_dismiss(&crew, choose_and_open(out, &crew, path))
                             : wf_crew_follow(out, &crew);
    if (status != WEFT_OK) {
        wf_checkpoint_close(*out);
        *out = NULL;
    }
    return status;
}

/* ---- Pruning ---- */

typedef struct wf_inspection {
    uint64_t key;
    bool whole;
} wf_inspection;

void wf_retention_release(wf_retention *retention) {
    wf_free(retention->verdicts);
    *retention = (wf_retention){0};
}

static uint64_t key_of(const char *path, wf_manifest_stamp stamp) {
    return wf_random_key(stamp.checksum, path);
}

static wf_inspection *recall(const wf_retention *retention, uint64_t key) {
    for (size_t i = 0; i < retention->verdict_count; i++)
        if (retention->verdicts[i].key == key)
            return &retention->verdicts[i];
    return NULL;
}

static weft_status remember(wf_retention *retention, wf_inspection verdict) {
    WF_TRY(
        WF_RESERVE(retention->verdicts, retention->verdict_capacity, retention->verdict_count + 1));
    retention->verdicts[retention->verdict_count++] = verdict;
    return WEFT_OK;
}

static void forget(wf_retention *retention, uint64_t key) {
    wf_inspection *verdict = recall(retention, key);
    if (verdict)
        *verdict = retention->verdicts[--retention->verdict_count];
}

/* Damage is an answer, and is logged; any other failure is not. */
static weft_status verify(bool *whole, const wf_crew *crew, const char *path) {
    wf_checkpoint *checkpoint;
    weft_status status = wf_crew_load(&checkpoint, crew, path);
    wf_checkpoint_close(checkpoint);
    *whole = status == WEFT_OK;
    if (status != WEFT_ERROR_FORMAT)
        return status;
    wf_log_warning("the checkpoint %s is damaged: %s; it is kept for you to look at or remove",
                   path, weft_last_error());
    return WEFT_OK;
}

static weft_status judge(bool *whole, wf_retention *retention, const wf_crew *crew,
                         const candidate *item) {
    uint64_t key = key_of(item->path, item->stamp);
    const wf_inspection *known = recall(retention, key);
    if (known) {
        *whole = known->whole;
        return WEFT_OK;
    }
    WF_TRY(verify(whole, crew, item->path));
    return remember(retention, (wf_inspection){key, *whole});
}

/* `older` was taken before the newest was published, which may have taken the name of one. */
static weft_status prune(wf_retention *retention, const wf_crew *crew, const survey *older,
                         const char *newest, wf_manifest_stamp stamp) {
    uint64_t reports = atomic_load(&damage_reports);
    if (reports != retention->damage_reports)
        retention->verdict_count = 0;
    retention->damage_reports = reports;
    WF_TRY(remember(retention, (wf_inspection){key_of(newest, stamp), true}));
    if ((int64_t)older->count < retention->keep)
        return WEFT_OK;
    int64_t whole_count = 1;
    for (size_t i = 0; i < older->count; i++) {
        const candidate *item = &older->items[i];
        bool whole = false, replaced = strcmp(item->path, newest) == 0;
        if (item->readable && !replaced)
            WF_TRY(judge(&whole, retention, crew, item));
        whole_count += whole;
        bool surplus = whole && whole_count > retention->keep;
        if (surplus)
            WF_TRY(wf_unpublish(item->path));
        if (surplus || replaced)
            forget(retention, key_of(item->path, item->stamp));
    }
    return WEFT_OK;
}

/* ---- Adding ---- */

static weft_status clear_drafts(const char *folder) {
    wf_names names;
    weft_status status = wf_folder_list(&names, folder);
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        if (!is_named(names.items[i], WF_DRAFT_SUFFIX))
            continue;
        char *path;
        status = wf_path_join(&path, folder, names.items[i]);
        if (status == WEFT_OK)
            status = wf_path_remove(path);
        wf_free(path);
    }
    wf_names_release(&names);
    return status;
}

static int64_t next_sequence(const survey *found) {
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i].stamp.sequence != WF_SEQUENCE_UNKNOWN)
            return found->items[i].stamp.sequence + 1;
    return 1;
}

/* Not every file system can swap two folders, so the one in the way moves to a name that readers
 * still accept: at every moment one of the two can be resumed. */
static weft_status publish(wf_draft *draft, const wf_crew *crew) {
    if (!wf_path_is_folder(draft->destination))
        return wf_draft_publish(draft);
    bool whole;
    WF_TRY(verify(&whole, crew, draft->destination));
    char *aside;
    weft_status status;
    WF_CHECK(set_aside(&aside, draft->destination, whole ? REPLACED : DAMAGED));
    WF_CHECK(wf_draft_publish(draft));
    if (whole)
        status = wf_unpublish(aside);
    else
        wf_log_warning("the damaged checkpoint is now %s, since its name was needed", aside);
done:
    wf_free(aside);
    return status;
}

static weft_status add_locked(wf_retention *retention, const char *folder, const char *path,
                              const wf_crew *crew) {
    survey older;
    wf_draft draft = {0};
    weft_status status;
    WF_CHECK(survey_take(&older, folder));
    WF_CHECK(clear_drafts(folder));
    wf_manifest_stamp stamp = {.sequence = next_sequence(&older)};
    WF_CHECK(wf_draft_begin(&draft, path, true));
    WF_CHECK(wf_crew_store(&stamp, crew, draft.path));
    WF_CHECK(publish(&draft, crew));
    if (retention->keep > 0)
        status = prune(retention, crew, &older, path, stamp);
    if (status != WEFT_OK)
        wf_error_prefix("it is written, but the older ones could not be pruned");
done:
    wf_draft_end(&draft);
    survey_release(&older);
    return status;
}

static weft_status add(wf_retention *retention, const char *folder, const wf_crew *crew) {
    char *path;
    WF_TRY(name_checkpoint(&path, folder, crew->contents));
    wf_file lock = {0};
    weft_status status;
    WF_CHECK(wf_folder_make(folder));
    WF_CHECK(wf_file_open(&lock, folder, WF_FILE_READ));
    /* Engines that share a folder take turns. Where a folder cannot be locked, as on NFS, the lock
     * on run.dir is the only guard. */
    bool locked = wf_system_lock(lock.descriptor, true) == 0;
    status = add_locked(retention, folder, path, crew);
    if (locked)
        wf_system_unlock(lock.descriptor);
done:
    if (status != WEFT_OK)
        wf_error_prefix("saving the checkpoint %s", path);
    wf_file_close(&lock);
    wf_free(path);
    return status;
}

weft_status wf_checkpoint_folder_add(wf_retention *retention, const char *folder,
                                     const wf_crew *crew) {
    if (wf_group_rank(crew->ranks) != 0)
        return wf_crew_follow(NULL, crew);
    return wf_crew_dismiss(crew, add(retention, folder, crew));
}
