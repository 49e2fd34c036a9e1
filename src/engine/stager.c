#include "engine/stager.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "model/handout.h"
#include "model/weights.h"
#include "sync/cover.h"
#include "sync/folder.h"
#include "sync/image.h"
#include "sync/promise.h"
#include "sync/publisher.h"
#include "sync/reload.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum {
    HEAD_START = 10 /* for workers, in multiples of the time that the checksums took */
};

struct wf_stager {
    const weft_model *model;
    wf_group *ranks;
    size_t rank; /* which owns the shard of that number, if there is one */
    int threads;
    wf_dtype dtype;
    int64_t keep;
    char *folder, *draft;
    int64_t next_version;
    wf_exporter exporter;
    wf_recipient *recipients; /* by item of that */
    bool is_started;          /* and not yet joined */
    pthread_t thread;
    wf_monitor monitor;
    bool is_awaited; /* guarded by that */

    /* The thread's, while there is one. */
    wf_sync_layout layout;
    wf_file_image image;
    bool is_draft_ready;
    weft_manifest *pending;
    double checksum_seconds;
    wf_failure failure;

    /* Rank 0's. */
    wf_file lock;
    wf_sync_cover cover;
    bool is_cover_for_chat;
    weft_publisher *publisher;
    wf_reloader *reloader;
};

static weft_status agree(const wf_stager *s, weft_status status) {
    return wf_group_agree(s->ranks, status);
}

static bool owns_a_shard(const wf_stager *s) {
    return s->rank < s->layout.shard_count;
}

/* ---- Before the copy ---- */

static weft_status clear_draft(const wf_stager *s) {
    WF_TRY(wf_path_remove(s->draft));
    return wf_folder_make(s->draft);
}

static weft_status begin_shard(wf_stager *s) {
    if (!wf_path_is_folder(s->draft))
        return wf_fail(WEFT_ERROR_NOT_FOUND,
                       "%s does not hold what rank 0 wrote there; sync.dir must be on storage that "
                       "the hosts share",
                       s->folder);
    const struct wf_sync_shard *shard = &s->layout.shards[s->rank];
    char *path;
    WF_TRY(wf_text_format(&path, "%s/shard-%zu", s->draft, s->rank));
    weft_status status = wf_file_image_begin(&s->image, path, shard->bytes);
    wf_free(path);
    if (status == WEFT_OK)
        memcpy(s->image.bytes, shard->header.data, shard->header.length);
    return status;
}

static weft_status prepare_draft(wf_stager *s) {
    WF_TRY(agree(s, s->rank == 0 ? clear_draft(s) : WEFT_OK));
    WF_TRY(agree(s, owns_a_shard(s) ? begin_shard(s) : WEFT_OK));
    s->is_draft_ready = true;
    return WEFT_OK;
}

static weft_status write_configs(const char *folder, void *stager) {
    const wf_stager *s = stager;
    return wf_model_write_configs(folder, s->model, WF_EXPORT_MODEL, s->dtype);
}

/* Of all that an export holds beside the weights, only a chat's end token can change. */
static weft_status update_cover(wf_stager *s) {
    if (s->rank > 0 || (s->cover.count > 0 && s->is_cover_for_chat == s->model->is_for_chat))
        return WEFT_OK;
    s->is_cover_for_chat = s->model->is_for_chat;
    return wf_sync_cover_collect(&s->cover, s->folder, write_configs, s);
}

/* ---- Behind it ---- */

static weft_status checksum_tensor(size_t item, int worker, void *stager) {
    (void)worker;
    const wf_stager *s = stager;
    wf_sync_tensor *t = &s->layout.tensors[item];
    if (t->file == s->rank)
        t->checksum = XXH3_64bits(s->image.bytes + t->offset, (size_t)t->bytes);
    return WEFT_OK;
}

static weft_status finish_shard(wf_stager *s) {
    double start = wf_system_seconds();
    WF_TRY(wf_share_items(s->layout.tensor_count, wf_threads_for_bytes(s->threads, s->image.size),
                          checksum_tensor, s));
    s->checksum_seconds = wf_system_seconds() - start;
    char *path;
    WF_TRY(wf_path_join(&path, s->draft,
                        wf_sync_shard_name(&s->layout, s->rank, s->pending->version).text));
    weft_status status = wf_file_image_finish(&s->image, path);
    wf_free(path);
    return status;
}

/* `room` has two places for each tensor, and `sizes` one for each rank. */
static weft_status exchange_checksums(const wf_stager *s, uint64_t *room, int64_t *sizes) {
    const wf_sync_layout *layout = &s->layout;
    wf_sync_tensor *first = layout->tensors, *end = first + layout->tensor_count;
    uint64_t *own = room + layout->tensor_count, *next = own;
    for (const wf_sync_tensor *t = first; t < end; t++) {
        sizes[t->file] += (int64_t)sizeof *own;
        if (t->file == s->rank)
            *next++ = t->checksum;
    }
    WF_TRY(wf_group_gather_bytes(room, s->ranks, own, sizes[s->rank], sizes));
    for (size_t shard = 0; shard < layout->shard_count; shard++)
        for (wf_sync_tensor *t = first; t < end; t++)
            if (t->file == shard)
                t->checksum = *room++;
    return WEFT_OK;
}

