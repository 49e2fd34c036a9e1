/* A case's stored curves: JSON with a line for each step, so that a change reads well as a diff. */
#ifndef WF_SUITE_CHECK_BASELINE_H
#define WF_SUITE_CHECK_BASELINE_H

#include "suite/check/curves.h"
#include "suite/check/suite.h"

/* WEFT_ERROR_UNSUPPORTED for a later version's. Release `out` even after a failure. */
weft_status wf_baseline_load(wf_curves *out, const char *path);

/* Publishes those of the curves that the case compares with its baseline. */
weft_status wf_baseline_store(const char *path, const wf_case *owner, const wf_curves *curves);

#endif
