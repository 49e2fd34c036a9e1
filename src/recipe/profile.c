#include "recipe/profile.h"

#include "base/log.h"
#include "config/run_record.h"
#include "config/settings.h"

#include <weft/profile.h>

#include <string.h>

static weft_status report(const wf_team *team, const char *folder) {
    char *table;
    WF_TRY(weft_engine_get_profile(&table, team->engine, 0));
    /* A message is too short for the whole of it. */
    for (const char *line = table; wf_team_leads(team) && *line; line = strchr(line, '\n') + 1)
        wf_log_info("%.*s", (int)strcspn(line, "\n"), line);
    weft_free(table);
    WF_TRY(weft_engine_write_trace(team->engine, NULL));
    if (wf_team_leads(team))
        wf_log_info("the trace is in %s/" WF_RUN_TRACE ", which ui.perfetto.dev opens", folder);
    return WEFT_OK;
}

weft_status wf_report_profile(const wf_team *team, const weft_settings *settings) {
    weft_status status = settings->run.profile ? report(team, settings->run.dir) : WEFT_OK;
    if (status == WEFT_OK || status == WEFT_ERROR_RANK_LOST)
        return status;
    if (wf_team_leads(team))
        wf_log_warning("the run's profile is incomplete: %s", weft_last_error());
    return WEFT_OK;
}
