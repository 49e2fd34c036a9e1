/* Saving in the background: a copy in host memory, and a thread that lives for one write. */
#include "engine/checkpoint_files.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"
#include "engine/checkpoint_folder.h"
#include "io/path.h"

#include <pthread.h>

enum {
    SHARD_ALIGNMENT = 64,
    LEAST_PAGE_SIZE = 4096,
    PAGES_AT_A_TIME = 2048, /* whole huge pages */
    /* Left free beside a copy, for the writing thread and for training to go on. */
    LEAST_SPARE_MEMORY = 128 << 20
};

/* Contents that owe nothing to the caller. The tensors keep their layouts, and have no device. */
typedef struct snapshot {
    char *folder;
    wf_checkpoint_contents contents;
    json_t *state;
    char *metadata;
    wf_names names;
    wf_checkpoint_tensor *tensors;
    struct detached_tensor {
        wf_tensor tensor;
        wf_mesh mesh;
    } * detached;
    float **copies; /* into the writer's `memory` */
} snapshot;

struct wf_checkpoint_writer {
    bool started; /* and not yet joined */
    pthread_t thread;

    int ranks_on_host;

    /* The thread's, while there is one. */
    wf_group *ranks;
    wf_retention retention;
    snapshot pending;
    void *memory; /* between saves it is lent back to the system, which seldom takes it */
    int64_t bytes;

    pthread_mutex_t lock; /* guards `failure` */
    wf_failure failure;
    bool told_of_direct;
};

static void snapshot_release(snapshot *copy) {
    wf_free(copy->copies);
    wf_free(copy->detached);
    wf_free(copy->tensors);
    wf_names_release(&copy->names);
    wf_free(copy->metadata);
    json_decref(copy->state);
    wf_free(copy->folder);
    *copy = (snapshot){0};
}

static int64_t copy_bytes(const wf_tensor *tensor) {
    int64_t elements = wf_checkpoint_owned(&tensor->layout).count;
    return wf_round_up(wf_size_multiply(elements, sizeof(float)), SHARD_ALIGNMENT);
}

static weft_status copy_description(snapshot *copy, const wf_checkpoint_contents *contents) {
    WF_TRY(wf_text_copy(&copy->metadata, contents->metadata));
    copy->state = json_deep_copy(contents->state);
    if (contents->state && !copy->state)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while copying the engine's state");
    WF_TRY(WF_NEW(copy->tensors, contents->tensor_count));
    WF_TRY(WF_NEW(copy->detached, contents->tensor_count));
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const wf_checkpoint_tensor *given = &contents->tensors[i];
        struct detached_tensor *detached = &copy->detached[i];
        detached->mesh = *given->tensor->layout.mesh;
        detached->tensor.layout = given->tensor->layout;
        detached->tensor.layout.mesh = &detached->mesh;
        WF_TRY(wf_names_add(&copy->names, given->group));
        WF_TRY(wf_names_add(&copy->names, given->name));
        copy->tensors[i] = (wf_checkpoint_tensor){copy->names.items[2 * i],
                                                  copy->names.items[2 * i + 1], &detached->tensor};
    }
    copy->contents = *contents;
    copy->contents.state = copy->state;
    copy->contents.metadata = copy->metadata;
    copy->contents.tensors = copy->tensors;
    return WEFT_OK;
}

/* Getting new pages costs more than filling them, above all in a virtual machine whose host has
 * taken idle memory back. Most tensors are too small to share that work out one at a time. */
static void touch_pages(char *memory, int64_t bytes, int threads) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, PAGES_AT_A_TIME)
    for (int64_t offset = 0; offset < bytes; offset += LEAST_PAGE_SIZE)
        memory[offset] = 0;
}

static void release_memory(wf_checkpoint_writer *writer) {
    wf_system_unmap(writer->memory, writer->bytes);
    writer->memory = NULL;
    writer->bytes = 0;
}

/* Every rank on this host is about to make such a copy. */
static bool has_room(const wf_checkpoint_writer *writer, int64_t bytes) {
    int64_t needed = wf_size_multiply(bytes, writer->ranks_on_host);
    return wf_size_add(needed, wf_max(LEAST_SPARE_MEMORY, needed / 8)) <=
           wf_system_available_memory();
}

static weft_status reserve_memory(wf_checkpoint_writer *writer,
                                  const wf_checkpoint_contents *contents) {
    int64_t bytes = 0;
    for (size_t i = 0; i < contents->tensor_count; i++)
        bytes = wf_size_add(bytes, copy_bytes(contents->tensors[i].tensor));
    if (writer->memory && bytes <= writer->bytes && has_room(writer, writer->bytes))
        return WEFT_OK;
    release_memory(writer);
    if (!has_room(writer, bytes))
        return wf_fail(WEFT_ERROR_MEMORY, "a copy of %s would not fit in memory",
                       wf_label_bytes(bytes).text);
    WF_TRY(wf_system_map(&writer->memory, bytes));
    writer->bytes = bytes;
    return WEFT_OK;
}

