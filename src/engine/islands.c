/* Islands: how they meet, and which weights are in place. */
#include "engine/engine.h"

#include "base/memory.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum {
    AXIS_RANKS = WF_AXIS_ISLANDS + 1,
    SWAP_ELEMENTS = 1 << 12
};

typedef struct wf_greeting {
    int64_t status;
    int64_t size; /* of what it is about to give to a gather */
    uint64_t trail;
} greeting;

/* ---- Opening ---- */

static weft_status allocate(weft_engine *engine, int count) {
    WF_TRY(WF_NEW(engine->islands, 1));
    engine->islands->count = count;
    WF_TRY(WF_NEW(engine->islands->greetings, count));
    return WF_NEW(engine->islands->sizes, count);
}

weft_status wf_islands_connect(weft_engine *engine, weft_world *world) {
    int count = (int)engine->settings->mesh.diloco;
    if (count == 1)
        return wf_mesh_connect(&engine->model->mesh, world);
    WF_TRY(weft_world_agree(world, allocate(engine, count)));
    wf_islands *islands = engine->islands;
    islands->mesh = (wf_mesh){2, {{"diloco", count}, {"ranks", weft_world_size(world) / count}}};
    wf_group *own;
    WF_TRY(wf_mesh_connect(&islands->mesh, world));
    WF_TRY(wf_mesh_group(&islands->everyone, &islands->mesh, WF_ALL_AXES));
    WF_TRY(wf_mesh_group(&islands->counterparts, &islands->mesh, WF_AXIS(WF_AXIS_ISLANDS)));
    WF_TRY(wf_mesh_group(&own, &islands->mesh, WF_AXIS(AXIS_RANKS)));
    islands->own = wf_group_rank(islands->counterparts);
    WF_TRY(wf_executor_take_fewest_rows(&engine->executor, islands->counterparts));
    return wf_mesh_connect_to(&engine->model->mesh, own);
}

weft_status wf_islands_open(weft_engine *engine) {
    wf_islands *islands = engine->islands;
    if (!islands)
        return WEFT_OK;
    return wf_outer_open(&islands->outer, engine->model, &engine->settings->diloco,
                         engine->executor.device, islands->counterparts);
}

void wf_islands_close(wf_islands *islands) {
    if (!islands)
        return;
    wf_islands_drop_held(islands);
    wf_free(islands->held);
    wf_tensor_set_release(&islands->spare);
    wf_outer_close(&islands->outer);
    wf_mesh_disconnect(&islands->mesh);
    wf_free(islands->gathered);
    wf_free(islands->greetings);
    wf_free(islands->sizes);
    wf_free(islands);
}

int wf_island_count(const weft_engine *engine) {
    return engine->islands ? engine->islands->count : 1;
}

int wf_own_island(const weft_engine *engine) {
    return engine->islands ? engine->islands->own : 0;
}

wf_group *wf_engine_ranks(const weft_engine *engine) {
    return engine->islands ? engine->islands->everyone : engine->executor.all_ranks;
}

/* ---- Meeting: each island's first rank speaks for it, and tells the rest what it hears ---- */

static bool speaks(const weft_engine *engine) {
    return wf_group_rank(engine->executor.all_ranks) == 0;
}

static weft_status gather(void *out, weft_engine *engine, const void *own, int64_t size,
                          const int64_t *sizes, int64_t total) {
    if (speaks(engine))
        WF_TRY(wf_group_gather_bytes(out, engine->islands->counterparts, own, size, sizes));
    return wf_group_broadcast(engine->executor.all_ranks, out, total, 0);
}

static weft_status share_failure(weft_engine *engine, wf_failure *failure, int island, bool all) {
    if (speaks(engine))
        WF_TRY(wf_group_broadcast(engine->islands->counterparts, failure, sizeof *failure, island));
    WF_TRY(wf_group_broadcast(engine->executor.all_ranks, failure, sizeof *failure, 0));
    weft_status status = wf_failure_take(failure);
    return all ? status : wf_fail_within(status, "island %d", island);
}

