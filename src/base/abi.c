#include "base/abi.h"

#include <string.h>

/* No struct will grow this large, so a size beyond it was never initialised. */
enum {
    LARGEST_STRUCT = 4096
};

static weft_status read_size(size_t *out, const void *callers, const char *name) {
    if (!callers)
        return wf_fail(WEFT_ERROR_ARGUMENT, "`%s` is NULL", name);
    memcpy(out, callers, sizeof *out);
    if (*out < sizeof(size_t) || *out > LARGEST_STRUCT)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "`%s` has a struct_size of %zu; initialise it with WEFT_INIT", name, *out);
    return WEFT_OK;
}

weft_status wf_struct_in(void *local, size_t local_size, const void *callers, const char *name) {
    memset(local, 0, local_size);
    if (callers) {
        size_t size;
        WF_TRY(read_size(&size, callers, name));
        for (size_t i = local_size; i < size; i++)
            if (((const unsigned char *)callers)[i] != 0)
                return wf_fail(WEFT_ERROR_UNSUPPORTED,
                               "`%s` sets a field that Weft %s does not have; upgrade the library",
                               name, weft_version());
        memcpy(local, callers, size < local_size ? size : local_size);
    }
    memcpy(local, &local_size, sizeof local_size);
    return WEFT_OK;
}

weft_status wf_struct_out(void *callers, const void *local, size_t local_size, const char *name) {
    size_t size;
    WF_TRY(read_size(&size, callers, name));
    memset(callers, 0, size);
    memcpy(callers, local, size < local_size ? size : local_size);
    memcpy(callers, &size, sizeof size);
    return WEFT_OK;
}

const char *weft_version(void) {
    return WF_VERSION;
}
