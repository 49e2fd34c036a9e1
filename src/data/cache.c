/* An entry is <root>/<kind>-<key>/files. The folder above `files` holds the builder's lock and its
 * draft, which the next builder clears if the last was killed. */
#include "data/cache.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CHECKSUM_FILE "checksum"

static weft_status find_root(char **out, const char *root) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (root)
        return wf_text_copy(out, root);
    if (cache && *cache)
        return wf_path_join(out, cache, "weft");
    if (home && *home)
        return wf_path_join(out, home, ".cache/weft");
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "there is no home folder to keep the cache in; set data.cache_dir");
}

/* Versions may read the same data differently, so they share nothing. */
static weft_status find_home(char **out, const wf_cache_entry *entry) {
    char *root = NULL;
    WF_TRY(find_root(&root, entry->root));
    weft_status status =
        wf_text_format(out, "%s/%s-%s-%016" PRIx64 "%016" PRIx64, root, entry->kind, weft_version(),
                       entry->key.high, entry->key.low);
    wf_free(root);
    return status;
}

static weft_status add_file(wf_hasher *hasher, const char *folder, const char *name) {
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    wf_digest digest = {0};
    weft_status status = wf_digest_file(&digest, path);
    wf_hasher_add_text(hasher, name);
    wf_hasher_add_digest(hasher, digest);
    wf_free(path);
    return status;
}

/* It covers the key too, so that one entry's files cannot pass for another's. */
static weft_status compute_checksum(wf_digest *out, const char *folder, wf_digest key) {
    wf_names names = {0};
    wf_hasher *hasher = NULL;
    weft_status status;
    WF_CHECK(wf_folder_list(&names, folder));
    WF_CHECK(wf_hasher_open(&hasher));
    wf_hasher_add_digest(hasher, key);
    for (size_t i = 0; i < names.count; i++)
        if (names.items[i][0] != '.' && strcmp(names.items[i], CHECKSUM_FILE) != 0)
            WF_CHECK(add_file(hasher, folder, names.items[i]));
    *out = wf_hasher_digest(hasher);
done:
    wf_hasher_close(hasher);
    wf_names_release(&names);
    return status;
}

static weft_status verify(const char *folder, wf_digest key) {
    char *path = NULL;
    wf_buffer stored = {0};
    wf_digest actual;
    weft_status status;
    WF_CHECK(wf_path_join(&path, folder, CHECKSUM_FILE));
    WF_CHECK(wf_file_load(&stored, path, sizeof actual));
    WF_CHECK(compute_checksum(&actual, folder, key));
    if (stored.length != sizeof actual || memcmp(stored.data, &actual, sizeof actual) != 0)
        status = wf_fail(WEFT_ERROR_FORMAT, "%s does not match its checksum", folder);
done:
    wf_buffer_release(&stored);
    wf_free(path);
    return status;
}

static weft_status build(const char *folder, const wf_cache_entry *entry) {
    wf_draft draft;
    char *path = NULL;
    wf_digest checksum;
    weft_status status;
    WF_CHECK(wf_draft_begin(&draft, folder, true));
    WF_CHECK(entry->build(draft.path, entry->user));
    WF_CHECK(compute_checksum(&checksum, draft.path, entry->key));
    WF_CHECK(wf_path_join(&path, draft.path, CHECKSUM_FILE));
    WF_CHECK(wf_file_store(path, &checksum, sizeof checksum));
    status = wf_draft_publish(&draft);
done:
    wf_free(path);
    wf_draft_end(&draft);
    return status;
}

static weft_status lock_home(wf_file *lock, const char *home) {
    weft_status status = wf_folder_lock(lock, home, false);
    if (status == WEFT_ERROR_BUSY) {
        wf_log_info("Waiting for another process, which is building %s", home);
        status = wf_folder_lock(lock, home, true);
    }
    if (status == WEFT_OK || status == WEFT_ERROR_MEMORY)
        return status;
    return wf_fail(WEFT_ERROR_IO, "%s; data.cache_dir can put the cache elsewhere",
                   weft_last_error());
}

/* With the lock held, so what is wrong with the entry now is not another process at work. */
static weft_status repair(const char *home, const char *folder, const wf_cache_entry *entry) {
    if (wf_folder_has(home, "files" WF_DRAFT_SUFFIX))
        wf_log_info("An earlier build of %s was interrupted; starting it again", home);
    if (!wf_path_exists(folder))
        return build(folder, entry);
    weft_status status = verify(folder, entry->key);
    if (status == WEFT_OK || status == WEFT_ERROR_MEMORY)
        return status;
    wf_log_warning("The cache is damaged (%s); rebuilding it", weft_last_error());
    WF_TRY(wf_unpublish(folder));
    return build(folder, entry);
}

weft_status wf_cache_fetch(char **folder, const wf_cache_entry *entry) {
    *folder = NULL;
    char *home = NULL;
    wf_file lock = {0};
    weft_status status;
    WF_CHECK(find_home(&home, entry));
    WF_CHECK(wf_path_join(folder, home, "files"));
    status = verify(*folder, entry->key);
    if (status != WEFT_OK && status != WEFT_ERROR_MEMORY) {
        WF_CHECK(lock_home(&lock, home));
        status = repair(home, *folder, entry);
    }
done:
    if (status != WEFT_OK) {
        wf_free(*folder);
        *folder = NULL;
    }
    wf_file_close(&lock);
    wf_free(home);
    return status;
}
