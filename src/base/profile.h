/* The record behind run.profile: sums by op, and the latest events.
 *
 * While the engine's thread runs a job it has a profile, into which any layer records without being
 * handed it. On any other thread, and with run.profile off, recording does nothing. It never
 * allocates or fails. Names are kept by address, so they must be static, and need no escaping. */
#ifndef WF_BASE_PROFILE_H
#define WF_BASE_PROFILE_H

#include "base/error.h"

enum {
    WF_PROFILE_ROWS = 512, /* the time of what finds no row stays with the span around it */
    WF_PROFILE_DEPTH = 8
};

typedef struct wf_cost {
    double seconds, calls, flops, bytes;
} wf_cost;

/* A row's time leaves out the spans within its own, so that the rows add up to the steps. */
typedef struct wf_profile_row {
    const char *phase, *name;
    wf_cost counted; /* in the finished steps */
    wf_cost pending; /* since the last of them */
} wf_profile_row;

typedef enum wf_track {
    WF_TRACK_STEPS,
    WF_TRACK_RUNNING,
    WF_TRACK_OPS,
    WF_TRACK_COLLECTIVES,
    WF_TRACK_WAITING,
    WF_TRACKS
} wf_track;

typedef struct wf_event {
    const char *phase, *name;
    double start, end; /* by wf_system_seconds */
    double flops, bytes;
    int64_t step; /* on WF_TRACK_STEPS */
    int layer;    /* negative for none */
    wf_track track;
} wf_event;

typedef struct wf_open_span {
    wf_event event;
    double inner_seconds;
} wf_open_span;

typedef struct wf_profile {
    void (*settle)(void *user); /* waits for the work that a device has been given */
    void *user;
    double origin;

    wf_profile_row rows[WF_PROFILE_ROWS];
    size_t row_count;
    int64_t steps;          /* finished, with the first, which is not counted */
    double counted_seconds; /* from the end of the first to the end of the last */
    double step_began;      /* or the profile's origin */
    int64_t ending_step;    /* that the present job ends, or 0 */

    wf_event *events; /* a ring, in the order in which they end on each track */
    int64_t event_capacity, event_count;

    wf_open_span spans[WF_PROFILE_DEPTH]; /* the first is the job */
    int depth;
    double submitted, idle_since;
} wf_profile;

weft_status wf_profile_open(wf_profile **out, int64_t event_capacity, void (*settle)(void *user),
                            void *user);
void wf_profile_close(wf_profile *profile);

/* Around a job, which was queued at `submitted`. `profile` may be NULL. */
void wf_profile_begin_job(wf_profile *profile, double submitted);
void wf_profile_end_job(void);

/* The name is also the phase of the job's spans, unless they have their own. */
void wf_profile_name_job(const char *name);

/* Says that the step ends with this job. */
void wf_profile_end_step(int64_t step);

/* 0 when nothing is being recorded. */
typedef int wf_span;

/* A NULL `phase` takes that of the span around this one. Ending a span also ends those that a
 * failure has left open within it. */
wf_span wf_span_begin(const char *name);
wf_span wf_span_begin_in(const char *phase, int layer, const char *name);
void wf_span_end(wf_span span);

/* Adds to the innermost span. */
void wf_span_count(double flops, double bytes);

/* A collective is no span, since it goes on while those begin and end. It takes the name of the
 * span that starts it. */
wf_event wf_profile_start_collective(const char *kind);
void wf_profile_finish_collective(wf_event collective);

#endif
