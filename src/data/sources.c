#include "data/sources.h"

#include "base/log.h"
#include "base/memory.h"
#include "config/paths.h"
#include "io/hub.h"
#include "io/path.h"
#include "io/publish.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#define WILDCARDS "*?["

enum {
    PROGRESS_EVERY = 1024 /* files */
};

static const char *const skip_reasons[WF_SKIP_REASONS] = {
    [WF_SKIP_HIDDEN] = "hidden",
    [WF_SKIP_REPEATED] = "a link to a folder that contains it",
    [WF_SKIP_SPECIAL] = "neither a file nor a folder",
    [WF_SKIP_EMPTY] = "empty",
    [WF_SKIP_OWN] = "a folder that Weft writes to, such as a run's",
};

/* A folder that is being walked, and those above it. */
typedef struct ancestor {
    struct stat info;
    const struct ancestor *parent;
} ancestor;

static weft_status add_path(wf_sources *sources, const char *path, const char *pattern,
                            const ancestor *parent);

static weft_status skip(wf_sources *sources, wf_skip_reason reason, const char *path) {
    if (sources->skipped[reason].count++ > 0)
        return WEFT_OK;
    return wf_text_copy(&sources->skipped[reason].first, path);
}

static weft_status add_file(wf_sources *sources, const char *path, const struct stat *info) {
    if (!S_ISREG(info->st_mode))
        return skip(sources, WF_SKIP_SPECIAL, path);
    if (info->st_size == 0)
        return skip(sources, WF_SKIP_EMPTY, path);
    wf_source source = {0};
    const wf_container *container;
    WF_TRY(wf_container_of(&container, path));
    WF_TRY(wf_format_of(&source.format, path, container));
    sources->has_containers |= container != NULL;
    WF_TRY(WF_RESERVE(sources->items, sources->capacity, sources->count + 1));
    WF_TRY(wf_text_copy(&source.path, path));
    sources->items[sources->count++] = source;
    sources->bytes = wf_size_add(sources->bytes, info->st_size);
    return WEFT_OK;
}

static const char *after_first_name(const char *pattern) {
    pattern += strcspn(pattern, "/");
    return pattern + strspn(pattern, "/");
}

static bool starts_at_any_depth(const char *pattern) {
    return wf_text_starts_with(pattern, "**/") || strcmp(pattern, "**") == 0;
}

/* An empty pattern, or a last "**", matches every name. */
static weft_status add_entry(wf_sources *sources, const char *path, const char *name,
                             const char *pattern, const ancestor *folder) {
    const char *own = pattern;
    while (starts_at_any_depth(own))
        own = after_first_name(own);
    char *glob;
    WF_TRY(wf_text_format(&glob, "%.*s", (int)strcspn(own, "/"), own));
    bool matches = !*own || fnmatch(glob, name, 0) == 0;
    wf_free(glob);
    bool descends = own != pattern && *own && wf_path_is_folder(path);
    if (name[0] == '.' && !(matches && own[0] == '.'))
        return matches || descends ? skip(sources, WF_SKIP_HIDDEN, path) : WEFT_OK;
    const char *rest = after_first_name(own);
    if (matches)
        WF_TRY(add_path(sources, path, rest, folder));
    bool is_taken_whole = matches && !*rest;
    return descends && !is_taken_whole ? add_path(sources, path, pattern, folder) : WEFT_OK;
}

static weft_status add_entries(wf_sources *sources, const char *path, const char *pattern,
                               const ancestor *folder) {
    wf_names names;
    weft_status status = wf_folder_list(&names, *path ? path : ".");
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        char *child;
        status = *path ? wf_path_join(&child, path, names.items[i])
                       : wf_text_copy(&child, names.items[i]);
        if (status == WEFT_OK)
            status = add_entry(sources, child, names.items[i], pattern, folder);
        wf_free(child);
    }
    wf_names_release(&names);
    return status;
}

/* Adds what `pattern` matches under `path`, or with an empty pattern the whole of `path`. An empty
 * path is the working folder. */
static weft_status add_path(wf_sources *sources, const char *path, const char *pattern,
                            const ancestor *parent) {
    if (*pattern && *path && !wf_path_is_folder(path))
        return WEFT_OK;
    ancestor self = {.parent = parent};
    if (stat(*path ? path : ".", &self.info) != 0) {
        if (errno == ELOOP && parent)
            return skip(sources, WF_SKIP_SPECIAL, path);
        return wf_fail_system(errno, "cannot read %s", path);
    }
    if (!S_ISDIR(self.info.st_mode))
        return add_file(sources, path, &self.info);
    /* A run's files would otherwise join the data around them, and the run could not resume. */
    if (parent && wf_folder_has(path, WF_LOCK_NAME))
        return skip(sources, WF_SKIP_OWN, path);
    for (; parent; parent = parent->parent)
        if (parent->info.st_dev == self.info.st_dev && parent->info.st_ino == self.info.st_ino)
            return skip(sources, WF_SKIP_REPEATED, path);
    return add_entries(sources, path, pattern, &self);
}

