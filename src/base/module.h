/* Weft's modules: shared objects beside the library, each of which keeps a heavy or optional
 * dependency out of the process until it is needed. A module is never unloaded. */
#ifndef WF_BASE_MODULE_H
#define WF_BASE_MODULE_H

#include "base/error.h"

typedef struct wf_module {
    const char *name; /* of the dependency, for messages */
    const char *file_name;
    const char *symbol;   /* its table of functions */
    const char *variable; /* may name another build of it; or NULL */
    bool is_global;       /* what it links to can be found by libraries that are loaded later */
    /* The way out when it was not built, and when it does not load. */
    const char *if_absent, *if_broken;
} wf_module;

/* The path that its variable gives, or NULL. */
const char *wf_module_chosen(const wf_module *module);

/* Whether it was built, without loading it. Only its name and file name are read. */
weft_status wf_module_is_built(bool *out, const wf_module *module);

/* Gives the address of its symbol, or fails with WEFT_ERROR_UNSUPPORTED. */
weft_status wf_module_load(const void **out, const wf_module *module);

#endif
