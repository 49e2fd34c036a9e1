#include "sync/download.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "io/http_client.h"
#include "io/http_server.h"
#include "sync/delta.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    STALL_SECONDS = 30,
    LEAVE_SECONDS = 1,
    ROUTE_SIZE = 1024 /* a manifest's names are short, and need no escaping */
};

/* Memory that is filled from its start. */
typedef struct part {
    unsigned char *bytes;
    int64_t filled, capacity;
} part;

struct wf_downloader {
    wf_http_client *client;
    int threads;
    bool (*should_stop)(void *user);
    void *user;
    char follower[17];              /* tells this receiver from the publisher's others */
    char refused[WEFT_DIGEST_SIZE]; /* the id of a version that has just proved damaged */
    int64_t bytes;

    /* The version under way. */
    weft_weights *target;
    part *files, delta; /* `delta.bytes` is NULL when the version comes whole */
    bool is_delta_complete;

    /* The request under way. */
    part *filling;
    long code;
};

weft_status wf_downloader_open(wf_downloader **out, const char *address, int threads,
                               bool (*should_stop)(void *user), void *user) {
    WF_TRY(WF_NEW(*out, 1));
    wf_downloader *d = *out;
    *d = (wf_downloader){.threads = threads, .should_stop = should_stop, .user = user};
    char host[256] = "", unique[384];
    (void)gethostname(host, sizeof host - 1); /* the rest will do without it */
    snprintf(unique, sizeof unique, "%s %d %p %a", host, (int)getpid(), (void *)d,
             wf_system_seconds());
    snprintf(d->follower, sizeof d->follower, "%016" PRIx64, XXH3_64bits(unique, strlen(unique)));
    weft_status status = wf_http_client_open(&d->client, address, WF_HTTP_TOKEN_VARIABLE);
    if (status != WEFT_OK) {
        wf_free(d);
        *out = NULL;
    }
    return status;
}

static void drop_delta(wf_downloader *d) {
    wf_system_unmap(d->delta.bytes, d->delta.capacity);
    d->delta = (part){0};
    d->is_delta_complete = false;
}

static void drop_target(wf_downloader *d) {
    drop_delta(d);
    weft_weights_free(d->target);
    wf_free(d->files);
    d->target = NULL;
    d->files = NULL;
}

/* So that the publisher neither keeps versions for this receiver nor waits for it. One that does
 * not hear forgets it in time. */
static void take_leave(const wf_downloader *d) {
    char route[ROUTE_SIZE];
    snprintf(route, sizeof route, "/weights/leave?follower=%s", d->follower);
    wf_failure current = {0};
    wf_failure_keep(&current, WEFT_ERROR_IO);
    wf_http_answer answer;
    (void)wf_http_client_send(&answer, d->client,
                              &(wf_http_call){.route = route, .seconds = LEAVE_SECONDS});
    wf_buffer_release(&answer.body);
    wf_failure_take(&current);
}

void wf_downloader_close(wf_downloader *d) {
    if (!d)
        return;
    take_leave(d);
    drop_target(d);
    wf_http_client_close(d->client);
    wf_free(d);
}

int64_t wf_downloader_bytes(const wf_downloader *d) {
    return d->bytes;
}

static bool should_stop(void *user) {
    const wf_downloader *d = user;
    return d->should_stop(d->user);
}

static weft_status take_bytes(const char *bytes, size_t size, int64_t offset, void *user) {
    wf_downloader *d = user;
    part *p = d->filling;
    if ((int64_t)size > p->capacity - offset)
        return wf_fail(WEFT_ERROR_FORMAT, "more arrives than the manifest allows");
    memcpy(p->bytes + offset, bytes, size);
    p->filled = offset + (int64_t)size;
    d->target->transferred_bytes += (int64_t)size;
    d->bytes += (int64_t)size;
    return WEFT_OK;
}

/* Fills `p` up to `end`, or with 0 as far as the body goes. */
static weft_status fetch(wf_downloader *d, part *p, int64_t end, const char *kind,
                         const char *name) {
    char route[ROUTE_SIZE];
    snprintf(route, sizeof route, "/weights/%s/%s/%s?follower=%s", d->target->read->id, kind, name,
             d->follower);
    d->filling = p;
    wf_http_call call = {.route = route,
                         .stall_seconds = STALL_SECONDS,
                         .offset = p->filled,
                         .end = end < p->capacity ? end : 0,
                         .sink = take_bytes,
                         .should_stop = should_stop,
                         .user = d};
    wf_http_answer answer;
    weft_status status = wf_http_client_send(&answer, d->client, &call);
    wf_buffer_release(&answer.body);
    d->code = answer.code;
    if (status == WEFT_OK && p->filled < end)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is shorter than the manifest says", name);
    return status;
}

/* Whether what has arrived is still good, and the rest is worth asking for. */
static bool was_cut_off(const wf_downloader *d, weft_status status) {
    return status == WEFT_ERROR_IO && d->code < 300;
}

