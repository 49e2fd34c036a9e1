/* What run.profile adds to the end of a run. */
#ifndef WF_RECIPE_PROFILE_H
#define WF_RECIPE_PROFILE_H

#include "recipe/team.h"

/* Logs rank 0's table and writes the trace. The run is whole without them, so only a lost rank
 * makes it fail. */
weft_status wf_report_profile(const wf_team *team, const weft_settings *settings);

#endif