static weft_status greet(weft_engine *engine, weft_status status, int64_t size) {
    wf_islands *islands = engine->islands;
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    greeting own = {status, size, islands->trail};
    islands->trail = 0;
    WF_TRY(gather(islands->greetings, engine, &own, sizeof own, NULL,
                  islands->count * (int64_t)sizeof own));
    int failures = 0, first_failed = -1, first_apart = -1;
    for (int i = islands->count - 1; i >= 0; i--) {
        const greeting *other = &islands->greetings[i];
        failures += other->status != WEFT_OK;
        first_failed = other->status != WEFT_OK ? i : first_failed;
        first_apart = other->trail != islands->greetings[0].trail ? i : first_apart;
        islands->sizes[i] = other->size;
    }
    islands->are_out_of_step |= first_apart >= 0;
    if (failures > 0)
        return share_failure(engine, &failure, first_failed, failures == islands->count);
    if (first_apart < 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "islands 0 and %d were given different batches or learning rates; every rank "
                   "must be given the same, and the engine deals the rows out",
                   first_apart);
}

static weft_status meet(weft_engine *engine, weft_status status, int64_t size) {
    wf_islands *islands = engine->islands;
    status = wf_executor_agree(&engine->executor, status);
    if (!islands || islands->failure_has_crossed || status == WEFT_ERROR_RANK_LOST)
        return status;
    status = greet(engine, status, size);
    islands->failure_has_crossed = engine->executor.failure_is_shared = status != WEFT_OK;
    return status;
}

weft_status wf_engine_agree(weft_engine *engine, weft_status status) {
    return meet(engine, status, 0);
}

weft_status wf_islands_gather(weft_engine *engine, const void *bytes, size_t size) {
    wf_islands *islands = engine->islands;
    WF_TRY(meet(engine, WEFT_OK, (int64_t)size));
    int64_t total = 0;
    for (int i = 0; i < islands->count; i++)
        total += islands->sizes[i];
    /* The capacity is the same everywhere, so most gathers need no second meeting. */
    if ((size_t)total > islands->gathered_capacity) {
        wf_free(islands->gathered);
        islands->gathered_capacity = 0;
        WF_TRY(meet(engine, WF_NEW(islands->gathered, 2 * total), (int64_t)size));
        islands->gathered_capacity = 2 * (size_t)total;
    }
    return total > 0
               ? gather(islands->gathered, engine, bytes, (int64_t)size, islands->sizes, total)
               : WEFT_OK;
}

weft_status wf_islands_gather_json(json_t **out, weft_engine *engine, const json_t *own) {
    const wf_islands *islands = engine->islands;
    wf_buffer text = {0};
    *out = json_array();
    weft_status status;
    WF_CHECK(wf_json_format(&text, own, JSON_COMPACT));
    WF_CHECK(wf_islands_gather(engine, text.data, text.length));
    const char *next = islands->gathered;
    for (int i = 0; i < islands->count; next += islands->sizes[i++]) {
        json_t *parsed;
        WF_CHECK(wf_json_parse(&parsed, next, (size_t)islands->sizes[i], "an island's message"));
        WF_CHECK(wf_json_append(*out, parsed));
    }
done:
    wf_buffer_release(&text);
    return status;
}

void wf_islands_note(weft_engine *engine, const void *bytes, size_t size) {
    if (engine->islands)
        engine->islands->trail = XXH3_64bits_withSeed(bytes, size, engine->islands->trail);
}

weft_status wf_islands_check_same(weft_engine *engine, const void *bytes, size_t size,
                                  const char *what) {
    if (!engine->islands)
        return WEFT_OK;
    WF_TRY(wf_engine_agree(engine, WEFT_OK));
    return wf_check_same_among(engine->islands->everyone, bytes, size, what);
}

/* ---- Weights ---- */

static void copy_trained(const wf_tensor_set *to, const wf_tensor_set *from,
                         const weft_model *model) {
    for (size_t p = 0; p < to->count; p++)
        to->device->kernels->copy(
            to->device, &(wf_copy_args){to->tensors[p].data, from->tensors[p].data, 1,
                                        wf_layout_local_elements(&model->gradient_layouts[p])});
}

