/* What reading and writing settings as YAML share with values that are YAML themselves. */
#ifndef WF_CONFIG_YAML_TEXT_H
#define WF_CONFIG_YAML_TEXT_H

#include "base/text.h"

#include <weft/settings.h>

#include <yaml.h>

/* A file of settings may give its format's version, at the top level. It is no setting. */
#define WF_YAML_VERSION_KEY "version"
enum {
    WF_YAML_SETTINGS_VERSION = 1
};

/* One document of a sane depth, to yaml_document_delete. `origin` names it in a message. */
weft_status wf_yaml_load(yaml_document_t *out, const char *bytes, size_t size, const char *origin);

/* NULL for anything but a scalar with no zero byte in it. */
const char *wf_yaml_scalar(const yaml_node_t *node);

bool wf_yaml_is_null(const yaml_node_t *node);

/* Applies a mapping within a larger document, whose keys follow `section` ("" for none). `lines`
 * has a zero for each row of the table, and gets the line that set it. */
weft_status wf_yaml_read_settings(weft_settings *settings, size_t *lines, const char *origin,
                                  yaml_document_t *document, const yaml_node_t *mapping,
                                  const char *section);

/* Appends `text` in double quotes. */
weft_status wf_yaml_quote(wf_buffer *out, const char *text);

#endif
