/* A DPO run that has stopped one step short of its end. All that it wrote is in the folder `work`:
 * its tokenizer, checkpoint, scores and metrics in run/, and the token cache. */
#ifndef WF_TESTS_FUZZ_STOPPED_RUN_H
#define WF_TESTS_FUZZ_STOPPED_RUN_H

#include "fuzz.h"

#include <weft/weft.h>

/* Returns the settings that finish it, for the caller to free. */
weft_settings *stopped_run_make(void);

#endif
