#include "optim/outer.h"

#include "base/memory.h"

#include <limits.h>

enum {
    /* The most values of a part that travel at once. It bounds the buffers, and is large enough for
     * a slow link's latency not to count. */
    ROUND_ELEMENTS = 1 << 24
};

typedef struct wf_outer_link {
    wf_request *across;
    wf_request *within[WF_ALL_AXES + 1]; /* by the axes along which a shard has copies */
    int64_t *counts, *equal_counts;      /* [the larger of the islands and an island's ranks] */
    float *outgoing, *incoming;          /* a message for each island, and from each */
    int64_t buffer_bytes;                /* of each */
} outer_link;

/* ---- Layouts ---- */

wf_mesh wf_islands_mesh(const wf_mesh *inner, int islands, int island) {
    wf_mesh wide = {inner->axis_count + 1, {[WF_AXIS_ISLANDS] = {"diloco", islands, island}}};
    for (int a = 0; a < inner->axis_count; a++)
        wide.axes[a + 1] = inner->axes[a];
    return wide;
}

wf_layout wf_layout_shared(const wf_layout *layout, const wf_mesh *wide) {
    wf_layout shared = {wide, layout->shape};
    for (int a = 1; a < wide->axis_count; a++)
        shared.placements[a] = layout->placements[a - 1];
    return shared;
}

wf_layout wf_layout_stacked(const wf_layout *layout, const wf_mesh *wide) {
    wf_layout stacked = wf_layout_shared(layout, wide);
    if (stacked.shape.rank == 0)
        stacked.shape = (wf_shape){1, {1}};
    stacked.shape.dims[0] *= wide->axes[WF_AXIS_ISLANDS].size;
    stacked.placements[WF_AXIS_ISLANDS] = (wf_placement){WF_SPLIT, .depth = INT_MIN};
    return stacked;
}

static wf_axes copy_axes(const wf_layout *shard) {
    return wf_layout_axes(shard, WF_REPLICATED) & wf_mesh_wide_axes(shard->mesh);
}

static wf_layout part_of(const wf_layout *shard) {
    wf_layout part = *shard;
    for (int a = 0; a < shard->mesh->axis_count; a++)
        if (copy_axes(shard) & WF_AXIS(a))
            part.placements[a] = (wf_placement){WF_SPLIT, .depth = INT_MAX - 1};
    return part;
}

static wf_layout slice_of(const wf_layout *shard, const wf_mesh *wide) {
    wf_layout part = part_of(shard), slice = wf_layout_shared(&part, wide);
    slice.placements[WF_AXIS_ISLANDS] = (wf_placement){WF_SPLIT, .depth = INT_MAX};
    return slice;
}

typedef struct range {
    int64_t first, count;
} range;

/* Where some whole rows of a box lie in it. */
static range rows_within(wf_box rows, wf_box frame) {
    int64_t count = wf_shape_elements(&rows.shape);
    if (count == 0)
        return (range){0};
    return (range){(rows.offsets[0] - frame.offsets[0]) * (count / rows.shape.dims[0]), count};
}

static range part_range(const wf_outer *outer, size_t parameter) {
    const wf_layout *shard = &outer->model->gradient_layouts[parameter];
    wf_layout part = part_of(shard);
    return rows_within(wf_layout_local(&part), wf_layout_local(shard));
}

/* Within the part. The first island's slice is never smaller than another's. */
static range slice_range(const wf_outer *outer, size_t parameter, int island) {
    const wf_layout *shard = &outer->model->gradient_layouts[parameter];
    wf_layout part = part_of(shard), slice = slice_of(shard, &outer->mesh);
    wf_mesh peer = wf_mesh_peer(&outer->mesh, WF_AXIS(WF_AXIS_ISLANDS), island);
    return rows_within(wf_layout_seen_by(&slice, &peer), wf_layout_local(&part));
}

static int island_count(const wf_outer *outer) {
    return outer->mesh.axes[WF_AXIS_ISLANDS].size;
}

