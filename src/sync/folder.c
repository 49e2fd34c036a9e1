#include "sync/folder.h"

#include "base/memory.h"
#include "sync/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LATEST "latest"
#define VERSION_PREFIX "version-"
#define VERSION_NAME VERSION_PREFIX "%08" PRId64

enum {
    MOST_DIGITS = 15
};

/* The number in a version's name followed by `suffix`; 0 for any other name. */
static int64_t version_of(const char *name, const char *suffix) {
    if (!wf_text_starts_with(name, VERSION_PREFIX))
        return 0;
    const char *digits = name + strlen(VERSION_PREFIX);
    size_t count = strspn(digits, "0123456789");
    bool fits = count >= 8 && count <= MOST_DIGITS && strcmp(digits + count, suffix) == 0;
    return fits ? strtoll(digits, NULL, 10) : 0;
}

static int64_t version_at(const char *path) {
    return version_of(strrchr(path, '/') + 1, "");
}

static int compare_versions(const void *left, const void *right) {
    int64_t a = version_at(*(char *const *)left), b = version_at(*(char *const *)right);
    return (a > b) - (a < b);
}

/* The paths of the entries that are a version's name followed by `suffix`. */
static weft_status list_with(wf_names *out, const char *folder, const char *suffix) {
    *out = (wf_names){0};
    wf_names names;
    WF_TRY(wf_folder_list(&names, folder));
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        char *path = NULL;
        if (version_of(names.items[i], suffix) > 0 &&
            (status = wf_path_join(&path, folder, names.items[i])) == WEFT_OK)
            status = wf_names_add(out, path);
        wf_free(path);
    }
    wf_names_release(&names);
    return status;
}

weft_status wf_sync_folder_list(wf_names *out, const char *folder) {
    WF_TRY(list_with(out, folder, ""));
    if (out->count > 0)
        qsort(out->items, out->count, sizeof *out->items, compare_versions);
    return WEFT_OK;
}

/* The link remembers the last number even if someone has removed that version. */
static weft_status read_link(int64_t *out, const char *folder) {
    char *path, target[64] = "";
    WF_TRY(wf_path_join(&path, folder, LATEST));
    bool is_absent = readlink(path, target, sizeof target - 1) < 0 && errno == ENOENT;
    wf_free(path);
    *out = version_of(target, "");
    if (is_absent || *out > 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_STATE,
                   "%s holds a `" LATEST "` that Weft did not put there; move that away or choose "
                   "another sync.dir",
                   folder);
}

weft_status wf_sync_folder_take(wf_file *lock, int64_t *next_version, const char *folder) {
    WF_TRY(wf_folder_lock(lock, folder, false));
    int64_t last;
    wf_names versions = {0}, half_removed = {0};
    weft_status status;
    WF_CHECK(read_link(&last, folder));
    WF_CHECK(wf_sync_folder_list(&versions, folder));
    if (versions.count > 0)
        last = wf_max(last, version_at(versions.items[versions.count - 1]));
    *next_version = last + 1;
    WF_CHECK(list_with(&half_removed, folder, WF_DRAFT_SUFFIX));
    for (size_t i = 0; i < half_removed.count; i++)
        WF_CHECK(wf_path_remove(half_removed.items[i]));
done:
    wf_names_release(&versions);
    wf_names_release(&half_removed);
    return status;
}

weft_status wf_sync_version_path(char **out, const char *folder, int64_t version) {
    return wf_text_format(out, "%s/" VERSION_NAME, folder, version);
}

weft_status wf_sync_folder_publish(const char *folder, int64_t version) {
    char *draft = NULL, *path = NULL, *link = NULL, *new_link = NULL;
    weft_status status;
    WF_CHECK(wf_path_join(&draft, folder, WF_SYNC_DRAFT));
    WF_CHECK(wf_sync_version_path(&path, folder, version));
    WF_CHECK(wf_path_join(&link, folder, LATEST));
    WF_CHECK(wf_path_join(&new_link, folder, LATEST WF_DRAFT_SUFFIX));
    WF_CHECK(wf_folder_sync(draft));
    WF_CHECK(wf_path_move(draft, path));
    WF_CHECK(wf_folder_sync(folder));
    WF_CHECK(wf_path_remove(new_link));
    /* Relative, so that the folder may be mounted under another name. */
    if (symlink(strrchr(path, '/') + 1, new_link) != 0)
        WF_CHECK(wf_fail_system(errno, "cannot make the link %s", link));
    WF_CHECK(wf_path_move(new_link, link));
    status = wf_folder_sync(folder);
done:
    wf_free(draft);
    wf_free(path);
    wf_free(link);
    wf_free(new_link);
    return status;
}

weft_status wf_sync_folder_prune(const char *folder, int64_t keep,
                                 bool (*is_in_use)(int64_t version, void *user), void *user) {
    if (keep == 0)
        return WEFT_OK;
    wf_names versions;
    wf_failure failure = {0};
    wf_failure_keep(&failure, wf_sync_folder_list(&versions, folder));
    bool is_listed = failure.status == WEFT_OK;
    for (size_t i = 0; is_listed && i < versions.count && versions.count - i > (size_t)keep; i++)
        if (!is_in_use(version_at(versions.items[i]), user))
            wf_failure_keep(&failure, wf_unpublish(versions.items[i]));
    wf_names_release(&versions);
    return wf_failure_take(&failure);
}

static bool stat_in(struct stat *out, const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           stat(path, out) == 0;
}

wf_sync_stamp wf_sync_folder_stamp(const char *folder) {
    struct stat info;
    if (!stat_in(&info, folder, LATEST "/" WF_SYNC_MANIFEST) &&
        !stat_in(&info, folder, WF_SYNC_MANIFEST))
        return (wf_sync_stamp){0};
    return (wf_sync_stamp){(int64_t)info.st_ino, info.st_size, info.st_mtim.tv_sec,
                           info.st_mtim.tv_nsec};
}

bool wf_sync_stamp_equal(wf_sync_stamp a, wf_sync_stamp b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

weft_status wf_sync_folder_latest(char **out, const char *folder) {
    *out = NULL;
    bool is_version = !wf_folder_has(folder, LATEST) && wf_folder_has(folder, WF_SYNC_MANIFEST);
    char *link, resolved[PATH_MAX];
    WF_TRY(wf_path_join(&link, folder, is_version ? "." : LATEST));
    bool is_there = realpath(link, resolved) != NULL;
    int error_number = errno;
    wf_free(link);
    if (!is_there)
        return wf_fail_system(error_number, "%s has no staged weights", folder);
    return wf_text_copy(out, resolved);
}