static weft_status finish_shards(wf_stager *s) {
    uint64_t *room = NULL;
    int64_t *sizes = NULL;
    weft_status status = owns_a_shard(s) ? finish_shard(s) : WEFT_OK;
    if (status == WEFT_OK && (status = WF_NEW(room, 2 * s->layout.tensor_count)) == WEFT_OK)
        status = WF_NEW(sizes, wf_group_size(s->ranks));
    status = agree(s, status);
    if (status == WEFT_OK && sizes)
        status = exchange_checksums(s, room, sizes);
    wf_free(room);
    wf_free(sizes);
    return status;
}

/* Gives every rank the text that rank 0 has. */
static weft_status share_text(const wf_stager *s, wf_buffer *text) {
    size_t length = text->length;
    WF_TRY(wf_group_broadcast(s->ranks, &length, sizeof length, 0));
    WF_TRY(agree(s, WF_RESERVE(text->data, text->capacity, length + 1)));
    text->length = length;
    return wf_group_broadcast(s->ranks, text->data, (int64_t)length, 0);
}

static weft_status publish(wf_stager *s) {
    weft_manifest *manifest = s->pending;
    bool leads = s->rank == 0;
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(finish_shards(s));
    WF_CHECK(agree(s, leads ? wf_sync_cover_write(&text, &s->cover, &s->layout, s->draft,
                                                  manifest->version, manifest->step)
                            : WEFT_OK));
    WF_CHECK(share_text(s, &text));
    WF_CHECK(agree(s, wf_sync_manifest_parse(&manifest->read, text.data, text.length)));
    status = agree(s, leads ? wf_sync_folder_publish(s->folder, manifest->version) : WEFT_OK);
done:
    wf_buffer_release(&text);
    return status;
}

/* Freeing a version's pages and taking new ones costs several times as much as all the rest, and
 * would compete with the workers on this host while they verify the new one. */
static void give_head_start(wf_stager *s) {
    double deadline = wf_system_seconds() + HEAD_START * s->checksum_seconds;
    wf_monitor_enter(&s->monitor);
    while (!s->is_awaited && wf_monitor_wait(&s->monitor, deadline))
        continue;
    wf_monitor_leave(&s->monitor);
}

static void *finish_version(void *argument) {
    wf_stager *s = argument;
    int64_t version = s->pending->version;
    weft_status status = publish(s);
    if (status != WEFT_OK)
        wf_error_prefix("cannot stage version %" PRId64 " of the weights", version);
    wf_failure_keep(&s->failure, status);
    wf_promise_settle(s->pending, status);
    weft_manifest_free(s->pending);
    s->pending = NULL;
    if (status != WEFT_OK) {
        /* On a full disk, the run's checkpoint may need the room. */
        wf_file_image_release(&s->image);
        if (s->rank == 0 && wf_path_remove(s->draft) != WEFT_OK)
            wf_log_warning("%s", weft_last_error());
        return NULL;
    }
    if (s->rank == 0)
        wf_reloader_announce(s->reloader, version);
    give_head_start(s);
    if (s->rank == 0 &&
        wf_sync_folder_prune(s->folder, s->keep, wf_reloader_is_using, s->reloader) != WEFT_OK)
        wf_log_warning("an old version of the weights stays: %s", weft_last_error());
    /* If this fails, the next version tries again and reports it. */
    (void)prepare_draft(s);
    return NULL;
}

/* ---- The copy ---- */

/* With DiLoCo the ranks are those of several meshes, one after another, which hold the same. */
static weft_status copy_weights(wf_stager *s, const wf_tensor *weights) {
    int first_of_mesh = (int)s->rank - wf_mesh_index(&s->model->mesh, WF_ALL_AXES);
    for (size_t i = 0; i < s->layout.tensor_count; i++) {
        const wf_sync_tensor *t = &s->layout.tensors[i];
        s->recipients[i] = (wf_recipient){(int)t->file - first_of_mesh,
                                          t->file == s->rank ? s->image.bytes + t->offset : NULL};
    }
    s->exporter.weights = weights;
    return wf_hand_out(&s->exporter, s->recipients, s->dtype);
}

static weft_status promise(weft_manifest **out, const wf_stager *s, int64_t step) {
    WF_TRY(wf_promise_new(out, s->next_version, step));
    return wf_sync_version_path(&(*out)->folder, s->folder, s->next_version);
}

