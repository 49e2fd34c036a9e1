/* Following a source on a thread of its own, so that verifying costs whoever serves no time. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/http_client.h"
#include "sync/download.h"
#include "sync/folder.h"

#include <math.h>
#include <string.h>

/* In seconds. A look at a folder is one system call, and works on network file systems too. */
static const double look_every = 0.005, first_pause = 0.05;
static const double longest_pause_for_server = 1, longest_pause_for_damage = 30;

enum {
    MOST_THREADS = 4096
};

struct weft_receiver {
    char *source;
    weft_receiver_options options;
    int threads;
    pthread_t thread;
    bool is_started;

    /* The thread's. */
    wf_downloader *downloader; /* NULL for a folder */
    wf_sync_stamp seen;
    double pause, next_try; /* after a failure */
    weft_weights *held;     /* the last one verified */
    weft_weights *retired;  /* kept until its users are done, so that they need not unmap it */

    wf_monitor monitor;
    atomic_bool is_closing;
    weft_weights *waiting;
    weft_receiver_info info;
    wf_failure problem;
};

static bool is_closing(void *receiver) {
    return ((weft_receiver *)receiver)->is_closing;
}

static void back_off(weft_receiver *r, double longest) {
    r->pause = fmin(fmax(2 * r->pause, first_pause), longest);
    r->next_try = wf_system_seconds() + r->pause;
}

static weft_status map_latest(weft_weights **out, const weft_receiver *r) {
    char *folder;
    WF_TRY(wf_sync_folder_latest(&folder, r->source));
    weft_status status = wf_weights_map_or_read(out, folder);
    bool is_held = *out && r->held && strcmp((*out)->read->id, r->held->read->id) == 0;
    if (status == WEFT_OK && !is_held)
        status = wf_weights_verify(*out, r->threads);
    if (status != WEFT_OK || is_held) {
        weft_weights_free(*out);
        *out = NULL;
    }
    if (status != WEFT_OK)
        wf_error_prefix("%s", strrchr(folder, '/') + 1);
    wf_free(folder);
    return status;
}

/* False if there was no attempt to speak of. */
static bool try_folder(weft_weights **out, weft_status *status, weft_receiver *r) {
    wf_sync_stamp stamp = wf_sync_folder_stamp(r->source);
    if (!wf_sync_stamp_equal(stamp, r->seen))
        r->pause = 0;
    else if (r->pause == 0 || wf_system_seconds() < r->next_try)
        return false;
    r->seen = stamp;
    if (wf_sync_stamp_equal(stamp, (wf_sync_stamp){0}))
        return false;
    *status = map_latest(out, r);
    if (*status == WEFT_OK)
        r->pause = 0;
    else
        back_off(r, longest_pause_for_damage);
    /* The trainer may have moved on, and removed the version while it was being opened. */
    return *status != WEFT_ERROR_NOT_FOUND ||
           wf_sync_stamp_equal(stamp, wf_sync_folder_stamp(r->source));
}

static bool try_server(weft_weights **out, weft_status *status, weft_receiver *r) {
    if (wf_system_seconds() < r->next_try)
        return false;
    int64_t before = wf_downloader_bytes(r->downloader);
    *status = wf_downloader_next(out, r->downloader, r->held);
    if (*status == WEFT_OK ||
        (*status == WEFT_ERROR_IO && wf_downloader_bytes(r->downloader) > before))
        r->pause = 0;
    else
        back_off(r, longest_pause_for_server);
    return !r->is_closing;
}

/* Takes `weights`, which may be NULL. A failure is logged when it begins or changes. */
static void record(weft_receiver *r, weft_weights *weights, weft_status status) {
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    if (status != WEFT_OK && !wf_http_is_same_failure(failure.message, r->problem.message))
        wf_log_warning("no new weights from %s yet: %s", r->source, failure.message);
    weft_weights *passed_over = NULL;
    wf_monitor_enter(&r->monitor);
    r->problem = failure;
    r->info.failures += status != WEFT_OK;
    if (weights) {
        r->info.versions++;
        passed_over = r->waiting;
        r->waiting = wf_weights_share(weights);
        wf_monitor_notify(&r->monitor);
    }
    wf_monitor_leave(&r->monitor);
    if (!weights)
        return;
    if (r->options.on_ready)
        r->options.on_ready(r->options.user);
    weft_weights_free(passed_over);
    weft_weights_free(r->retired);
    r->retired = r->held;
    r->held = weights;
}