static int own_island(const wf_outer *outer) {
    return outer->mesh.axes[WF_AXIS_ISLANDS].coordinate;
}

static size_t parameter_count(const wf_outer *outer) {
    return outer->model->outline.parameter_count;
}

/* ---- Rounds ---- */

/* A place in the slices of the parameters, taken end to end. Every island's have the same ones. */
typedef struct place {
    size_t parameter;
    int64_t offset;
} place;

typedef struct round_span {
    place from, to;
} round_span;

static int64_t round_width(const wf_outer *outer) {
    return wf_round_up(wf_divide_up(ROUND_ELEMENTS, island_count(outer)), WF_QUANTIZED_BLOCK);
}

/* Moves on to the next round, from a zeroed span to the first. False when there is none. */
static bool next_round(round_span *span, const wf_outer *outer) {
    place *to = &span->to;
    span->from = *to;
    for (int64_t room = round_width(outer); room > 0 && to->parameter < parameter_count(outer);) {
        int64_t left = slice_range(outer, to->parameter, 0).count - to->offset;
        *to = left > room ? (place){to->parameter, to->offset + room} : (place){to->parameter + 1};
        room -= wf_round_up(left, WF_QUANTIZED_BLOCK);
    }
    return span->from.parameter < parameter_count(outer);
}

/* What a round has of one island's slice of one parameter. */
typedef struct piece {
    size_t parameter;
    int64_t in_slice, in_part, count;
    int64_t in_message, words;
} piece;

/* Moves on to the next piece of a message, from a zeroed one to the first. After the last,
 * `in_message` is the message's length. */
static bool next_piece(piece *p, const wf_outer *outer, const round_span *span, int island,
                       bool is_int8) {
    size_t parameter = p->count > 0 ? p->parameter + 1 : span->from.parameter;
    int64_t in_message = p->in_message + p->words;
    for (; parameter <= span->to.parameter && parameter < parameter_count(outer); parameter++) {
        range slice = slice_range(outer, parameter, island);
        int64_t first = parameter == span->from.parameter ? span->from.offset : 0;
        int64_t end =
            parameter == span->to.parameter ? wf_min(span->to.offset, slice.count) : slice.count;
        if (first < end) {
            int64_t words = is_int8 ? wf_quantized_words(end - first) : end - first;
            *p = (piece){parameter, first, slice.first + first, end - first, in_message, words};
            return true;
        }
    }
    *p = (piece){.in_message = in_message};
    return false;
}

static int64_t message_words(const wf_outer *outer, const round_span *span, int island,
                             bool is_int8) {
    piece p = {0};
    while (next_piece(&p, outer, span, island, is_int8))
        continue;
    return p.in_message;
}

static bool sends_int8(const wf_outer *outer) {
    return outer->settings.precision == WF_DILOCO_INT8;
}

/* Enough for either encoding: a very short piece is longer in int8. */
static int64_t buffer_bytes(const wf_outer *outer) {
    int64_t words = 1;
    for (round_span span = {0}; next_round(&span, outer);)
        for (int is_int8 = 0; is_int8 < 2; is_int8++)
            words = wf_max(words, message_words(outer, &span, 0, is_int8));
    return words * island_count(outer) * (int64_t)sizeof(float);
}

/* ---- Opening ---- */

static wf_outer lay_out(const weft_model *model, const wf_diloco_settings *settings, int islands,
                        int island) {
    return (wf_outer){*settings, model, .mesh = wf_islands_mesh(&model->mesh, islands, island)};
}

