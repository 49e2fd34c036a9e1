#include "config/paths.h"

#include "base/memory.h"
#include "config/table.h"
#include "config/yaml_text.h"
#include "io/json.h"
#include "io/path.h"

#include <string.h>

#define EXAMPLE "[{path: a.jsonl, weight: 3}, {path: b.txt, weight: 1}]"

static const wf_setting weight_setting = {
    .key = "a weight", .values = "a number above 0", .range = {0, 1e30, .least_excluded = true}};

bool wf_is_synthetic(const char *value) {
    return value && strcmp(value, "synthetic") == 0;
}

bool wf_paths_is_list(const char *value) {
    return value && value[0] == '[' && wf_text_ends_with(value, "]");
}

static weft_status refuse_item(void) {
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "each item of the list must be a path, or a path and a weight, as in " EXAMPLE);
}

static weft_status read_item(struct wf_weighted_path *out, yaml_document_t *document,
                             const yaml_node_t *node) {
    const char *path = wf_yaml_scalar(node), *weight = NULL;
    if (node->type == YAML_MAPPING_NODE) {
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             pair < node->data.mapping.pairs.top; pair++) {
            const char *key = wf_yaml_scalar(yaml_document_get_node(document, pair->key));
            const char **value = key && strcmp(key, "path") == 0     ? &path
                                 : key && strcmp(key, "weight") == 0 ? &weight
                                                                     : NULL;
            if (!value || *value ||
                !(*value = wf_yaml_scalar(yaml_document_get_node(document, pair->value))))
                return refuse_item();
        }
    }
    if (!path || !*path)
        return refuse_item();
    if (wf_is_synthetic(path))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "synthetic cannot be part of a list; write ./synthetic for a file");
    if (weight)
        WF_TRY(wf_setting_parse_number(&out->weight, &weight_setting, weight));
    /* So that it is never taken for a list itself. */
    return wf_paths_is_list(path) ? wf_text_format(&out->path, "./%s", path)
                                  : wf_setting_expand_home(&out->path, path);
}

weft_status wf_paths_read(wf_paths *out, yaml_document_t *document, const yaml_node_t *list) {
    *out = (wf_paths){0};
    const yaml_node_item_t *items = list->data.sequence.items.start;
    size_t count = (size_t)(list->data.sequence.items.top - items);
    if (count == 0)
        return wf_fail(WEFT_ERROR_SETTINGS, "the list is empty; give it at least one path");
    WF_TRY(WF_NEW(out->items, count));
    out->count = count;
    for (size_t i = 0; i < count; i++) {
        WF_TRY(read_item(&out->items[i], document, yaml_document_get_node(document, items[i])));
        if ((out->items[i].weight > 0) != (out->items[0].weight > 0))
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "%s has no weight; give one to every path of the list, or to none",
                           out->items[out->items[0].weight > 0 ? i : 0].path);
    }
    return WEFT_OK;
}

weft_status wf_paths_parse(wf_paths *out, const char *value) {
    *out = (wf_paths){0};
    if (!wf_paths_is_list(value)) {
        WF_TRY(WF_NEW(out->items, 1));
        out->count = 1;
        return wf_text_copy(&out->items[0].path, value);
    }
    yaml_document_t document;
    weft_status status = wf_yaml_load(&document, value, strlen(value), "the list");
    if (status != WEFT_OK)
        return wf_fail_within(status, "a list is written as in [a.txt, \"*.md\"] or " EXAMPLE);
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    status = root->type == YAML_SEQUENCE_NODE ? wf_paths_read(out, &document, root) : refuse_item();
    yaml_document_delete(&document);
    return status;
}

void wf_paths_release(wf_paths *paths) {
    for (size_t i = 0; i < paths->count; i++)
        wf_free(paths->items[i].path);
    wf_free(paths->items);
    *paths = (wf_paths){0};
}

static weft_status format_item(wf_buffer *out, const struct wf_weighted_path *item) {
    if (item->weight == 0)
        return wf_yaml_quote(out, item->path);
    WF_TRY(wf_buffer_format(out, "{path: "));
    WF_TRY(wf_yaml_quote(out, item->path));
    WF_TRY(wf_buffer_format(out, ", weight: "));
    WF_TRY(wf_json_format_number(out, item->weight));
    return wf_buffer_format(out, "}");
}

weft_status wf_paths_format(char **out, const wf_paths *paths) {
    *out = NULL;
    if (paths->count == 1 && paths->items[0].weight == 0)
        return wf_text_copy(out, paths->items[0].path);
    wf_buffer list = {0};
    weft_status status;
    for (size_t i = 0; i < paths->count; i++) {
        WF_CHECK(wf_buffer_format(&list, i == 0 ? "[" : ", "));
        WF_CHECK(format_item(&list, &paths->items[i]));
    }
    status = wf_text_format(out, "%s]", list.data);
done:
    wf_buffer_release(&list);
    return status;
}

/* A pattern such as [ab]/part[0-9] closes its first bracket early, and has none of a list's
 * punctuation before that. */
static bool is_bracketed_path(const char *text) {
    size_t end = strcspn(text, "],{\"'");
    return wf_path_exists(text) || (text[end] == ']' && text[end + 1]);
}

weft_status wf_paths_normalize(char **out, const char *text) {
    *out = NULL;
    if (!wf_paths_is_list(text))
        return wf_setting_expand_home(out, text);
    if (is_bracketed_path(text))
        return wf_text_format(out, "./%s", text);
    wf_paths paths;
    weft_status status = wf_paths_parse(&paths, text);
    if (status == WEFT_OK)
        status = wf_paths_format(out, &paths);
    wf_paths_release(&paths);
    return status;
}