/* The walk starts in the deepest folder that is named without a wildcard. */
static weft_status add_matches(wf_sources *sources, const char *pattern) {
    size_t length = strcspn(pattern, WILDCARDS);
    while (length > 0 && pattern[length - 1] != '/')
        length--;
    char *folder;
    WF_TRY(wf_text_format(&folder, "%.*s", (int)length, pattern));
    weft_status status = add_path(sources, folder, pattern + length, NULL);
    wf_free(folder);
    return status;
}

/* `earlier` is what had been passed over before this path of the list. */
static weft_status refuse_nothing_found(const wf_sources *sources, const wf_skipped *earlier,
                                        const char *path, bool is_pattern) {
    bool is_file = !is_pattern && !wf_path_is_folder(path);
    if (is_file && sources->skipped[WF_SKIP_EMPTY].count > earlier[WF_SKIP_EMPTY].count)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is empty", path);
    if (is_file)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "%s is a pipe or a device, and Weft reads its data more than once; save it "
                       "to a file first",
                       path);
    for (size_t reason = WF_SKIP_REASONS; reason-- > 0;)
        if (sources->skipped[reason].count > earlier[reason].count)
            return wf_fail(WEFT_ERROR_FORMAT, "%s holds no data: %s is %s", path,
                           earlier[reason].count ? "what is there" : sources->skipped[reason].first,
                           skip_reasons[reason]);
    return is_pattern ? wf_fail(WEFT_ERROR_NOT_FOUND, "no file matches %s", path)
                      : wf_fail(WEFT_ERROR_FORMAT, "the folder %s is empty", path);
}

/* What else a path that names nothing may have been meant as. */
static weft_status hint_at_missing(const char *path) {
    if (strstr(path, "://") || (wf_hub_is_id(path) && !strchr(path, '.')))
        wf_error_set("%s. If that is a data set on the web, download its files first: Weft "
                     "fetches only models",
                     weft_last_error());
    else if (strchr(path, ','))
        wf_error_set("%s. Several paths go in brackets, as in '[%s]'", weft_last_error(), path);
    return WEFT_ERROR_NOT_FOUND;
}

static weft_status add_source(wf_sources *sources, const char *path) {
    size_t before = sources->count;
    bool is_pattern = strpbrk(path, WILDCARDS) && !wf_path_exists(path);
    wf_skipped earlier[WF_SKIP_REASONS];
    memcpy(earlier, sources->skipped, sizeof earlier);
    weft_status status =
        is_pattern ? add_matches(sources, path) : add_path(sources, path, "", NULL);
    if (status == WEFT_ERROR_NOT_FOUND && !is_pattern && !wf_path_exists(path))
        return hint_at_missing(path);
    WF_TRY(status);
    return sources->count > before ? WEFT_OK
                                   : refuse_nothing_found(sources, earlier, path, is_pattern);
}

weft_status wf_sources_find(wf_sources *out, const char *path, const weft_settings *settings) {
    *out = (wf_sources){.path = path,
                        .skips_bad_records = settings->data.bad_records == WF_BAD_RECORDS_SKIP};
    if (!path || !*path)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "there is no data; set data.path to a file, a folder or a pattern");
    wf_paths paths;
    weft_status status = wf_paths_parse(&paths, path);
    for (size_t i = 0; status == WEFT_OK && i < paths.count; i++)
        status = add_source(out, paths.items[i].path);
    wf_paths_release(&paths);
    return status;
}

void wf_sources_release(wf_sources *sources) {
    for (size_t i = 0; i < sources->count; i++)
        wf_free(sources->items[i].path);
    wf_free(sources->items);
    for (size_t reason = 0; reason < WF_SKIP_REASONS; reason++)
        wf_free(sources->skipped[reason].first);
    *sources = (wf_sources){0};
}

void wf_sources_report(const wf_sources *sources) {
    for (size_t reason = 0; reason < WF_SKIP_REASONS; reason++) {
        int64_t count = sources->skipped[reason].count;
        const char *first = sources->skipped[reason].first;
        if (count == 1)
            wf_log_info("Passed over %s, which is %s", first, skip_reasons[reason]);
        else if (count > 1)
            wf_log_info("Passed over %s and %s more, each of which is %s", first,
                        wf_label_count(count - 1).text, skip_reasons[reason]);
    }
}

weft_status wf_sources_digest(wf_sources *sources, wf_hasher *key) {
    wf_hasher_add_number(key, sources->skips_bad_records);
    for (size_t i = 0; i < sources->count; i++) {
        wf_source *source = &sources->items[i];
        if (i > 0 && i % PROGRESS_EVERY == 0)
            wf_log_progress("Checking %s: %zu of %zu files", sources->path, i, sources->count);
        WF_TRY(wf_digest_file(&source->digest, source->path));
        wf_hasher_add_text(key, source->format->name);
        wf_hasher_add_digest(key, source->digest);
    }
    sources->digested = true;
    return WEFT_OK;
}
