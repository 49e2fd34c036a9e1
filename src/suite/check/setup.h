/* Reading the keys that defaults, cases and steps have in common. */
#ifndef WF_SUITE_CHECK_SETUP_H
#define WF_SUITE_CHECK_SETUP_H

#include "suite/check/source.h"
#include "suite/check/suite.h"

/* A mapping's list of fields starts with these. */
#define WF_SETUP_FIELDS                                                                            \
    {"settings"}, {"ranks"}, {"timeout"}, {"environment"}, {                                       \
        "resources"                                                                                \
    }
enum {
    WF_SETUP_FIELD_COUNT = 5
};

/* Release `out` even after a failure, here and below. */
weft_status wf_setup_new(wf_setup *out);
weft_status wf_setup_copy(wf_setup *out, const wf_setup *setup);
void wf_setup_release(wf_setup *setup);

/* Lays the fields over `setup`, and refuses a setting that none of `commands` uses. */
weft_status wf_setup_read(wf_setup *setup, const wf_source *in, const wf_source_field *fields,
                          unsigned commands);

/* The same for a list of "key=value" that NULL ends, whose paths start at the working folder. */
weft_status wf_setup_override(wf_setup *setup, const char *const *overrides);

/* After the last layer: makes the ranks, the mesh and the resources agree, or says why they do not.
 */
weft_status wf_setup_complete(wf_setup *setup, bool trains);

/* The line that set this key, or else `otherwise`. */
size_t wf_setup_line(const wf_setup *setup, const char *key, size_t otherwise);

#endif
