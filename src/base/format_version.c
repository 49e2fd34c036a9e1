#include "base/format_version.h"

#include <inttypes.h>

weft_status wf_check_format_version(const char *what, int64_t found, int newest) {
    if (found <= newest)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "%s has format version %" PRId64
                   ", and Weft %s reads up to version %d; upgrade Weft",
                   what, found, weft_version(), newest);
}
