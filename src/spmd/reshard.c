/* Carries out a route: packs pieces end to end, runs a collective, and unpacks what came. */
#include "spmd/reshard.h"

#include "base/memory.h"
#include "spmd/route.h"

typedef enum direction {
    COUNT,
    PACK,
    UNPACK
} direction;

/* Copies between a piece of a rank's shard and the same elements end to end. */
static void copy_piece(direction way, const wf_tensor *shard, wf_piece piece, float *packed) {
    wf_box within = wf_layout_local(&shard->layout), *box = &piece.box;
    int inner = 0; /* the innermost dimension that the piece does not span */
    int64_t stride = 1;
    for (int d = 0; d < box->shape.rank; d++) {
        box->offsets[d] -= within.offsets[d];
        inner = box->shape.dims[d] != within.shape.dims[d] ? d : inner;
    }
    for (int d = inner; d < box->shape.rank; d++)
        stride *= within.shape.dims[d];
    int64_t run = wf_box_run(box, &within.shape), runs = inner > 0 ? box->shape.dims[inner - 1] : 1;
    for (int64_t at = piece.first, end = at + piece.count; run > 0 && at < end;) {
        int64_t width = wf_min(run - at % run, end - at);
        int64_t rows = width < run ? 1 : wf_min((end - at) / run, runs - at / run % runs);
        float *place = wf_tensor_at(shard, wf_box_locate(box, &within.shape, at));
        wf_copy_args copy = way == PACK ? (wf_copy_args){packed, place, rows, width, width, stride}
                                        : (wf_copy_args){place, packed, rows, width, stride, width};
        shard->device->kernels->copy(shard->device, &copy);
        packed += rows * width;
        at += rows * width;
    }
}

/* Steps through a packed buffer. */
typedef struct cursor {
    direction way;
    const wf_tensor *shard;
    float *packed;
    int64_t at;
} cursor;

static int64_t visit(cursor *c, wf_piece piece) {
    if (c->way != COUNT && piece.count > 0)
        copy_piece(c->way, c->shard, piece, c->packed + c->at);
    c->at += piece.count;
    return piece.count;
}

/* One collective, with the room that it needs. */
typedef struct stage {
    wf_collective collective;
    wf_request *request;
    int64_t *counts;                 /* [2, ranks]: sent, received */
    int64_t sent, received, scratch; /* elements */
} stage;

typedef struct job {
    wf_route route;
    const wf_mesh *mesh;
    stage summing, delivery;
    void *room;
    int64_t room_bytes;
} job;

/* The pieces that `summer` sums, for whichever new shards they belong to. */
static int64_t visit_sums(cursor *c, const job *j, const wf_mesh *summer) {
    int64_t count = 0;
    for (int i = 0; i < wf_mesh_size(summer, j->route.recut); i++) {
        wf_mesh target = wf_mesh_peer(summer, j->route.recut, i);
        count += visit(c, wf_route_piece(&j->route, summer, &target));
    }
    return count;
}

static int64_t visit_terms(cursor c, const job *j) {
    for (int i = 0; i < wf_mesh_size(j->mesh, j->route.summed); i++) {
        wf_mesh summer = wf_mesh_peer(j->mesh, j->route.summed, i);
        j->summing.counts[i] = visit_sums(&c, j, &summer);
    }
    return c.at;
}

/* Only an all-to-all sends each rank something different. */
static int64_t visit_outgoing(cursor c, const job *j) {
    wf_axes axes = j->route.delivery == WF_ALL_TO_ALL ? j->route.crossed : 0;
    for (int i = 0; i < wf_mesh_size(j->mesh, axes); i++) {
        wf_mesh target = wf_mesh_peer(j->mesh, axes, i);
        j->delivery.counts[i] = visit(&c, wf_route_piece(&j->route, j->mesh, &target));
    }
    return c.at;
}

static int64_t visit_incoming(cursor c, const job *j) {
    wf_axes axes = j->route.delivery == WF_ALL_REDUCE ? 0 : j->route.crossed;
    int64_t *counts = j->delivery.counts + wf_mesh_size(j->mesh, j->route.crossed);
    for (int i = 0; i < wf_mesh_size(j->mesh, axes); i++) {
        wf_mesh source = wf_mesh_peer(j->mesh, axes, i);
        counts[i] = visit(&c, wf_route_piece(&j->route, &source, j->mesh));
    }
    return c.at;
}

