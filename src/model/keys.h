/* Which keys of a config.json count: each is read, refused by name, or announced as unused. */
#ifndef WF_MODEL_KEYS_H
#define WF_MODEL_KEYS_H

#include "io/json.h"
#include "io/path.h"
#include "model/family.h"

/* Just the keys that the family reads, with the values of `config` or else the defaults. `*out` is
 * the caller's even after a failure. */
weft_status wf_keys_select(json_t **out, const wf_family *family, const json_t *config);

/* Goes through the keys of `config` that are not `selected`, and through dropout. */
weft_status wf_keys_review(wf_names *notices, const wf_family *family, const json_t *selected,
                           const json_t *config);

#endif
