/* The files of a data set: what a path, a folder, a pattern or a list of those stands for. */
#ifndef WF_DATA_SOURCES_H
#define WF_DATA_SOURCES_H

#include "data/format.h"

typedef struct wf_source {
    char *path;
    const wf_format *format;
    wf_digest digest; /* of its bytes, after wf_sources_digest */
} wf_source;

/* Why an entry of a folder is not read. */
typedef enum wf_skip_reason {
    WF_SKIP_HIDDEN,
    WF_SKIP_REPEATED,
    WF_SKIP_SPECIAL,
    WF_SKIP_EMPTY,
    WF_SKIP_OWN,
    WF_SKIP_REASONS
} wf_skip_reason;

typedef struct wf_skipped {
    int64_t count;
    char *first;
} wf_skipped;

typedef struct wf_sources {
    const char *path; /* as it was given; borrowed */
    wf_source *items;
    size_t count;
    size_t capacity;
    int64_t bytes;
    bool has_containers; /* so `bytes` says little about the amount of text */
    bool skips_bad_records;
    bool digested;
    wf_skipped skipped[WF_SKIP_REASONS];
} wf_sources;

/* Finds at least one file, in the same order on every machine. `path` is NULL when data.path has
 * not been set, and a list's weights play no part. Release `out` even after a failure. */
weft_status wf_sources_find(wf_sources *out, const char *path, const weft_settings *settings);
void wf_sources_release(wf_sources *sources);

/* Says what was passed over. */
void wf_sources_report(const wf_sources *sources);

/* Reads every file, and adds their bytes and formats, but not their names, to a cache key. */
weft_status wf_sources_digest(wf_sources *sources, wf_hasher *key);

#endif
