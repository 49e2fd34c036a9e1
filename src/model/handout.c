#include "model/handout.h"

#include "base/memory.h"
#include "spmd/courier.h"

enum {
    SLICE = 1 << 18, /* elements that a thread takes at a time */
    PIECES = WF_EXPORT_TENSORS * WF_MAX_STORED_PARTS
};

/* Part of a tensor that this rank holds in fp32, laid out as it is stored. */
typedef struct slice {
    char *to;
    const float *from;
    size_t count;
} slice;

typedef struct handout {
    const wf_exporter *exporter;
    const wf_recipient *recipients;
    wf_dtype dtype;
    wf_courier courier;
    slice *slices;
    size_t slice_count, slice_capacity;
    size_t *turns;     /* [ranks]: the item that each is getting, or the count of items */
    wf_tensor *wanted; /* [ranks] */
    float *scratch;    /* an item's tensors end to end, and the first again if it is transposed */
} handout;

static bool is_at_hand(const handout *h, size_t index) {
    const wf_exporter *e = h->exporter;
    wf_dtype held = e->weights[e->items[index].tensors[0]->parts[0]].layout.type;
    return h->courier.device->is_host && held == WF_DTYPE_F32 &&
           !wf_exporter_needs_gathering(e, index);
}

static int64_t elements_of(const wf_stored_tensor *stored) {
    return stored ? wf_shape_elements(&stored->shape) : 0;
}

static weft_status add_slices(handout *h, size_t index) {
    const wf_stored_tensor *stored = h->exporter->items[index].tensors[0];
    const float *values = wf_stored_part(stored, 0, h->exporter->weights).data;
    char *place = h->recipients[index].place;
    for (int64_t first = 0; first < elements_of(stored); first += SLICE) {
        WF_TRY(WF_RESERVE(h->slices, h->slice_capacity, h->slice_count + 1));
        h->slices[h->slice_count++] =
            (slice){place + first * wf_dtype_size(h->dtype), values + first,
                    (size_t)wf_min(SLICE, elements_of(stored) - first)};
    }
    return WEFT_OK;
}

static weft_status prepare(handout *h) {
    const wf_exporter *e = h->exporter;
    WF_TRY(wf_courier_open(&h->courier, &e->model->mesh, e->weights->device));
    WF_TRY(WF_NEW(h->turns, h->courier.ranks));
    WF_TRY(WF_NEW(h->wanted, h->courier.ranks));
    int64_t most = 0;
    for (size_t i = 0; i < e->count; i++) {
        const wf_stored_tensor *const *t = e->items[i].tensors;
        if (h->recipients[i].rank == h->courier.rank && is_at_hand(h, i))
            WF_TRY(add_slices(h, i));
        else if (h->recipients[i].rank == h->courier.rank)
            most = wf_max(most, (1 + t[0]->transposed) * elements_of(t[0]) + elements_of(t[1]) +
                                    elements_of(t[2]));
    }
    return WF_NEW(h->scratch, most);
}

/* One team for them all: most tensors are too small to share out one at a time. */
static void copy_slices(const handout *h) {
#pragma omp parallel for num_threads(h->courier.device->threads) schedule(dynamic)
    for (size_t i = 0; i < h->slice_count; i++)
        wf_dtype_stream(h->slices[i].to, h->slices[i].from, h->slices[i].count, h->dtype);
}

/* Moves each rank on to its next item that must be gathered. False when none has one. */
static bool next_turns(const handout *h, bool is_first) {
    size_t count = h->exporter->count;
    bool is_any_left = false;
    for (int rank = 0; rank < h->courier.ranks; rank++) {
        size_t *turn = &h->turns[rank];
        *turn += !is_first && *turn < count;
        while (*turn < count && (h->recipients[*turn].rank != rank || is_at_hand(h, *turn)))
            ++*turn;
        is_any_left = is_any_left || *turn < count;
    }
    return is_any_left;
}

/* `places` is where this rank's tensors go, before any transposing. */
static weft_status deliver_pieces(const handout *h, float *const *places) {
    const wf_exporter *e = h->exporter;
    for (int piece = 0; piece < PIECES; piece++) {
        int which = piece / WF_MAX_STORED_PARTS, part = piece % WF_MAX_STORED_PARTS;
        float *place = NULL;
        for (int rank = 0; rank < h->courier.ranks; rank++) {
            size_t turn = h->turns[rank];
            const wf_stored_tensor *stored = turn < e->count ? e->items[turn].tensors[which] : NULL;
            bool has_part = stored && part < stored->part_count;
            h->wanted[rank] = has_part ? wf_stored_part(stored, part, e->weights) : (wf_tensor){0};
            if (has_part && rank == h->courier.rank)
                place = places[which] + wf_stored_part_offset(stored, part);
        }
        WF_TRY(wf_courier_deliver(place, &h->courier, h->wanted));
    }
    return WEFT_OK;
}

static weft_status take_turn(const handout *h) {
    const wf_exporter *e = h->exporter;
    size_t index = h->turns[h->courier.rank];
    if (index == e->count)
        return deliver_pieces(h, (float *[WF_EXPORT_TENSORS]){0});
    const wf_stored_tensor *const *t = e->items[index].tensors;
    void *out = h->recipients[index].place;
    int64_t elements = elements_of(t[0]);
    int threads = h->courier.device->threads;
    float *values = h->dtype == WF_DTYPE_F32 ? out : h->scratch;
    float *a = h->scratch + elements, *b = a + elements_of(t[1]);
    float *upright = t[0]->transposed ? b + elements_of(t[2]) : values;
    WF_TRY(deliver_pieces(h, (float *[]){upright, a, b}));
    if (t[0]->transposed)
        wf_transpose(values, upright, t[0]->shape.dims[1], t[0]->shape.dims[0]);
    if (t[1])
        wf_lora_merge(values, a, b, t[0], &e->model->lora, threads);
    if (h->dtype != WF_DTYPE_F32)
        wf_dtype_narrow_on(out, values, elements, h->dtype, threads);
    return WEFT_OK;
}

weft_status wf_hand_out(const wf_exporter *exporter, const wf_recipient *recipients,
                        wf_dtype dtype) {
    wf_group *everyone;
    WF_TRY(wf_mesh_group(&everyone, &exporter->model->mesh, WF_ALL_AXES));
    handout h = {exporter, recipients, dtype};
    weft_status status;
    WF_CHECK(wf_group_agree(everyone, prepare(&h)));
    copy_slices(&h);
    for (bool is_first = true; next_turns(&h, is_first); is_first = false)
        WF_CHECK(take_turn(&h));
done:
    wf_courier_close(&h.courier);
    wf_free(h.slices);
    wf_free(h.turns);
    wf_free(h.wanted);
    wf_free(h.scratch);
    return status;
}