weft_status wf_stager_stage(weft_manifest **out, wf_stager *s, const wf_tensor *weights,
                            int64_t step) {
    *out = NULL;
    WF_TRY(wf_stager_wait(s));
    WF_TRY(agree(s, update_cover(s)));
    if (!s->is_draft_ready)
        WF_TRY(prepare_draft(s));
    weft_manifest *manifest = NULL;
    weft_status status = copy_weights(s, weights);
    status = agree(s, status == WEFT_OK ? promise(&manifest, s, step) : status);
    if (status != WEFT_OK || !manifest) {
        weft_manifest_free(manifest);
        return status;
    }
    *out = wf_promise_share(manifest);
    s->pending = manifest;
    s->next_version++;
    s->is_draft_ready = s->is_awaited = false;
    s->is_started = wf_thread_start(&s->thread, finish_version, s) == WEFT_OK;
    if (!s->is_started)
        finish_version(s);
    return WEFT_OK;
}

static void join_thread(wf_stager *s) {
    if (!s->is_started)
        return;
    wf_monitor_enter(&s->monitor);
    s->is_awaited = true;
    wf_monitor_notify(&s->monitor);
    wf_monitor_leave(&s->monitor);
    pthread_join(s->thread, NULL);
    s->is_started = false;
}

weft_status wf_stager_wait(wf_stager *s) {
    if (!s)
        return WEFT_OK;
    join_thread(s);
    return wf_failure_take(&s->failure);
}

/* ---- Opening and closing ---- */

static weft_status plan_files(wf_stager *s) {
    s->exporter.model = s->model;
    WF_TRY(wf_exporter_list_merged(&s->exporter));
    size_t count = s->exporter.count;
    wf_tensor_entry *entries;
    WF_TRY(WF_NEW(s->recipients, count));
    WF_TRY(WF_NEW(entries, count));
    for (size_t i = 0; i < count; i++)
        entries[i] = wf_exporter_entry(&s->exporter, i, s->dtype);
    weft_status status =
        wf_sync_layout_make(&s->layout, entries, count, (size_t)wf_group_size(s->ranks));
    wf_free(entries);
    return status;
}

static weft_status set_up(wf_stager *s, const wf_sync_settings *settings) {
    s->rank = (size_t)wf_group_rank(s->ranks);
    s->keep = settings->keep;
    WF_TRY(wf_monitor_open(&s->monitor));
    WF_TRY(wf_path_absolute(&s->folder, settings->dir));
    WF_TRY(wf_path_join(&s->draft, s->folder, WF_SYNC_DRAFT));
    WF_TRY(plan_files(s));
    if (s->rank > 0)
        return WEFT_OK;
    WF_TRY(wf_sync_folder_take(&s->lock, &s->next_version, s->folder));
    return wf_reloader_open(&s->reloader, settings, s->folder);
}

weft_status wf_stager_open(wf_stager **out, const wf_sync_settings *settings, wf_dtype dtype,
                           const weft_model *model, wf_group *ranks, int threads) {
    *out = NULL;
    wf_stager *s;
    weft_status status = wf_group_agree(ranks, WF_NEW(s, 1));
    if (status != WEFT_OK || !s)
        goto done;
    s->model = model;
    s->dtype = dtype;
    s->threads = threads;
    WF_CHECK(wf_group_duplicate(&s->ranks, ranks));
    WF_CHECK(agree(s, set_up(s, settings)));
    WF_CHECK(wf_group_broadcast(s->ranks, &s->next_version, sizeof s->next_version, 0));
    bool listens = s->rank == 0 && settings->listen;
    WF_CHECK(agree(s, listens
                          ? wf_publisher_open(&s->publisher, s->folder, settings->listen, threads)
                          : WEFT_OK));
    WF_SWAP(*out, s);
done:
    wf_stager_close(s);
    return status;
}

void wf_stager_close(wf_stager *s) {
    if (!s)
        return;
    join_thread(s);
    wf_file_image_release(&s->image);
    wf_failure current = {0};
    wf_failure_keep(&current, WEFT_ERROR_IO);
    if (s->reloader && wf_path_remove(s->draft) != WEFT_OK)
        wf_log_warning("%s", weft_last_error());
    weft_publisher_close(s->publisher);
    wf_reloader_close(s->reloader);
    wf_failure_take(&current);
    wf_file_close(&s->lock);
    wf_sync_cover_release(&s->cover);
    wf_sync_layout_release(&s->layout);
    wf_exporter_release(&s->exporter);
    wf_free(s->recipients);
    wf_monitor_close(&s->monitor);
    wf_group_close(s->ranks);
    wf_free(s->draft);
    wf_free(s->folder);
    wf_free(s);
}

const char *wf_stager_url(const wf_stager *s) {
    return s ? weft_publisher_url(s->publisher) : NULL;
}
