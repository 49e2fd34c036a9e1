/* The value of data.path or eval.path: one path, or a list of them that may have weights. A list
 * is held as text in YAML's flow form: [a.txt, b.txt] or [{path: a.txt, weight: 3}, ...]. */
#ifndef WF_CONFIG_PATHS_H
#define WF_CONFIG_PATHS_H

#include "base/error.h"

#include <yaml.h>

/* Zeroed, it is empty. */
typedef struct wf_paths {
    struct wf_weighted_path {
        char *path;
        double weight; /* positive in all of them, or 0 in all */
    } * items;
    size_t count;
} wf_paths;

/* Whether the value, which may be NULL, asks for dummy rows and not for files. */
bool wf_is_synthetic(const char *value);

/* Whether a setting's stored value is a list. */
bool wf_paths_is_list(const char *value);

/* From a setting's stored value. Release `out` even after a failure, here and below. */
weft_status wf_paths_parse(wf_paths *out, const char *value);
weft_status wf_paths_read(wf_paths *out, yaml_document_t *document, const yaml_node_t *list);
void wf_paths_release(wf_paths *paths);

/* The value to store, for the caller to wf_free: equal lists give equal text, and one path with no
 * weight is not a list. */
weft_status wf_paths_format(char **out, const wf_paths *paths);

/* The same from what a user typed, which is a list only if it is not a path. */
weft_status wf_paths_normalize(char **out, const char *text);

#endif