/* All of a copy that can fail. Whatever stops this, a direct write may still succeed. */
static weft_status prepare_copy(wf_checkpoint_writer *writer, const char *folder,
                                const wf_checkpoint_contents *contents) {
    snapshot *copy = &writer->pending;
    WF_TRY(reserve_memory(writer, contents));
    WF_TRY(wf_path_absolute(&copy->folder, folder));
    WF_TRY(copy_description(copy, contents));
    return WF_NEW(copy->copies, contents->tensor_count);
}

static void copy_values(wf_checkpoint_writer *writer, const wf_checkpoint_contents *contents) {
    int threads = contents->tensor_count > 0 ? contents->tensors[0].tensor->device->threads : 1;
    if (threads > 1)
        touch_pages(writer->memory, writer->bytes, threads);
    float *next = writer->memory;
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const wf_tensor *tensor = contents->tensors[i].tensor;
        wf_owned_range owned = wf_checkpoint_owned(&tensor->layout);
        writer->pending.copies[i] = next;
        wf_tensor_read_local(next, tensor, owned.first, owned.count);
        next += copy_bytes(tensor) / (int64_t)sizeof *next;
    }
}

static void *write_pending(void *argument) {
    wf_checkpoint_writer *writer = argument;
    snapshot *copy = &writer->pending;
    weft_status status = wf_checkpoint_folder_add(
        &writer->retention, copy->folder, &(wf_crew){writer->ranks, &copy->contents, copy->copies});
    snapshot_release(copy);
    wf_system_lend(writer->memory, writer->bytes);
    pthread_mutex_lock(&writer->lock);
    wf_failure_keep(&writer->failure, status);
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

static weft_status start_thread(wf_checkpoint_writer *writer) {
    WF_TRY(wf_thread_start(&writer->thread, write_pending, writer));
    writer->started = true;
    return WEFT_OK;
}

static void join_thread(wf_checkpoint_writer *writer) {
    if (writer->started)
        pthread_join(writer->thread, NULL);
    writer->started = false;
}

weft_status wf_checkpoint_writer_open(wf_checkpoint_writer **out, int64_t keep) {
    WF_TRY(WF_NEW(*out, 1));
    (*out)->retention.keep = keep;
    (*out)->ranks = wf_world_group(NULL);
    (*out)->ranks_on_host = 1;
    if (pthread_mutex_init(&(*out)->lock, NULL) == 0)
        return WEFT_OK;
    wf_free(*out);
    *out = NULL;
    return wf_fail(WEFT_ERROR_MEMORY, "out of memory while making a lock");
}

weft_status wf_checkpoint_writer_connect(wf_checkpoint_writer *writer, weft_world *world) {
    writer->ranks_on_host = wf_world_local_size(world);
    return wf_group_duplicate(&writer->ranks, wf_world_group(world));
}

void wf_checkpoint_writer_close(wf_checkpoint_writer *writer) {
    if (!writer)
        return;
    join_thread(writer);
    wf_group_close(writer->ranks);
    release_memory(writer);
    pthread_mutex_destroy(&writer->lock);
    wf_retention_release(&writer->retention);
    wf_free(writer);
}

weft_status wf_checkpoint_poll(wf_checkpoint_writer *writer) {
    pthread_mutex_lock(&writer->lock);
    weft_status status = wf_failure_take(&writer->failure);
    pthread_mutex_unlock(&writer->lock);
    return status;
}

weft_status wf_checkpoint_wait(wf_checkpoint_writer *writer) {
    join_thread(writer);
    return wf_checkpoint_poll(writer);
}

static void tell_of_waiting(wf_checkpoint_writer *writer) {
    if (!writer->told_of_direct)
        wf_log_info("training waits while a checkpoint is written: %s", weft_last_error());
    writer->told_of_direct = true;
}

/* Collective. If one rank cannot make a copy, none does: the others would wait for it anyway. */
static bool save_from_copy(wf_checkpoint_writer *writer, const char *folder,
                           const wf_checkpoint_contents *contents) {
    if (wf_group_agree(writer->ranks, prepare_copy(writer, folder, contents)) != WEFT_OK) {
        tell_of_waiting(writer);
        snapshot_release(&writer->pending);
        release_memory(writer);
        return false;
    }
    copy_values(writer, contents);
    /* The direct write that follows meets a device's failure again, and reports it. */
    weft_status read =
        contents->tensor_count > 0 ? wf_tensor_status(contents->tensors[0].tensor) : WEFT_OK;
    if (wf_group_agree(writer->ranks, read) != WEFT_OK) {
        snapshot_release(&writer->pending);
        return false;
    }
    if (start_thread(writer) != WEFT_OK) {
        tell_of_waiting(writer);
        write_pending(writer);
    }
    return true;
}

weft_status wf_checkpoint_save(wf_checkpoint_writer *writer, const char *folder,
                               const wf_checkpoint_contents *contents, bool direct) {
    join_thread(writer);
    WF_TRY(wf_group_agree(writer->ranks, wf_checkpoint_check(contents)));
    WF_TRY(wf_checkpoint_poll(writer));
    if (!direct && save_from_copy(writer, folder, contents))
        return WEFT_OK;
    return wf_checkpoint_folder_add(&writer->retention, folder,
                                    &(wf_crew){writer->ranks, contents});
}
