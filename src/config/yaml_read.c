/* Settings from a YAML file, in which keys may be nested, dotted or both. */
#include "config/table.h"

#include "base/format_version.h"
#include "base/memory.h"
#include "config/paths.h"
#include "config/words.h"
#include "config/yaml_text.h"
#include "io/file.h"

#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_FILE = 16 << 20,
    /* libyaml's time grows with the square of the depth, and no key is nearly this deep. */
    DEEPEST_NESTING = 16
};

typedef struct reader {
    const char *path;
    yaml_document_t *document;
    weft_settings *settings;
    size_t *lines; /* for each row of the table, the line that set it, or 0 */
} reader;

/* libyaml does not name the character that it stopped at, and a tab cannot be seen. */
static const char *syntax_hint(const yaml_parser_t *parser) {
    if (parser->error != YAML_SCANNER_ERROR || parser->buffer.pointer >= parser->buffer.last)
        return "";
    switch (*parser->buffer.pointer) {
    case '\t':
        return "; indent with spaces, not tabs";
    case '`':
        return "; remove the Markdown fence, or quote the value";
    default:
        return "";
    }
}

static weft_status fail_syntax(const yaml_parser_t *parser, const char *path) {
    if (parser->error == YAML_MEMORY_ERROR)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory reading %s", path);
    return wf_fail(WEFT_ERROR_SETTINGS, "%s:%zu: not valid YAML: %s%s", path,
                   parser->problem_mark.line + 1, parser->problem ? parser->problem : "bad syntax",
                   syntax_hint(parser));
}

static weft_status begin_parser(yaml_parser_t *parser, const char *bytes, size_t size) {
    if (!yaml_parser_initialize(parser))
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    yaml_parser_set_input_string(parser, (const unsigned char *)bytes, size);
    return WEFT_OK;
}

/* Checks that the file is YAML, of one document and a sane depth. */
static weft_status check_outline(const char *bytes, size_t size, const char *path) {
    yaml_parser_t parser;
    WF_TRY(begin_parser(&parser, bytes, size));
    weft_status status = WEFT_OK;
    int depth = 0, documents = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event))
            WF_CHECK(fail_syntax(&parser, path));
        type = event.type;
        size_t line = event.start_mark.line + 1;
        yaml_event_delete(&event);
        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        documents += type == YAML_DOCUMENT_START_EVENT;
        if (depth > DEEPEST_NESTING || documents > 1)
            WF_CHECK(wf_fail(WEFT_ERROR_SETTINGS, "%s:%zu: %s", path, line,
                             documents > 1 ? "a second document; keep the settings in one"
                                           : "nested more deeply than any setting"));
    }
done:
    yaml_parser_delete(&parser);
    return status;
}

weft_status wf_yaml_load(yaml_document_t *out, const char *bytes, size_t size, const char *origin) {
    WF_TRY(check_outline(bytes, size, origin));
    yaml_parser_t parser;
    WF_TRY(begin_parser(&parser, bytes, size));
    weft_status status = yaml_parser_load(&parser, out) ? WEFT_OK : fail_syntax(&parser, origin);
    yaml_parser_delete(&parser);
    return status;
}

const char *wf_yaml_scalar(const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

bool wf_yaml_is_null(const yaml_node_t *node) {
    static const char *const spellings[] = {"", "~", "null", "Null", "NULL"};
    const char *text = wf_yaml_scalar(node);
    for (size_t i = 0; text && i < WF_COUNT(spellings); i++)
        if (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && strcmp(text, spellings[i]) == 0)
            return true;
    return false;
}

static weft_status refuse_shape(const wf_setting *setting) {
    return wf_fail(WEFT_ERROR_SETTINGS, "%s takes %s", setting->key, setting->values);
}

static weft_status read_list(reader *in, const wf_setting *setting, const yaml_node_t *node) {
    wf_buffer list = {0};
    weft_status status;
    WF_CHECK(wf_buffer_format(&list, "["));
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        const char *text = wf_yaml_scalar(yaml_document_get_node(in->document, *item));
        if (!text || list.length > LARGEST_FILE)
            WF_CHECK(refuse_shape(setting));
        WF_CHECK(wf_buffer_format(&list, "%s%s", list.length > 1 ? ", " : "", text));
    }
    WF_CHECK(wf_buffer_format(&list, "]"));
    status = wf_setting_parse(setting, in->settings, list.data);
done:
    wf_buffer_release(&list);
    return status;
}