wf_outer_needs wf_outer_measure(const weft_model *model, const wf_diloco_settings *settings,
                                int islands) {
    const wf_outer outer = lay_out(model, settings, islands, 0);
    const int64_t word = sizeof(float);
    int64_t copies = sends_int8(&outer) ? 2 : 1;
    wf_outer_needs needs = {.memory_bytes = 2 * buffer_bytes(&outer)};
    for (size_t p = 0; p < parameter_count(&outer); p++) {
        int64_t part = part_range(&outer, p).count, slice = slice_range(&outer, p, 0).count;
        int holders = wf_mesh_size(&model->mesh, copy_axes(&model->layouts[p]));
        needs.memory_bytes +=
            copies * word *
            (wf_round_up(part, WF_SHARD_ALIGNMENT) + wf_round_up(slice, WF_SHARD_ALIGNMENT));
        needs.saved_bytes += word * ((copies - 1) * part + (copies + 1) * slice);
        needs.bytes_within += word * part * (holders - 1);
    }
    for (round_span span = {0}; next_round(&span, &outer); needs.calls += 2) {
        needs.bytes_across +=
            (islands - 1) * word * message_words(&outer, &span, 0, sends_int8(&outer));
        for (int island = 1; island < islands; island++)
            needs.bytes_across += word * message_words(&outer, &span, island, sends_int8(&outer));
    }
    return needs;
}

static weft_status allocate_sets(wf_outer *outer, wf_layout *layouts) {
    const wf_layout *shards = outer->model->gradient_layouts;
    size_t count = parameter_count(outer);
    for (size_t p = 0; p < count; p++)
        layouts[p] = part_of(&shards[p]);
    WF_TRY(wf_tensor_set_allocate(&outer->start, outer->device, layouts, count));
    if (sends_int8(outer))
        WF_TRY(wf_tensor_set_allocate(&outer->own_error, outer->device, layouts, count));
    for (size_t p = 0; p < count; p++)
        layouts[p] = slice_of(&shards[p], &outer->mesh);
    if (sends_int8(outer))
        WF_TRY(wf_tensor_set_allocate(&outer->step_error, outer->device, layouts, count));
    return wf_tensor_set_allocate(&outer->momentum, outer->device, layouts, count);
}

static weft_status open_link(wf_outer *outer, wf_group *counterparts, wf_group *const *copies) {
    wf_device *device = outer->device;
    WF_TRY(WF_NEW(outer->link, 1));
    outer_link *l = outer->link;
    int64_t ranks = wf_max(island_count(outer), wf_mesh_size(&outer->model->mesh, WF_ALL_AXES));
    WF_TRY(WF_NEW(l->counts, ranks));
    WF_TRY(WF_NEW(l->equal_counts, ranks));
    WF_TRY(wf_request_open(&l->across, counterparts, device));
    for (wf_axes axes = 1; axes <= WF_ALL_AXES; axes++)
        if (copies[axes])
            WF_TRY(wf_request_open(&l->within[axes], copies[axes], device));
    void *memory;
    l->buffer_bytes = buffer_bytes(outer);
    WF_TRY(device->methods->allocate(&memory, device, 2 * l->buffer_bytes));
    l->outgoing = memory;
    l->incoming = l->outgoing + l->buffer_bytes / (int64_t)sizeof(float);
    return WEFT_OK;
}

weft_status wf_outer_open(wf_outer *out, const weft_model *model,
                          const wf_diloco_settings *settings, wf_device *device,
                          wf_group *counterparts) {
    *out = lay_out(model, settings, wf_group_size(counterparts), wf_group_rank(counterparts));
    out->device = device;
    wf_group *copies[WF_ALL_AXES + 1] = {0};
    for (size_t p = 0; p < parameter_count(out); p++) {
        wf_axes axes = copy_axes(&model->layouts[p]);
        WF_TRY(wf_mesh_group(&copies[axes], &model->mesh, axes));
    }
    WF_TRY(open_link(out, counterparts, copies));
    wf_layout *layouts;
    WF_TRY(WF_NEW(layouts, parameter_count(out)));
    weft_status status = allocate_sets(out, layouts);
    wf_free(layouts);
    return status;
}

