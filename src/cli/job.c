#include "job.h"

#include "command.h"
#include "console.h"
#include "output.h"
#include "signals.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

static const double BRIEF_SECONDS = 10;
static const double ABORT_SECONDS = 3; /* for a launcher to end a job */

static weft_world *world;

weft_status job_open(void) {
    CLI_TRY(weft_world_open(&world));
    if (weft_world_rank(world) > 0) {
        console_mute(true);
        output_mute();
    }
    return WEFT_OK;
}

weft_world *job_world(void) {
    return world;
}

weft_status job_agree(weft_status status) {
    if (status == WEFT_ERROR_RANK_LOST)
        return status;
    if (status == WEFT_OK)
        return weft_world_agree(world, status);
    char cause[2048];
    snprintf(cause, sizeof cause, "%s", weft_last_error());
    CLI_TRY(weft_world_set_timeout(world, BRIEF_SECONDS));
    status = weft_world_agree(world, status);
    return status == WEFT_ERROR_RANK_LOST
               ? cli_fail(status, "rank %d: %s", weft_world_rank(world), cause)
               : status;
}

/* Many ranks may find out together. The lowest speaks, and ends the rest before their turn. */
static void await_turn_to_speak(void) {
    double whole, part = modf(ABORT_SECONDS * log2(weft_world_rank(world) + 1), &whole);
    signals_install();
    nanosleep(&(struct timespec){(time_t)whole, (long)(part * 1e9)}, NULL);
    console_mute(false);
}

void job_close(weft_status status, int exit_status) {
    if (status == WEFT_ERROR_RANK_LOST)
        await_turn_to_speak();
    if (status != WEFT_OK)
        console_line("weft: error: %s", weft_last_error());
    if (status == WEFT_ERROR_RANK_LOST)
        weft_world_abort(world, exit_status);
    weft_world_close(world);
}
