/* A profile's events in the Trace Event Format, which Perfetto and chrome://tracing open.
 *
 * A rank is a process, and a track one or more threads: the format wants a thread's events nested,
 * so those that merely overlap are dealt out to lanes. The ranks take turns to send rank 0 their
 * text in pieces, so that no rank holds a whole trace. */
#include "engine/profile.h"

#include "base/memory.h"
#include "base/system.h"
#include "config/run_record.h"
#include "io/path.h"
#include "io/publish.h"

#include <weft/profile.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    PIECE_BYTES = 1 << 18,
    LONGEST_EVENT = 1 << 10, /* with the description of a new lane */
    LANES_PER_TRACK = 100000
};

static const struct {
    const char *name;
    bool overlaps;
} TRACKS[WF_TRACKS] = {[WF_TRACK_STEPS] = {"steps"},
                       [WF_TRACK_RUNNING] = {"queue: running"},
                       [WF_TRACK_OPS] = {"ops"},
                       [WF_TRACK_COLLECTIVES] = {"collectives", true},
                       [WF_TRACK_WAITING] = {"queue: waiting", true}};

typedef struct lanes {
    double *free_from;
    size_t count, capacity;
} lanes;

typedef struct trace {
    weft_engine *engine;
    const char *path;
    wf_group *ranks;
    int rank;
    double zero;       /* on this rank's clock */
    int64_t next, end; /* of this rank's events */
    lanes lanes[WF_TRACKS];
    wf_buffer piece;
    wf_draft draft;
    wf_file file;
    wf_failure failure; /* of this rank, which goes on taking its part */
} trace;

static weft_status describe_process(trace *t) {
    return wf_buffer_format(&t->piece,
                            "%s{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,"
                            "\"args\":{\"name\":\"rank %d\"}}",
                            t->rank > 0 ? ",\n" : "{\"traceEvents\":[\n", t->rank + 1, t->rank);
}

/* Never a process's number, which would make it that one's main thread. */
static int thread_of(wf_track track, size_t lane) {
    return (int)(track + 100) * LANES_PER_TRACK + (int)lane;
}

static weft_status add_lane(trace *t, wf_track track) {
    lanes *own = &t->lanes[track];
    WF_TRY(WF_RESERVE(own->free_from, own->capacity, own->count + 1));
    WF_TRY(wf_buffer_format(&t->piece,
                            ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%d,"
                            "\"args\":{\"name\":\"%s",
                            t->rank + 1, thread_of(track, own->count++), TRACKS[track].name));
    if (TRACKS[track].overlaps)
        WF_TRY(wf_buffer_format(&t->piece, " %zu", own->count));
    return wf_buffer_format(&t->piece, "\"}}");
}

static weft_status choose_lane(size_t *out, trace *t, const wf_event *event) {
    lanes *own = &t->lanes[event->track];
    *out = 0;
    while (TRACKS[event->track].overlaps && *out < own->count &&
           own->free_from[*out] > event->start)
        ++*out;
    if (*out == own->count)
        WF_TRY(add_lane(t, event->track));
    own->free_from[*out] = event->end;
    return WEFT_OK;
}

/* Whole nanoseconds keep nested events nested, and print alike in any locale. */
static int64_t nanoseconds(const trace *t, double time) {
    return wf_max(llround((time - t->zero) * 1e9), 0);
}

static weft_status add_arguments(wf_buffer *out, const wf_event *event) {
    const struct {
        const char *name;
        double value;
        bool is_known;
    } arguments[] = {{"step", (double)event->step, event->step > 0},
                     {"layer", event->layer, event->layer >= 0},
                     {"flops", event->flops, event->flops > 0},
                     {"bytes", event->bytes, event->bytes > 0}};
    WF_TRY(wf_buffer_format(out, ",\"args\":{"));
    for (size_t i = 0, written = 0; i < WF_COUNT(arguments); i++)
        if (arguments[i].is_known)
            WF_TRY(wf_buffer_format(out, "%s\"%s\":%.0f", written++ ? "," : "", arguments[i].name,
                                    arguments[i].value));
    return wf_buffer_format(out, "}}");
}

static weft_status add_event(trace *t, const wf_event *event) {
    size_t lane;
    WF_TRY(choose_lane(&lane, t, event));
    int64_t start = nanoseconds(t, event->start), length = nanoseconds(t, event->end) - start;
    WF_TRY(wf_buffer_format(&t->piece,
                            ",\n{\"ph\":\"X\",\"name\":\"%s\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,"
                            "\"ts\":%" PRId64 ".%03d,\"dur\":%" PRId64 ".%03d",
                            event->name, event->phase, t->rank + 1, thread_of(event->track, lane),
                            start / 1000, (int)(start % 1000), length / 1000,
                            (int)(length % 1000)));
    return add_arguments(&t->piece, event);
}