static weft_status read_paths(reader *in, const wf_setting *setting, const yaml_node_t *node) {
    wf_paths paths;
    char *text = NULL;
    weft_status status;
    WF_CHECK(wf_paths_read(&paths, in->document, node));
    WF_CHECK(wf_paths_format(&text, &paths));
    status = wf_setting_parse(setting, in->settings, text);
done:
    wf_free(text);
    wf_paths_release(&paths);
    return status;
}

static weft_status read_words(reader *in, const wf_setting *setting, const yaml_node_t *node) {
    char *text;
    weft_status status = wf_words_read(&text, in->document, node);
    status = status == WEFT_OK ? wf_setting_parse(setting, in->settings, text)
                               : wf_fail_within(status, "%s", setting->key);
    wf_free(text);
    return status;
}

static weft_status read_value(reader *in, const char *key, const yaml_node_t *node, size_t line) {
    if (wf_yaml_is_null(node) && wf_setting_is_section(key))
        return WEFT_OK;
    const wf_setting *setting;
    WF_TRY(wf_setting_find(&setting, key));
    size_t *first = &in->lines[setting - wf_setting_table];
    if (*first)
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is already set on line %zu; keep one of the two",
                       key, *first);
    *first = line;
    if (node->type == YAML_SEQUENCE_NODE &&
        (setting->type == WF_SETTING_SET || setting->takes_list))
        return read_list(in, setting, node);
    if (node->type == YAML_SEQUENCE_NODE && setting->type == WF_SETTING_PATHS)
        return read_paths(in, setting, node);
    if (node->type != YAML_SCALAR_NODE && setting->type == WF_SETTING_WORDS)
        return read_words(in, setting, node);
    if (!wf_yaml_scalar(node))
        return refuse_shape(setting);
    return wf_setting_parse(setting, in->settings,
                            wf_yaml_is_null(node) ? NULL : wf_yaml_scalar(node));
}

/* Whether to look for keys inside a value. One level of an unknown group is entered too, so that
 * the error can name a whole key; no deeper, since an alias can make a mapping hold itself. */
static bool is_group(const char *section, const char *key, const yaml_node_t *node) {
    const wf_setting *setting;
    if (node->type != YAML_MAPPING_NODE)
        return false;
    bool empty = node->data.mapping.pairs.start == node->data.mapping.pairs.top;
    return wf_setting_is_section(key) ||
           (!*section && !empty && wf_setting_find(&setting, key) != WEFT_OK);
}

static weft_status read_mapping(reader *in, const char *section, const yaml_node_t *node);

