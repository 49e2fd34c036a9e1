/* The value of a setting that is a list of free texts, which may hold commas and quotes. It is
 * stored in YAML's flow form: ["A=1,2", "B=x"]. A mapping stands for a list of key=value. */
#ifndef WF_CONFIG_WORDS_H
#define WF_CONFIG_WORDS_H

#include "io/path.h"

#include <yaml.h>

/* From a stored value, or NULL for no words. Release `out` even after a failure. */
weft_status wf_words_parse(wf_names *out, const char *value);

/* The value to store, for the caller to wf_free, from a sequence or a mapping. NULL if empty. */
weft_status wf_words_read(char **out, yaml_document_t *document, const yaml_node_t *node);

/* The same from what a user typed: a list or mapping in flow form, or else one word. */
weft_status wf_words_normalize(char **out, const char *text);

#endif
