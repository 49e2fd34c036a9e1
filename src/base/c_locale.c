#include "base/c_locale.h"

weft_status wf_c_locale_enter(locale_t *previous) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    *previous = uselocale(plain);
    return WEFT_OK;
}

void wf_c_locale_leave(locale_t previous) {
    freelocale(uselocale(previous));
}
