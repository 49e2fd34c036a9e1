#include "recipe/team.h"

#include "base/memory.h"
#include "base/system.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const double BRIEF_SECONDS = 10, DRAIN_SECONDS = 2, SECONDS_BETWEEN_ISLAND_VOTES = 5;

weft_status wf_team_open(wf_team *out, weft_world *world, const weft_settings *settings) {
    *out = (wf_team){.world = world,
                     .timeout = settings->mesh.timeout,
                     .has_islands = settings->mesh.diloco > 1};
    WF_TRY(weft_world_set_timeout(world, out->timeout));
    return weft_world_check_settings(world, settings);
}

bool wf_team_leads(const wf_team *team) {
    return weft_world_rank(team->world) == 0;
}

/* Queued work fails on every rank, though each hears of it at its own moment. Collecting it first
 * keeps the message from blaming the rank that heard first. */
static weft_status share_failure(wf_team *team, weft_status status) {
    bool is_idle;
    if (status == WEFT_OK && team->engine)
        status = weft_engine_poll(&is_idle, team->engine, 0, DRAIN_SECONDS);
    return weft_world_agree(team->world, status);
}

/* An island whose work has failed waits for the other engines to meet it, and not for a vote. */
static weft_status let_islands_meet(const wf_team *team) {
    weft_history *history;
    WF_TRY(weft_engine_get_metrics(&history, team->engine, WEFT_METRICS_WAIT));
    weft_history_free(history);
    return WEFT_OK;
}

/* How many passes this rank would let go by before the next vote. It rises slowly, since the last
 * passes may have been quicker than the next will be. */
static double propose_passes(const wf_team *team) {
    double seconds = fmax(wf_system_seconds() - team->last_vote_time, 1e-6);
    return fmax((double)team->passes * fmin(SECONDS_BETWEEN_ISLAND_VOTES / seconds, 2), 1);
}

static weft_status vote_within(wf_wishes *wishes, wf_team *team, weft_status status,
                               double seconds) {
    if (team->failure_is_shared || weft_world_size(team->world) == 1)
        return status;
    if (status == WEFT_OK && team->has_islands && team->engine)
        status = let_islands_meet(team);
    wf_failure own = {0};
    wf_failure_keep(&own, status);
    double votes[] = {status != WEFT_OK, wishes && wishes->stop, wishes && wishes->save,
                      -propose_passes(team)};
    WF_TRY(weft_world_set_timeout(team->world,
                                  status == WEFT_OK ? seconds : fmin(seconds, BRIEF_SECONDS)));
    weft_status outcome = weft_world_max(team->world, votes, WF_COUNT(votes));
    WF_TRY(weft_world_set_timeout(team->world, team->timeout));
    team->failure_is_shared = outcome != WEFT_OK || votes[0] > 0;
    if (outcome != WEFT_OK && status != WEFT_OK && status != WEFT_ERROR_RANK_LOST)
        return wf_fail(outcome, "rank %d: %s", weft_world_rank(team->world), own.message);
    WF_TRY(outcome);
    if (team->failure_is_shared)
        return share_failure(team, wf_failure_take(&own));
    if (wishes)
        *wishes = (wf_wishes){.stop = votes[1] > 0, .save = votes[2] > 0};
    team->passes = 0;
    team->passes_between_votes = (int64_t)-votes[3];
    team->last_vote_time = wf_system_seconds();
    return WEFT_OK;
}

weft_status wf_team_vote(wf_wishes *wishes, wf_team *team, weft_status status) {
    return vote_within(wishes, team, status, team->timeout);
}

weft_status wf_team_vote_on_pass(wf_wishes *wishes, wf_team *team) {
    wishes->stop = team->wishes_to_stop = team->wishes_to_stop || wishes->stop;
    if (!team->has_islands || ++team->passes >= team->passes_between_votes)
        return wf_team_vote(wishes, team, WEFT_OK);
    *wishes = (wf_wishes){0};
    return WEFT_OK;
}

weft_status wf_team_await(wf_team *team, weft_status status) {
    return vote_within(NULL, team, status, INFINITY);
}

weft_status wf_team_check_data(wf_team *team, const weft_loader *loader, const char *what) {
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    if (loader)
        WF_TRY(weft_loader_get_info(&info, loader));
    char fingerprint[32];
    snprintf(fingerprint, sizeof fingerprint, "%" PRIx64, info.fingerprint);
    return weft_world_check_same(team->world, fingerprint, what);
}
