#include "base/module.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

const char *wf_module_chosen(const wf_module *module) {
    const char *path = module->variable ? getenv(module->variable) : NULL;
    return path && *path ? path : NULL;
}

/* A program that has the library linked into it, as the tests do, lies in a folder beside lib/. */
static weft_status find(char **out, const wf_module *module) {
    static const char *const places[] = {"", "../lib/"};
    char *folder;
    *out = NULL;
    WF_TRY(wf_system_code_folder(&folder));
    weft_status status;
    for (size_t i = 0; i < WF_COUNT(places); i++) {
        WF_CHECK(wf_text_format(out, "%s/%s%s", folder, places[i], module->file_name));
        if (access(*out, F_OK) == 0)
            goto done;
        wf_free(*out);
        *out = NULL;
    }
    status = wf_fail(WEFT_ERROR_UNSUPPORTED,
                     "this Weft was built without %s (there is no %s in %s); %s", module->name,
                     module->file_name, folder, module->if_absent ? module->if_absent : "");
done:
    wf_free(folder);
    return status;
}

weft_status wf_module_is_built(bool *out, const wf_module *module) {
    char *path;
    weft_status status = find(&path, module);
    wf_free(path);
    *out = status == WEFT_OK;
    return status == WEFT_ERROR_UNSUPPORTED ? WEFT_OK : status;
}

weft_status wf_module_load(const void **out, const wf_module *module) {
    *out = NULL;
    const char *chosen = wf_module_chosen(module);
    char *path;
    WF_TRY(chosen ? wf_text_copy(&path, chosen) : find(&path, module));
    void *library = dlopen(path, RTLD_NOW | (module->is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    wf_free(path);
    *out = library ? dlsym(library, module->symbol) : NULL;
    return *out ? WEFT_OK
                : wf_fail(WEFT_ERROR_UNSUPPORTED, "cannot load Weft's %s module (%s); %s",
                          module->name, dlerror(), module->if_broken);
}
