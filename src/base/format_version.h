/* The one way in which every stored format refuses what a later release wrote. */
#ifndef WF_BASE_FORMAT_VERSION_H
#define WF_BASE_FORMAT_VERSION_H

#include "base/error.h"

/* WEFT_ERROR_UNSUPPORTED, naming `what` and both versions, if `found` is above `newest`. Ask before
 * judging anything else in the file, since a later format may change all of that. */
weft_status wf_check_format_version(const char *what, int64_t found, int newest);

#endif