static weft_status open_stage(stage *s, wf_collective_kind kind, wf_group *group,
                              wf_device *device) {
    int ranks = wf_group_size(group);
    WF_TRY(WF_NEW(s->counts, 2 * (int64_t)ranks));
    s->collective =
        (wf_collective){kind, .send_counts = s->counts, .receive_counts = s->counts + ranks};
    return wf_request_open(&s->request, group, device);
}

static weft_status measure_stage(stage *s, int64_t sent, int64_t received, const wf_group *group) {
    s->collective.count = s->sent = sent;
    s->received = received;
    s->scratch = wf_collective_scratch(&s->collective, wf_group_rank(group), wf_group_size(group));
    return wf_collective_check_size(wf_max(wf_max(sent, received), s->scratch),
                                    wf_group_size(group));
}

static int64_t stage_elements(const stage *s) {
    return wf_size_add(wf_size_add(s->sent, s->received), s->scratch);
}

/* The room holds one stage's buffers at a time, and after them the sums, laid out as the shard. */
static int64_t stages_elements(const job *j) {
    return wf_max(stage_elements(&j->summing), stage_elements(&j->delivery));
}

static weft_status prepare(job *j, wf_group *summers, wf_group *neighbours, wf_device *device) {
    cursor counter = {COUNT};
    WF_TRY(open_stage(&j->delivery, j->route.delivery, neighbours, device));
    WF_TRY(measure_stage(&j->delivery, visit_outgoing(counter, j), visit_incoming(counter, j),
                         neighbours));
    int64_t sums = 0;
    if (j->route.summed) {
        WF_TRY(open_stage(&j->summing, WF_REDUCE_SCATTER, summers, device));
        int64_t terms = visit_terms(counter, j);
        WF_TRY(measure_stage(&j->summing, terms, visit_sums(&counter, j, j->mesh), summers));
        sums = wf_layout_local_elements(j->route.from);
    }
    j->room_bytes = wf_size_multiply(wf_size_add(stages_elements(j), sums), sizeof(float));
    return device->methods->allocate(&j->room, device, j->room_bytes);
}

/* What is to be sent lies at the start of the room. */
static weft_status run_stage(stage *s, float *room) {
    s->collective.send = room;
    s->collective.receive = s->collective.kind == WF_ALL_REDUCE ? room : room + s->sent;
    s->collective.scratch = room + s->sent + s->received;
    return wf_request_run(s->request, &s->collective);
}

static weft_status run(job *j, const wf_tensor *to, const wf_tensor *from) {
    float *room = j->room;
    wf_tensor sums = {from->layout, from->device, room + stages_elements(j)};
    if (j->route.summed) {
        visit_terms((cursor){PACK, from, room}, j);
        WF_TRY(run_stage(&j->summing, room));
        visit_sums(&(cursor){UNPACK, &sums, j->summing.collective.receive}, j, j->mesh);
    }
    visit_outgoing((cursor){PACK, j->route.summed ? &sums : from, room}, j);
    WF_TRY(run_stage(&j->delivery, room));
    visit_incoming((cursor){UNPACK, to, j->delivery.collective.receive}, j);
    return WEFT_OK;
}

bool wf_reshard_communicates(const wf_layout *to, const wf_layout *from) {
    wf_route route = wf_route_plan(to, from);
    return route.summed || route.crossed;
}

weft_status wf_reshard(const wf_tensor *to, const wf_tensor *from) {
    job j = {wf_route_plan(&to->layout, &from->layout), from->layout.mesh};
    wf_group *summers, *neighbours, *everyone;
    WF_TRY(wf_mesh_group(&summers, j.mesh, j.route.summed));
    WF_TRY(wf_mesh_group(&neighbours, j.mesh, j.route.crossed));
    WF_TRY(wf_mesh_group(&everyone, j.mesh, j.route.summed || j.route.crossed ? WF_ALL_AXES : 0));
    weft_status status = wf_group_agree(everyone, prepare(&j, summers, neighbours, from->device));
    if (status == WEFT_OK)
        status = run(&j, to, from);
    wf_request_close(j.summing.request);
    wf_request_close(j.delivery.request);
    wf_free(j.summing.counts);
    wf_free(j.delivery.counts);
    if (j.room)
        from->device->methods->release(from->device, j.room, j.room_bytes);
    return status;
}
