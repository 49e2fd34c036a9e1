/* Numbers are read and written with a decimal point, whatever locale the host program has set. */
#ifndef WF_BASE_C_LOCALE_H
#define WF_BASE_C_LOCALE_H

#include "base/error.h"

#include <locale.h>

/* Puts this thread in the C locale until wf_c_locale_leave. */
weft_status wf_c_locale_enter(locale_t *previous);
void wf_c_locale_leave(locale_t previous);

#endif