static weft_status read_pair(reader *in, const char *section, const yaml_node_pair_t *pair) {
    const yaml_node_t *name = yaml_document_get_node(in->document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(in->document, pair->value);
    size_t line = name->start_mark.line + 1;
    if (!wf_yaml_scalar(name) || !*wf_yaml_scalar(name))
        return wf_fail(WEFT_ERROR_SETTINGS, "%s:%zu: a key must be a name", in->path, line);
    char *key;
    WF_TRY(wf_text_format(&key, "%s%s%s", section, *section ? "." : "", wf_yaml_scalar(name)));
    weft_status status;
    const char *text = wf_yaml_scalar(value);
    if (is_group(section, key, value))
        status = read_mapping(in, key, value);
    else if (text && strpbrk(text, ":=") && wf_setting_is_section(key))
        status = wf_fail(WEFT_ERROR_SETTINGS,
                         "%s:%zu: under %s, write `key: value`, with an ordinary space after the "
                         "colon, in place of %.200s",
                         in->path, value->start_mark.line + 1, key, text);
    else if ((status = read_value(in, key, value, line)) != WEFT_OK)
        status = wf_fail_within(status, "%s:%zu", in->path, line);
    wf_free(key);
    return status;
}

static weft_status read_mapping(reader *in, const char *section, const yaml_node_t *node) {
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        WF_TRY(read_pair(in, section, pair));
    return WEFT_OK;
}

weft_status wf_yaml_read_settings(weft_settings *settings, size_t *lines, const char *origin,
                                  yaml_document_t *document, const yaml_node_t *mapping,
                                  const char *section) {
    return read_mapping(&(reader){origin, document, settings, lines}, section, mapping);
}

static bool gives_version(const reader *in, const yaml_node_pair_t *pair) {
    const char *key = wf_yaml_scalar(yaml_document_get_node(in->document, pair->key));
    return key && strcmp(key, WF_YAML_VERSION_KEY) == 0;
}

static weft_status check_version(const reader *in, const yaml_node_pair_t *pair) {
    const yaml_node_t *node = yaml_document_get_node(in->document, pair->value);
    const char *text = wf_yaml_scalar(node);
    int64_t version = text && !text[strspn(text, "0123456789")] ? strtoll(text, NULL, 10) : 0;
    if (version < 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s:%zu: " WF_YAML_VERSION_KEY " is that of the file's format, an integer "
                       "from 1",
                       in->path, node->start_mark.line + 1);
    return wf_check_format_version(in->path, version, WF_YAML_SETTINGS_VERSION);
}

static weft_status read_root(reader *in) {
    const yaml_node_t *root = yaml_document_get_root_node(in->document);
    if (!root || wf_yaml_is_null(root))
        return wf_fail(WEFT_ERROR_SETTINGS, "%s is empty; write settings in it or leave it out",
                       in->path);
    if (root->type != YAML_MAPPING_NODE)
        return wf_fail(WEFT_ERROR_SETTINGS, "%s:%zu: expected settings, written as `key: value`",
                       in->path, root->start_mark.line + 1);
    const yaml_node_pair_t *first = root->data.mapping.pairs.start;
    const yaml_node_pair_t *end = root->data.mapping.pairs.top;
    for (const yaml_node_pair_t *pair = first; pair < end; pair++)
        if (gives_version(in, pair))
            WF_TRY(check_version(in, pair));
    for (const yaml_node_pair_t *pair = first; pair < end; pair++)
        if (!gives_version(in, pair))
            WF_TRY(read_pair(in, "", pair));
    return WEFT_OK;
}

static weft_status read_document(reader *in, const wf_buffer *bytes) {
    WF_TRY(wf_yaml_load(in->document, bytes->data, bytes->length, in->path));
    weft_status status = read_root(in);
    yaml_document_delete(in->document);
    return status;
}

weft_status weft_settings_load(weft_settings *settings, const char *path) {
    WF_REQUIRE(settings);
    WF_REQUIRE(path);
    yaml_document_t document;
    reader in = {.path = path, .document = &document};
    wf_buffer bytes = {0};
    weft_status status;
    WF_CHECK(wf_file_load(&bytes, path, LARGEST_FILE));
    WF_CHECK(WF_NEW(in.lines, wf_setting_table_size));
    WF_CHECK(weft_settings_copy(&in.settings, settings));
    WF_CHECK(read_document(&in, &bytes));
    weft_settings before = *settings;
    *settings = *in.settings;
    *in.settings = before;
done:
    weft_settings_free(in.settings);
    wf_free(in.lines);
    wf_buffer_release(&bytes);
    return status;
}
