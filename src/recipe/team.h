/* The ranks of a run, as its calling thread sees them. One process is a team of one.
 *
 * How one rank's failure becomes everyone's: a rank that fails returns straight to the end of the
 * run and votes there, and that vote meets the others' next. So a vote must come between anything
 * that can fail on one rank and the next call that waits for all of them. */
#ifndef WF_RECIPE_TEAM_H
#define WF_RECIPE_TEAM_H

#include "config/settings.h"

#include <weft/engine.h>
#include <weft/loader.h>

/* What any one rank may ask of all. */
typedef struct wf_wishes {
    bool stop, save;
} wf_wishes;

typedef struct wf_team {
    weft_world *world;
    weft_engine *engine; /* once there is one; borrowed */
    double timeout;
    bool failure_is_shared; /* then votes return their `status` without a word */

    /* For DiLoCo's islands, which let passes go by without a vote. */
    bool has_islands;
    int64_t passes, passes_between_votes;
    double last_vote_time;
    bool wishes_to_stop;
} wf_team;

/* Collective. Refuses ranks whose settings differ. */
weft_status wf_team_open(wf_team *out, weft_world *world, const weft_settings *settings);

/* Whether this is the rank that writes the run's files. */
bool wf_team_leads(const wf_team *team);

/* Gives every rank any rank's failure, or else every rank's wishes. `wishes` may be NULL. A rank
 * that has failed waits only briefly, and then returns its own message as WEFT_ERROR_RANK_LOST. */
weft_status wf_team_vote(wf_wishes *wishes, wf_team *team, weft_status status);

/* The vote before a pass. Islands are a slow link apart, so they hold it only every few seconds,
 * and until then no wish is granted. */
weft_status wf_team_vote_on_pass(wf_wishes *wishes, wf_team *team);

/* A vote that follows work of any length, such as tokenizing, and so has no time-out. */
weft_status wf_team_await(wf_team *team, weft_status status);

/* Collective. Refuses ranks that would read other batches than rank 0. `loader` may be NULL. */
weft_status wf_team_check_data(wf_team *team, const weft_loader *loader, const char *what);

#endif
