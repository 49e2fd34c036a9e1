#include "suite/check/source.h"

#include <math.h>
#include <string.h>

weft_status wf_source_count_pairs(size_t *out, const wf_source *in, wf_source_field mapping) {
    const yaml_node_t *node = mapping.node;
    *out = 0;
    if (!node || wf_yaml_is_null(node))
        return WEFT_OK;
    if (node->type != YAML_MAPPING_NODE)
        return wf_fail_at(in->path, mapping.line, "%s must be written as `key: value`",
                          mapping.key);
    *out = (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start);
    return WEFT_OK;
}

static wf_source_field pair_at(const wf_source *in, wf_source_field mapping, size_t index) {
    const yaml_node_pair_t *pair = &mapping.node->data.mapping.pairs.start[index];
    const yaml_node_t *key = yaml_document_get_node(in->document, pair->key);
    return (wf_source_field){wf_yaml_scalar(key), yaml_document_get_node(in->document, pair->value),
                             wf_line_of(key)};
}

static bool is_name(const char *text) {
    for (const char *at = text; at && *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7F)
            return false;
    return text && *text;
}

weft_status wf_source_pair(wf_source_field *out, const wf_source *in, wf_source_field mapping,
                           size_t index) {
    *out = pair_at(in, mapping, index);
    if (!is_name(out->key))
        return wf_fail_at(in->path, out->line, "a key must be a name, on one line");
    for (size_t i = 0; i < index; i++) {
        wf_source_field earlier = pair_at(in, mapping, i);
        if (strcmp(earlier.key, out->key) == 0)
            return wf_fail_at(in->path, out->line,
                              "%s is already given on line %zu; keep one of the two", out->key,
                              earlier.line);
    }
    return WEFT_OK;
}

static weft_status refuse_key(const wf_source_field *fields, size_t count, const wf_source *in,
                              wf_source_field mapping, wf_source_field pair) {
    const wf_setting *setting;
    bool is_setting =
        wf_setting_is_section(pair.key) || wf_setting_find(&setting, pair.key) == WEFT_OK;
    wf_buffer known = {0};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < count; i++)
        WF_CHECK(wf_buffer_format(&known, "%s%s", i > 0 ? ", " : "", fields[i].key));
    status =
        wf_fail_at(in->path, pair.line, "unknown key %.200s in %s, which takes %s%s", pair.key,
                   mapping.key, known.data, is_setting ? "; a setting goes under `settings`" : "");
done:
    wf_buffer_release(&known);
    return status;
}

weft_status wf_source_fields(wf_source_field *fields, size_t count, const wf_source *in,
                             wf_source_field mapping) {
    size_t pairs;
    WF_TRY(wf_source_count_pairs(&pairs, in, mapping));
    for (size_t i = 0; i < pairs; i++) {
        wf_source_field pair;
        WF_TRY(wf_source_pair(&pair, in, mapping, i));
        size_t at = 0;
        while (at < count && strcmp(fields[at].key, pair.key) != 0)
            at++;
        if (at == count)
            return refuse_key(fields, count, in, mapping, pair);
        fields[at] = pair;
    }
    return WEFT_OK;
}

weft_status wf_source_count_items(size_t *out, const wf_source *in, wf_source_field list) {
    const yaml_node_t *node = list.node;
    *out = 0;
    if (node && node->type == YAML_SEQUENCE_NODE)
        *out = (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
    if (node && *out == 0)
        return wf_fail_at(in->path, list.line, "%s must be a list of at least one item", list.key);
    return WEFT_OK;
}

wf_source_field wf_source_item(const wf_source *in, wf_source_field list, size_t index,
                               const char *key) {
    const yaml_node_t *node =
        yaml_document_get_node(in->document, list.node->data.sequence.items.start[index]);
    return (wf_source_field){key, node, wf_line_of(node)};
}

weft_status wf_source_name(const char **out, const wf_source *in, wf_source_field field) {
    if (!field.node)
        return WEFT_OK;
    const char *text = wf_yaml_scalar(field.node);
    if (!is_name(text) || wf_yaml_is_null(field.node))
        return wf_fail_at(in->path, field.line, "%s takes a name, on one line", field.key);
    *out = text;
    return WEFT_OK;
}

weft_status wf_source_number(double *out, const wf_source *in, wf_source_field field,
                             const char *words, wf_range range) {
    if (!field.node)
        return WEFT_OK;
    const char *text = wf_yaml_scalar(field.node);
    if (!text)
        return wf_fail_at(in->path, field.line, "%s takes %s", field.key, words);
    wf_setting rule = {.key = field.key, .values = words, .range = range};
    weft_status status = wf_setting_parse_number(out, &rule, text);
    return status == WEFT_OK ? status : wf_fail_within(status, "%s:%zu", in->path, field.line);
}

weft_status wf_source_count(int64_t *out, const wf_source *in, wf_source_field field,
                            const char *words) {
    if (!field.node)
        return WEFT_OK;
    double number;
    WF_TRY(wf_source_number(&number, in, field, words, (wf_range){1, WF_LARGEST_COUNT}));
    if (number != floor(number))
        return wf_fail_at(in->path, field.line, "%s takes %s", field.key, words);
    *out = (int64_t)number;
    return WEFT_OK;
}