static weft_status fetch_files(wf_downloader *d, bool heads_only) {
    const wf_sync_contents *contents = &d->target->read->contents;
    for (size_t i = 0; i < contents->file_count; i++) {
        const wf_sync_file *file = &contents->files[i];
        int64_t end = heads_only ? file->head_bytes : file->bytes;
        if (d->files[i].filled < end)
            WF_TRY(fetch(d, &d->files[i], end, "files", file->name));
    }
    return WEFT_OK;
}

/* The tokenizer, the config and the files' headers seldom change. */
static void copy_known_heads(wf_downloader *d, const weft_weights *held) {
    const wf_sync_contents *next = &d->target->read->contents, *old = &held->read->contents;
    for (size_t i = 0; i < next->file_count && i < old->file_count; i++) {
        int64_t size = next->files[i].head_bytes;
        if (size == old->files[i].head_bytes &&
            next->files[i].head_checksum == old->files[i].head_checksum) {
            memcpy(d->files[i].bytes, held->files[i], (size_t)size);
            d->files[i].filled = size;
        }
    }
}

static weft_status begin_target(wf_downloader *d, const wf_buffer *manifest,
                                const weft_weights *held) {
    WF_TRY(wf_weights_allocate(&d->target, manifest->data, manifest->length));
    const wf_sync_manifest *read = d->target->read;
    WF_TRY(WF_NEW(d->files, read->contents.file_count));
    for (size_t i = 0; i < read->contents.file_count; i++)
        d->files[i] = (part){d->target->files[i], 0, read->contents.files[i].bytes};
    if (!held)
        return WEFT_OK;
    copy_known_heads(d, held);
    if (!wf_delta_is_possible(d->target, held))
        return WEFT_OK;
    void *memory;
    WF_TRY(wf_system_map(&memory, read->tensor_bytes));
    d->delta = (part){memory, 0, read->tensor_bytes};
    return WEFT_OK;
}

static weft_status ask_for_latest(wf_downloader *d, const weft_weights *held) {
    char route[ROUTE_SIZE];
    snprintf(route, sizeof route, "/weights/latest?follower=%s&has=%s&refused=%s", d->follower,
             held ? held->read->id : "", d->refused);
    d->refused[0] = '\0';
    wf_http_call call = {.route = route,
                         .stall_seconds = STALL_SECONDS,
                         .limit = WF_SYNC_LARGEST_MANIFEST,
                         .should_stop = should_stop,
                         .user = d};
    wf_http_answer answer;
    weft_status status = wf_http_client_send(&answer, d->client, &call);
    if (status == WEFT_OK && answer.code != 204)
        status = begin_target(d, &answer.body, held);
    wf_buffer_release(&answer.body);
    /* A plain file server or a cache would not know what is held. */
    if (status != WEFT_OK ||
        (d->target && held && strcmp(d->target->read->id, held->read->id) == 0))
        drop_target(d);
    return status;
}

static weft_status receive_delta(wf_downloader *d, const weft_weights *held) {
    if (!d->is_delta_complete)
        WF_TRY(fetch(d, &d->delta, 0, "delta", held->read->digest));
    d->is_delta_complete = true;
    WF_TRY(fetch_files(d, true));
    WF_TRY(wf_delta_apply(d->target, held, d->delta.bytes, d->delta.filled, d->threads));
    d->target->route = "delta";
    return wf_weights_verify(d->target, d->threads);
}

static weft_status receive(wf_downloader *d, const weft_weights *held) {
    if (d->delta.bytes) {
        weft_status status = receive_delta(d, held);
        if (status == WEFT_OK || was_cut_off(d, status))
            return status;
        if (d->code != 404)
            wf_log_warning("fetching version %" PRId64 " whole, since its delta failed: %s",
                           d->target->manifest->version, weft_last_error());
        drop_delta(d);
        for (size_t i = 0; d->code != 404 && i < d->target->read->contents.file_count; i++)
            d->files[i].filled = 0;
    }
    WF_TRY(fetch_files(d, false));
    d->target->route = "whole";
    return wf_weights_verify(d->target, d->threads);
}

weft_status wf_downloader_next(weft_weights **out, wf_downloader *d, const weft_weights *held) {
    *out = NULL;
    /* No news after a damaged version is no success: it is still the latest, and is tried again. */
    if (d->refused[0])
        WF_TRY(ask_for_latest(d, held));
    if (!d->target)
        WF_TRY(ask_for_latest(d, held));
    if (!d->target)
        return WEFT_OK;
    weft_status status = receive(d, held);
    if (status == WEFT_OK)
        *out = wf_weights_share(d->target);
    else
        wf_error_prefix("version %" PRId64, d->target->manifest->version);
    if (status == WEFT_ERROR_FORMAT)
        memcpy(d->refused, d->target->read->id, sizeof d->refused);
    if (!was_cut_off(d, status))
        drop_target(d);
    return status;
}
