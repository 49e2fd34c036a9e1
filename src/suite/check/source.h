/* Strict reading of a suite's YAML. Every failure names the file and the line. */
#ifndef WF_SUITE_CHECK_SOURCE_H
#define WF_SUITE_CHECK_SOURCE_H

#include "config/table.h"
#include "config/yaml_text.h"

typedef struct wf_source {
    const char *path;
    const char *folder; /* where its relative paths start; absolute */
    yaml_document_t *document;
} wf_source;

static inline size_t wf_line_of(const yaml_node_t *node) {
    return node->start_mark.line + 1;
}

/* return wf_fail_at(in->path, line, "..."); */
#define wf_fail_at(path, line, ...)                                                                \
    (wf_error_set(__VA_ARGS__), wf_fail_within(WEFT_ERROR_SETTINGS, "%s:%zu", path, line))

/* The value of a key, if it is not NULL. */
typedef struct wf_source_field {
    const char *key;
    const yaml_node_t *node;
    size_t line; /* the key's, which an alias does not share with its value */
} wf_source_field;

/* Refuses all but a mapping, or null for an empty one. */
weft_status wf_source_count_pairs(size_t *out, const wf_source *in, wf_source_field mapping);

/* Refuses a key that is no name, or that an earlier pair has. */
weft_status wf_source_pair(wf_source_field *out, const wf_source *in, wf_source_field mapping,
                           size_t index);

/* Fills in those of `fields` that the mapping has, and refuses a key that is not among them. */
weft_status wf_source_fields(wf_source_field *fields, size_t count, const wf_source *in,
                             wf_source_field mapping);

/* Refuses all but a list with something in it. */
weft_status wf_source_count_items(size_t *out, const wf_source *in, wf_source_field list);

/* `key` names the item in a message. */
wf_source_field wf_source_item(const wf_source *in, wf_source_field list, size_t index,
                               const char *key);

/* These leave `*out` alone if the field is absent. A name is never empty, is on one line, and lasts
 * as long as the document. `words` describe the range. */
weft_status wf_source_name(const char **out, const wf_source *in, wf_source_field field);
weft_status wf_source_number(double *out, const wf_source *in, wf_source_field field,
                             const char *words, wf_range range);
weft_status wf_source_count(int64_t *out, const wf_source *in, wf_source_field field,
                            const char *words);

#endif