static void swap_trained(const wf_tensor_set *aside, const wf_tensor_set *weights) {
    for (size_t p = 0; p < aside->count; p++) {
        int64_t elements = wf_layout_local_elements(&aside->tensors[p].layout);
        for (int64_t first = 0; first < elements; first += SWAP_ELEMENTS) {
            float a[SWAP_ELEMENTS], b[SWAP_ELEMENTS];
            int64_t count = wf_min(SWAP_ELEMENTS, elements - first);
            wf_tensor_read_local(a, &aside->tensors[p], first, count);
            wf_tensor_read_local(b, &weights->tensors[p], first, count);
            wf_tensor_write_local(&aside->tensors[p], b, first, count);
            wf_tensor_write_local(&weights->tensors[p], a, first, count);
        }
    }
}

/* Between steps the gradients' memory is idle. */
static weft_status find_room(const wf_tensor_set **out, weft_engine *engine) {
    const wf_executor *executor = &engine->executor;
    wf_tensor_set *spare = &engine->islands->spare;
    *out = engine->step_totals.has_gradient ? spare : &executor->gradients;
    if ((*out)->data)
        return WEFT_OK;
    *out = spare;
    return wf_tensor_set_allocate(spare, executor->device, engine->model->gradient_layouts,
                                  executor->weights.count);
}

bool wf_islands_are_apart(const weft_engine *engine) {
    return engine->islands && engine->islands->steps_apart > 0;
}

weft_status wf_islands_use_merged(weft_engine *engine) {
    wf_islands *islands = engine->islands;
    const wf_tensor_set *weights = &engine->executor.weights, *room;
    if (!wf_islands_are_apart(engine) || islands->shows_merged)
        return WEFT_OK;
    if (islands->aside) {
        swap_trained(islands->aside, weights);
        islands->shows_merged = true;
        return WEFT_OK;
    }
    WF_TRY(wf_engine_agree(engine, find_room(&room, engine)));
    copy_trained(room, weights, engine->model);
    islands->aside = room;
    islands->shows_merged = true;
    return wf_outer_average(&islands->outer, weights->tensors);
}

void wf_islands_use_own(weft_engine *engine, bool will_change) {
    wf_islands *islands = engine->islands;
    if (!islands)
        return;
    if (islands->shows_merged && will_change)
        copy_trained(&engine->executor.weights, islands->aside, engine->model);
    else if (islands->shows_merged)
        swap_trained(islands->aside, &engine->executor.weights);
    islands->shows_merged = false;
    islands->aside = will_change ? NULL : islands->aside;
}

weft_status wf_islands_check_together(const weft_engine *engine) {
    if (!wf_islands_are_apart(engine))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_STATE,
                   "the islands have weights of their own after step %" PRId64
                   "; change weights before the first step, or after a multiple of diloco.every",
                   engine->finished_steps);
}

void wf_islands_begin_update(weft_engine *engine) {
    wf_islands_use_own(engine, true);
    if (engine->islands && engine->islands->steps_apart == 0)
        wf_outer_begin(&engine->islands->outer, engine->executor.weights.tensors);
}

weft_status wf_islands_end_update(weft_engine *engine, const wf_step_report *report) {
    wf_islands *islands = engine->islands;
    islands->steps_apart++;
    WF_TRY(wf_islands_hold_step(engine, report));
    if (islands->steps_apart < engine->settings->diloco.every)
        return WEFT_OK;
    double squares;
    WF_TRY(wf_engine_agree(engine, WEFT_OK));
    wf_span span = wf_span_begin("outer_step");
    WF_TRY(wf_outer_step(&squares, &islands->outer, engine->executor.weights.tensors));
    wf_span_end(span);
    islands->steps_apart = 0;
    WF_TRY(wf_group_sum(engine->executor.all_ranks, &squares, 1));
    return wf_islands_report(engine, &squares);
}
