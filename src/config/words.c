#include "config/words.h"

#include "base/memory.h"
#include "config/yaml_text.h"

#include <string.h>

static weft_status find_text(const char **out, yaml_document_t *document, int index) {
    *out = wf_yaml_scalar(yaml_document_get_node(document, index));
    return *out ? WEFT_OK
                : wf_fail(WEFT_ERROR_SETTINGS, "each item must be plain text; put it in quotes");
}

static weft_status add_pair(wf_names *words, yaml_document_t *document, yaml_node_pair_t pair) {
    const char *key, *value;
    WF_TRY(find_text(&key, document, pair.key));
    WF_TRY(find_text(&value, document, pair.value));
    char *word;
    WF_TRY(wf_text_format(&word, "%s=%s", key, value));
    weft_status status = wf_names_add(words, word);
    wf_free(word);
    return status;
}

static weft_status add_all(wf_names *words, yaml_document_t *document, const yaml_node_t *node) {
    if (node->type == YAML_MAPPING_NODE) {
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
             pair < node->data.mapping.pairs.top; pair++)
            WF_TRY(add_pair(words, document, *pair));
        return WEFT_OK;
    }
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        const char *word;
        WF_TRY(find_text(&word, document, *item));
        WF_TRY(wf_names_add(words, word));
    }
    return WEFT_OK;
}

static weft_status format_words(char **out, const wf_names *words) {
    wf_buffer list = {0};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < words->count; i++) {
        WF_CHECK(wf_buffer_format(&list, i == 0 ? "[" : ", "));
        WF_CHECK(wf_yaml_quote(&list, words->items[i]));
    }
    if (list.data)
        status = wf_text_format(out, "%s]", list.data);
done:
    wf_buffer_release(&list);
    return status;
}

weft_status wf_words_parse(wf_names *out, const char *value) {
    *out = (wf_names){0};
    if (!value)
        return WEFT_OK;
    if (value[0] != '[' && value[0] != '{')
        return wf_names_add(out, value);
    yaml_document_t document;
    WF_TRY(wf_yaml_load(&document, value, strlen(value), "the list"));
    weft_status status = add_all(out, &document, yaml_document_get_root_node(&document));
    yaml_document_delete(&document);
    return status;
}

weft_status wf_words_read(char **out, yaml_document_t *document, const yaml_node_t *node) {
    *out = NULL;
    wf_names words = {0};
    weft_status status = add_all(&words, document, node);
    if (status == WEFT_OK)
        status = format_words(out, &words);
    wf_names_release(&words);
    return status;
}

weft_status wf_words_normalize(char **out, const char *text) {
    *out = NULL;
    wf_names words;
    weft_status status = wf_words_parse(&words, text);
    if (status == WEFT_OK)
        status = format_words(out, &words);
    wf_names_release(&words);
    return status;
}
