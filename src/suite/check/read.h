/* The parts of reading a case. */
#ifndef WF_SUITE_CHECK_READ_H
#define WF_SUITE_CHECK_READ_H

#include "suite/check/setup.h"

/* Gives a case whose setup is complete its steps: those of `list`, or else one that trains. */
weft_status wf_read_steps(wf_case *owner, const wf_source *in, wf_source_field list,
                          const char *const *overrides);

/* Adds the checks of `list` to the suite's last case. */
weft_status wf_read_checks(wf_suite *suite, const wf_source *in, wf_source_field list);

/* The place of the case that `field` names, which must come before the suite's last. */
weft_status wf_read_earlier_case(size_t *out, const wf_suite *suite, const wf_source *in,
                                 wf_source_field field);

#endif
