#include "base/profile.h"

#include "base/memory.h"
#include "base/system.h"

#include <math.h>
#include <string.h>

static _Thread_local wf_profile *current;

weft_status wf_profile_open(wf_profile **out, int64_t event_capacity, void (*settle)(void *user),
                            void *user) {
    *out = NULL;
    wf_profile *profile;
    WF_TRY(WF_NEW(profile, 1));
    if (WF_NEW(profile->events, event_capacity) != WEFT_OK) {
        wf_free(profile);
        return WEFT_ERROR_MEMORY;
    }
    profile->event_capacity = event_capacity;
    profile->settle = settle;
    profile->user = user;
    profile->origin = profile->step_began = profile->idle_since = wf_system_seconds();
    *out = profile;
    return WEFT_OK;
}

void wf_profile_close(wf_profile *profile) {
    if (profile)
        wf_free(profile->events);
    wf_free(profile);
}

static void keep(wf_profile *profile, wf_event event) {
    profile->events[profile->event_count++ % profile->event_capacity] = event;
}

static void add_cost(wf_cost *sum, wf_cost cost) {
    sum->seconds += cost.seconds;
    sum->calls += cost.calls;
    sum->flops += cost.flops;
    sum->bytes += cost.bytes;
}

/* False if the rows are used up. */
static bool charge(wf_profile *profile, const char *phase, const char *name, wf_cost cost) {
    wf_profile_row *row = profile->rows, *end = row + profile->row_count;
    while (row < end && (strcmp(row->name, name) != 0 || strcmp(row->phase, phase) != 0))
        row++;
    if (row == profile->rows + WF_PROFILE_ROWS)
        return false;
    if (row == end)
        profile->rows[profile->row_count++] = (wf_profile_row){phase, name};
    add_cost(&row->pending, cost);
    return true;
}

static double settled_time(const wf_profile *profile) {
    profile->settle(profile->user);
    return wf_system_seconds();
}

wf_span wf_span_begin_in(const char *phase, int layer, const char *name) {
    wf_profile *profile = current;
    if (!profile || profile->depth == WF_PROFILE_DEPTH)
        return 0;
    wf_event event = {.phase = phase ? phase : profile->spans[profile->depth - 1].event.phase,
                      .name = name,
                      .start = settled_time(profile),
                      .layer = layer,
                      .track = WF_TRACK_OPS};
    profile->spans[profile->depth] = (wf_open_span){event};
    return profile->depth++;
}

wf_span wf_span_begin(const char *name) {
    return wf_span_begin_in(NULL, -1, name);
}

void wf_span_count(double flops, double bytes) {
    if (!current)
        return;
    wf_event *event = &current->spans[current->depth - 1].event;
    event->flops += flops;
    event->bytes += bytes;
}

/* Ends every span from `outermost` inward, and returns when. */
static double unwind(wf_profile *profile, int outermost) {
    double now = settled_time(profile);
    while (profile->depth > outermost) {
        wf_open_span *span = &profile->spans[--profile->depth];
        wf_event *event = &span->event;
        event->end = now;
        keep(profile, *event);
        double seconds = now - event->start;
        wf_cost own = {fmax(seconds - span->inner_seconds, 0), 1, event->flops, event->bytes};
        bool is_job = profile->depth == 0;
        bool has_row = charge(profile, event->phase, is_job ? "the rest" : event->name, own);
        if (!is_job)
            span[-1].inner_seconds += has_row ? seconds : span->inner_seconds;
    }
    return now;
}

void wf_span_end(wf_span span) {
    if (span)
        unwind(current, span);
}

void wf_profile_begin_job(wf_profile *profile, double submitted) {
    if (!profile)
        return;
    current = profile;
    double now = wf_system_seconds();
    charge(profile, "idle", "waiting for the caller", (wf_cost){now - profile->idle_since, 1});
    profile->submitted = submitted;
    profile->spans[0] = (wf_open_span){{.start = now, .layer = -1, .track = WF_TRACK_RUNNING}};
    profile->depth = 1;
    wf_profile_name_job("call");
}

void wf_profile_name_job(const char *name) {
    if (current)
        current->spans[0].event.phase = current->spans[0].event.name = name;
}

void wf_profile_end_step(int64_t step) {
    if (current)
        current->ending_step = step;
}

/* The first step touches its memory for the first time, and on a GPU loads and picks kernels. */
static void finish_step(wf_profile *profile, double now) {
    keep(profile, (wf_event){"step", "step", profile->step_began, now, .step = profile->ending_step,
                             .layer = -1, .track = WF_TRACK_STEPS});
    bool is_warm = profile->steps++ > 0;
    for (wf_profile_row *row = profile->rows; row < profile->rows + profile->row_count; row++) {
        if (is_warm)
            add_cost(&row->counted, row->pending);
        row->pending = (wf_cost){0};
    }
    profile->counted_seconds += is_warm ? now - profile->step_began : 0;
    profile->step_began = now;
    profile->ending_step = 0;
}

void wf_profile_end_job(void) {
    wf_profile *profile = current;
    if (!profile)
        return;
    current = NULL;
    profile->idle_since = unwind(profile, 0);
    const wf_event *job = &profile->spans[0].event;
    keep(profile, (wf_event){job->phase, job->name, profile->submitted, job->start, .layer = -1,
                             .track = WF_TRACK_WAITING});
    if (profile->ending_step > 0)
        finish_step(profile, profile->idle_since);
}

wf_event wf_profile_start_collective(const char *kind) {
    if (!current)
        return (wf_event){0};
    const wf_event *starter = &current->spans[current->depth - 1].event;
    return (wf_event){kind, starter->name, wf_system_seconds(), .layer = starter->layer,
                      .track = WF_TRACK_COLLECTIVES};
}

void wf_profile_finish_collective(wf_event collective) {
    if (!current || !collective.name)
        return;
    collective.end = wf_system_seconds();
    keep(current, collective);
}
