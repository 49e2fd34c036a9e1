/* Telling a file that Weft wrote from one that a slip of the hand would overwrite. */
#ifndef WF_IO_OWN_FILE_H
#define WF_IO_OWN_FILE_H

#include "base/text.h"

/* Whether there is nothing at `path`, or a plain file that is empty or begins with `signature`. */
weft_status wf_may_replace(bool *out, const char *path, const char *signature);

#endif