void wf_outer_close(wf_outer *outer) {
    outer_link *l = outer->link;
    if (l) {
        wf_request_close(l->across);
        for (wf_axes axes = 0; axes <= WF_ALL_AXES; axes++)
            wf_request_close(l->within[axes]);
        if (l->outgoing)
            outer->device->methods->release(outer->device, l->outgoing, 2 * l->buffer_bytes);
        wf_free(l->counts);
        wf_free(l->equal_counts);
        wf_free(l);
    }
    wf_tensor_set_release(&outer->start);
    wf_tensor_set_release(&outer->own_error);
    wf_tensor_set_release(&outer->momentum);
    wf_tensor_set_release(&outer->step_error);
    *outer = (wf_outer){0};
}

/* ---- The exchange ---- */

/* It works in place: a piece of the weights becomes in turn the island's movement, the average, the
 * step, and the new weights. */
typedef struct exchange {
    wf_outer *outer;
    const wf_tensor *weights;
    bool takes_step; /* else the weights themselves are averaged */
    bool is_int8;
    double squares;
} exchange;

static void copy(wf_device *device, float *to, const float *from, int64_t count, bool accumulate) {
    device->kernels->copy(device, &(wf_copy_args){to, from, 1, count, .accumulate = accumulate});
}

static void scale(wf_device *device, float *x, double factor, int64_t count) {
    device->kernels->scale(device, &(wf_scale_args){x, x, count, (float)factor});
}

static float *values_of(const exchange *e, const piece *p) {
    return wf_tensor_at(&e->weights[p->parameter],
                        part_range(e->outer, p->parameter).first + p->in_part);
}

static void subtract_from_start(const exchange *e, const piece *p) {
    float *values = values_of(e, p);
    scale(e->outer->device, values, -1, p->count);
    copy(e->outer->device, values, wf_tensor_at(&e->outer->start.tensors[p->parameter], p->in_part),
         p->count, true);
}

/* In int8, what rounding loses stays in `errors`, and joins the next message. */
static void encode(float *message, const exchange *e, const piece *p, const wf_tensor_set *errors,
                   int64_t offset) {
    wf_device *device = e->outer->device;
    float *out = message + p->in_message;
    float *sum = e->is_int8 ? wf_tensor_at(&errors->tensors[p->parameter], offset) : out;
    copy(device, sum, values_of(e, p), p->count, e->is_int8);
    if (e->is_int8)
        device->kernels->quantize(device, &(wf_quantize_args){out, sum, sum, p->count});
}

static void decode(const exchange *e, const piece *p, const float *message, bool accumulate) {
    wf_device *device = e->outer->device;
    const float *in = message + p->in_message;
    if (e->is_int8)
        device->kernels->dequantize(
            device, &(wf_dequantize_args){values_of(e, p), in, p->count, accumulate});
    else
        copy(device, values_of(e, p), in, p->count, accumulate);
}

/* As torch.optim.SGD with nesterov=True, whose gradient is the average movement. */
static void make_step(exchange *e, const piece *p) {
    wf_device *device = e->outer->device;
    const wf_diloco_settings *settings = &e->outer->settings;
    float *values = values_of(e, p);
    float *momentum = wf_tensor_at(&e->outer->momentum.tensors[p->parameter], p->in_slice);
    e->squares += device->kernels->sum_squares(device, values, p->count);
    scale(device, momentum, settings->momentum, p->count);
    copy(device, momentum, values, p->count, true);
    device->kernels->sgd(device, &(wf_sgd_args){values, momentum, p->count, .gradient_scale = -1,
                                                .learning_rate = settings->momentum});
    scale(device, values, settings->lr, p->count);
}

/* Each island gets every island's piece of its own slice. `*own` is its message in `outgoing`. */
static weft_status scatter(float **own, const exchange *e, const round_span *span) {
    const wf_outer *outer = e->outer;
    outer_link *l = outer->link;
    float *message = l->outgoing;
    for (int island = 0; island < island_count(outer); message += l->counts[island++]) {
        piece p = {0};
        while (next_piece(&p, outer, span, island, e->is_int8)) {
            if (e->takes_step)
                subtract_from_start(e, &p);
            encode(message, e, &p, &outer->own_error, p.in_part);
        }
        l->counts[island] = p.in_message;
        *own = island == own_island(outer) ? message : *own;
    }
    for (int island = 0; island < island_count(outer); island++)
        l->equal_counts[island] = l->counts[own_island(outer)];
    return wf_request_run(l->across, &(wf_collective){WF_ALL_TO_ALL, l->outgoing, l->incoming,
                                                      .send_counts = l->counts,
                                                      .receive_counts = l->equal_counts});
}