static void *follow(void *argument) {
    weft_receiver *r = argument;
    while (!r->is_closing) {
        weft_weights *weights = NULL;
        weft_status status = WEFT_OK;
        if (r->downloader ? try_server(&weights, &status, r) : try_folder(&weights, &status, r))
            record(r, weights, status);
        else
            weft_weights_free(weights);
        wf_monitor_enter(&r->monitor);
        if (!r->is_closing)
            wf_monitor_wait(&r->monitor, wf_system_seconds() + look_every);
        wf_monitor_leave(&r->monitor);
        if (r->retired && r->retired->holders == 1) {
            weft_weights_free(r->retired);
            r->retired = NULL;
        }
    }
    return NULL;
}

/* A folder may come later, unless it has a name such as localhost:8100. */
static bool may_be_folder(const char *source) {
    if (wf_path_exists(source))
        return wf_path_is_folder(source);
    const char *colon = strrchr(source, ':');
    bool has_port = colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
    return source[0] && !(has_port && !strchr(source, '/'));
}

static weft_status start(weft_receiver *r, const char *source) {
    if (r->options.threads < 0 || r->options.threads > MOST_THREADS)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a receiver takes from 0 to %d threads", MOST_THREADS);
    r->threads = wf_system_threads(r->options.threads);
    WF_TRY(wf_monitor_open(&r->monitor));
    if (strstr(source, "://")) {
        WF_TRY(wf_downloader_open(&r->downloader, source, r->threads, is_closing, r));
        WF_TRY(wf_text_copy(&r->source, source));
    } else if (!may_be_folder(source)) {
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "\"%s\" is neither a trainer's sync.dir nor an address such as "
                       "http://host:8000",
                       source);
    } else {
        WF_TRY(wf_path_absolute(&r->source, source));
    }
    WF_TRY(wf_thread_start(&r->thread, follow, r));
    r->is_started = true;
    return WEFT_OK;
}

weft_status weft_receiver_open(weft_receiver **out, const char *source,
                               const weft_receiver_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(source);
    weft_receiver *r;
    WF_TRY(WF_NEW(r, 1));
    weft_status status = WF_STRUCT_IN(r->options, options);
    if (status == WEFT_OK)
        status = start(r, source);
    if (status == WEFT_OK)
        *out = r;
    else
        weft_receiver_close(r);
    return status;
}

void weft_receiver_close(weft_receiver *r) {
    if (!r)
        return;
    if (r->is_started) {
        wf_monitor_enter(&r->monitor);
        r->is_closing = true;
        wf_monitor_notify(&r->monitor);
        wf_monitor_leave(&r->monitor);
        pthread_join(r->thread, NULL);
    }
    wf_downloader_close(r->downloader);
    weft_weights_free(r->waiting);
    weft_weights_free(r->held);
    weft_weights_free(r->retired);
    wf_monitor_close(&r->monitor);
    wf_free(r->source);
    wf_free(r);
}

weft_status weft_receiver_take(weft_weights **out, weft_receiver *receiver, double seconds) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(receiver);
    if (isnan(seconds) || seconds < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the time to wait must not be negative");
    double deadline = wf_system_seconds() + seconds;
    wf_monitor_enter(&receiver->monitor);
    while (!receiver->waiting && wf_monitor_wait(&receiver->monitor, deadline))
        continue;
    WF_SWAP(*out, receiver->waiting);
    wf_monitor_leave(&receiver->monitor);
    return WEFT_OK;
}

weft_status weft_receiver_get_info(weft_receiver_info *out, weft_receiver *receiver) {
    WF_REQUIRE(receiver);
    wf_monitor_enter(&receiver->monitor);
    weft_receiver_info info = receiver->info;
    wf_monitor_leave(&receiver->monitor);
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_receiver_check(weft_receiver *receiver) {
    WF_REQUIRE(receiver);
    wf_monitor_enter(&receiver->monitor);
    wf_failure problem = receiver->problem;
    wf_monitor_leave(&receiver->monitor);
    return wf_failure_take(&problem);
}