static weft_status fill_piece(trace *t, const wf_profile *profile) {
    while (t->next < t->end && t->piece.length < PIECE_BYTES - LONGEST_EVENT)
        WF_TRY(add_event(t, &profile->events[t->next++ % profile->event_capacity]));
    return WEFT_OK;
}

/* Fails only for a lost rank. An empty piece ends the turn. */
static weft_status take_turn(trace *t, int sender, const wf_profile *profile, char *received) {
    if (t->rank == sender)
        wf_failure_keep(&t->failure, describe_process(t));
    for (;;) {
        if (t->rank == sender && t->failure.status == WEFT_OK)
            wf_failure_keep(&t->failure, fill_piece(t, profile));
        int64_t length = t->failure.status == WEFT_OK ? (int64_t)t->piece.length : 0;
        t->piece.length = 0;
        WF_TRY(wf_group_broadcast(t->ranks, &length, sizeof length, sender));
        if (length == 0)
            return WEFT_OK;
        char *text = t->rank == sender ? t->piece.data : received;
        WF_TRY(wf_group_broadcast(t->ranks, text, length, sender));
        if (t->rank == 0 && t->failure.status == WEFT_OK)
            wf_failure_keep(&t->failure, wf_file_write(&t->file, text, (size_t)length));
    }
}

/* Hosts' clocks differ and drift, so they are matched now, close to the latest events. */
static weft_status match_clocks(trace *t, const wf_profile *profile) {
    double now = wf_system_seconds(), elapsed = now - profile->origin;
    WF_TRY(wf_group_max(t->ranks, &elapsed, 1));
    t->zero = now - elapsed;
    return WEFT_OK;
}

static weft_status begin_file(trace *t) {
    if (t->rank > 0)
        return WEFT_OK;
    if (wf_path_is_folder(t->path))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is a folder; name a file for the trace", t->path);
    WF_TRY(wf_draft_begin(&t->draft, t->path, false));
    return wf_file_open(&t->file, t->draft.path, WF_FILE_CREATE);
}

static weft_status publish_file(trace *t) {
    static const char ending[] = "\n]}\n";
    if (t->rank > 0)
        return WEFT_OK;
    WF_TRY(wf_file_write(&t->file, ending, strlen(ending)));
    WF_TRY(wf_file_sync(&t->file));
    return wf_draft_publish(&t->draft);
}

static weft_status write_events(trace *t, const wf_profile *profile) {
    char *received;
    weft_status status = WF_NEW(received, PIECE_BYTES);
    WF_CHECK(wf_engine_agree(t->engine, status == WEFT_OK ? begin_file(t) : status));
    WF_CHECK(match_clocks(t, profile));
    for (int sender = 0; sender < wf_group_size(t->ranks); sender++)
        WF_CHECK(take_turn(t, sender, profile, received));
    WF_CHECK(wf_engine_agree(t->engine, wf_failure_take(&t->failure)));
    status = publish_file(t);
done:
    wf_free(received);
    return status;
}

static weft_status write_trace(void *context) {
    trace *t = context;
    const wf_profile *profile = t->engine->profile;
    /* What this job waits for would otherwise write over the events that it is reading. */
    wf_profile_name_job("trace");
    wf_profile_end_job();
    t->ranks = wf_engine_ranks(t->engine);
    t->rank = wf_group_rank(t->ranks);
    t->end = profile->event_count;
    t->next = wf_max(t->end - profile->event_capacity, 0);
    weft_status status = write_events(t, profile);
    wf_file_close(&t->file);
    wf_draft_end(&t->draft);
    wf_buffer_release(&t->piece);
    for (int track = 0; track < WF_TRACKS; track++)
        wf_free(t->lanes[track].free_from);
    return status;
}

weft_status weft_engine_write_trace(weft_engine *engine, const char *path) {
    WF_TRY(wf_engine_enter_profile(engine));
    if (path ? !path[0] : !engine->run_folder)
        return wf_engine_share_refusal(
            engine, wf_fail(WEFT_ERROR_ARGUMENT, "a trace needs a path, or run.dir"));
    char *in_run = NULL;
    if (!path)
        WF_TRY(wf_engine_share_refusal(engine,
                                       wf_path_join(&in_run, engine->run_folder, WF_RUN_TRACE)));
    weft_status status =
        wf_engine_call(engine, write_trace, &(trace){engine, path ? path : in_run});
    wf_free(in_run);
    return status;
}