/* Sums are in fp32, in the order of the islands. */
static void combine(float *own, exchange *e, const round_span *span) {
    const wf_outer *outer = e->outer;
    const outer_link *l = outer->link;
    for (piece p = {0}; next_piece(&p, outer, span, own_island(outer), e->is_int8);) {
        for (int island = 0; island < island_count(outer); island++)
            decode(e, &p, l->incoming + island * l->equal_counts[0], island > 0);
        scale(outer->device, values_of(e, &p), 1.0 / island_count(outer), p.count);
        if (e->takes_step)
            make_step(e, &p);
        encode(own, e, &p, &outer->step_error, p.in_slice);
    }
}

/* An island decodes its own message too, so that all end with the same bits. */
static weft_status gather(const float *own, const exchange *e, const round_span *span) {
    const wf_outer *outer = e->outer;
    outer_link *l = outer->link;
    WF_TRY(wf_request_run(
        l->across, &(wf_collective){WF_ALL_GATHER, own, l->outgoing, .receive_counts = l->counts}));
    const float *message = l->outgoing;
    for (int island = 0; island < island_count(outer); message += l->counts[island++]) {
        for (piece p = {0}; next_piece(&p, outer, span, island, e->is_int8);) {
            decode(e, &p, message, false);
            if (e->takes_step)
                subtract_from_start(e, &p);
        }
    }
    return WEFT_OK;
}

/* Within the island, from the parts back to the shard that they were cut from. */
static weft_status share_parts(const exchange *e, size_t parameter) {
    const wf_layout *shard = &e->outer->model->gradient_layouts[parameter];
    outer_link *l = e->outer->link;
    wf_axes axes = copy_axes(shard);
    if (!axes || wf_layout_local_elements(shard) == 0)
        return WEFT_OK;
    wf_layout part = part_of(shard);
    for (int i = 0; i < wf_mesh_size(shard->mesh, axes); i++) {
        wf_mesh peer = wf_mesh_peer(shard->mesh, axes, i);
        wf_box box = wf_layout_seen_by(&part, &peer);
        l->counts[i] = wf_shape_elements(&box.shape);
    }
    float *values = e->weights[parameter].data;
    return wf_request_run(l->within[axes],
                          &(wf_collective){WF_ALL_GATHER,
                                           values + part_range(e->outer, parameter).first, values,
                                           .receive_counts = l->counts});
}

static weft_status run(exchange *e) {
    for (round_span span = {0}; next_round(&span, e->outer);) {
        /* Counterparts have the same part, so all of them see that it is empty. */
        if (message_words(e->outer, &span, 0, false) == 0)
            continue;
        float *own = NULL;
        WF_TRY(scatter(&own, e, &span));
        combine(own, e, &span);
        WF_TRY(gather(own, e, &span));
    }
    for (size_t p = 0; p < parameter_count(e->outer); p++)
        WF_TRY(share_parts(e, p));
    return WEFT_OK;
}

void wf_outer_begin(wf_outer *outer, const wf_tensor *weights) {
    for (size_t p = 0; p < parameter_count(outer); p++) {
        range part = part_range(outer, p);
        copy(outer->device, outer->start.tensors[p].data, wf_tensor_at(&weights[p], part.first),
             part.count, false);
    }
}

weft_status wf_outer_step(double *squares, wf_outer *outer, const wf_tensor *weights) {
    exchange e = {outer, weights, .takes_step = true, .is_int8 = sends_int8(outer)};
    weft_status status = run(&e);
    *squares = e.squares;
    return status;
}

weft_status wf_outer_average(wf_outer *outer, const wf_tensor *weights) {
    return run(&(exchange){outer, weights});
}
