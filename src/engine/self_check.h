/* Before a GPU is trusted with a run, it takes one small step beside the CPU. */
#ifndef WF_ENGINE_SELF_CHECK_H
#define WF_ENGINE_SELF_CHECK_H

#include "base/error.h"

/* `precision` is an enum wf_precision. A process does not repeat the check that last passed. */
weft_status wf_self_check(int gpu, int precision);

#endif
