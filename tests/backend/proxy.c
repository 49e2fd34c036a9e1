#include "backend/proxy.h"

#include <math.h>
#include <string.h>

enum {
    MOST_POINTERS = 16
};

/* One of the trial's buffers on the device. */
typedef struct mirror {
    const trial_buffer *buffer;
    char *memory, *data; /* `memory` is NULL on the host */
    int64_t bytes;
    bool is_narrow;
} mirror;

typedef struct call {
    proxy *proxy;
    mirror mirrors[MOST_POINTERS];
    int count;
    trial guarded; /* has the mirrors of a target that works in the host's memory */
} call;

/* A pointer may lie inside a buffer, or at the end of an empty one. */
static const trial_buffer *buffer_around(const trial *t, const unsigned char *address) {
    for (const trial_buffer *buffer = t->buffers; buffer < t->buffers + t->count; buffer++)
        if ((uintptr_t)address - (uintptr_t)buffer->data <= (uintptr_t)buffer->bytes)
            return buffer;
    fail_msg("%s passes a pointer that is not into one of its buffers", t->name);
    return t->buffers;
}

static uint16_t *room_for_halves(const mirror *m) {
    uint16_t *halves;
    assert_ok(WF_NEW(halves, m->bytes / 2));
    return halves;
}

/* In a shifted trial, an array lies one element off its alignment, but a workspace does not. */
static mirror send(call *c, const trial_buffer *buffer, bool is_narrow, bool may_shift) {
    const proxy *p = c->proxy;
    wf_device *target = p->target;
    mirror m = {buffer, .bytes = is_narrow ? buffer->bytes / 2 : buffer->bytes,
                .is_narrow = is_narrow};
    int64_t shift = p->trial->shifted && may_shift ? (is_narrow ? 2 : 4) : 0;
    if (target->is_host) {
        m.data = may_shift ? trial_bytes(&c->guarded, m.bytes, shift)
                           : trial_workspace(&c->guarded, m.bytes);
    } else {
        void *memory;
        assert_ok(target->methods->allocate(&memory, target, shift + m.bytes));
        m.memory = memory;
        m.data = m.memory + shift;
    }
    uint16_t *halves = is_narrow ? room_for_halves(&m) : NULL;
    if (halves)
        wf_dtype_narrow(halves, (void *)buffer->data, (size_t)m.bytes / 2, WF_DTYPE_BF16);
    target->methods->upload(target, m.data, halves ? (void *)halves : buffer->data, m.bytes);
    wf_free(halves);
    return m;
}

static void translate(call *c, void *pointer_address, wf_dtype type, bool may_shift) {
    unsigned char *address;
    memcpy(&address, pointer_address, sizeof address);
    if (!address)
        return;
    const trial_buffer *buffer = buffer_around(c->proxy->trial, address);
    mirror *m = c->mirrors;
    while (m < c->mirrors + c->count && m->buffer != buffer)
        m++;
    if (m == c->mirrors + c->count) {
        assert_true(c->count++ < MOST_POINTERS);
        *m = send(c, buffer, type == WF_DTYPE_BF16, may_shift);
    }
    assert_true(m->is_narrow == (type == WF_DTYPE_BF16));
    char *translated = m->data + (address - buffer->data) / (m->is_narrow ? 2 : 1);
    memcpy(pointer_address, &translated, sizeof translated);
}

static void finish(call *c) {
    wf_device *target = c->proxy->target;
    for (const mirror *m = c->mirrors; m < c->mirrors + c->count; m++) {
        uint16_t *halves = m->is_narrow ? room_for_halves(m) : NULL;
        target->methods->download(target, halves ? (void *)halves : m->buffer->data, m->data,
                                  m->bytes);
        if (halves)
            wf_dtype_widen((void *)m->buffer->data, halves, (size_t)m->bytes / 2, WF_DTYPE_BF16);
        wf_free(halves);
        if (m->memory)
            target->methods->release(target, m->memory, m->data - m->memory + m->bytes);
    }
    c->guarded.name = c->proxy->trial->name;
    trial_finish(&c->guarded);
    assert_ok(target->methods->status(target));
}

/* The body of each entry says what its struct's pointers are. */
#define AS(type, field) translate(&c, &args.field, type, true)
#define TYPED(field) AS(c.proxy->type, field)
#define WIDE(field) AS(WF_DTYPE_F32, field)
#define WORKSPACE(field) translate(&c, &args.field, WF_DTYPE_F32, false)
#define SET_TYPE (args.type = c.proxy->type)

#define ENTRY(kernel, ...)                                                                         \
    static void kernel(wf_device *device, const wf_##kernel##_args *given) {                       \
        call c = {(proxy *)device};                                                                \
        wf_##kernel##_args args = *given;                                                          \
        __VA_ARGS__;                                                                               \
        c.proxy->target->kernels->kernel(c.proxy->target, &args);                                  \
        finish(&c);                                                                                \
    }

#define WORKSPACE_ENTRY(kernel, type_field)                                                        \
    static int64_t kernel##_workspace(const wf_device *device, const wf_##kernel##_args *given) {  \
        const proxy *p = (const proxy *)device;                                                    \
        wf_##kernel##_args args = *given;                                                          \
        args.type_field = p->type;                                                                 \
        return p->target->kernels->kernel##_workspace(p->target, &args);                           \
    }

static wf_dtype product_type(const proxy *p) {
    return p->wide_products ? WF_DTYPE_F32 : p->type;
}

ENTRY(gather, SET_TYPE, TYPED(out), TYPED(table), WIDE(ids))
ENTRY(gather_backward, SET_TYPE, WIDE(d_table), TYPED(d_out), WIDE(ids))
ENTRY(copy, args.from_type = c.proxy->type, args.to_type = product_type(c.proxy),
      AS(args.to_type, to), TYPED(from))
ENTRY(rms_norm, SET_TYPE, TYPED(out), WIDE(inverse_rms), TYPED(x), TYPED(weight))
ENTRY(rms_norm_backward, SET_TYPE, TYPED(d_x), WIDE(d_weight), TYPED(addend), TYPED(d_out),
      TYPED(x), TYPED(weight), WIDE(inverse_rms), WORKSPACE(workspace))
WORKSPACE_ENTRY(rms_norm_backward, type)
ENTRY(center, SET_TYPE, TYPED(out), TYPED(x))
ENTRY(bias, SET_TYPE, TYPED(out), TYPED(x), TYPED(bias))
ENTRY(bias_backward, SET_TYPE, WIDE(d_bias), TYPED(d_out))
ENTRY(matmul, SET_TYPE, args.out_type = product_type(c.proxy), AS(args.out_type, out), TYPED(a),
      TYPED(b), AS(args.out_type, addend))
ENTRY(gram, WIDE(out), WIDE(x), WIDE(addend))
ENTRY(rotary, SET_TYPE, TYPED(out), TYPED(x), WIDE(table), WIDE(positions))
ENTRY(activate, SET_TYPE, TYPED(out), TYPED(gate), TYPED(up))
ENTRY(activate_backward, SET_TYPE, TYPED(d_gate), TYPED(d_up), TYPED(d_out), TYPED(gate), TYPED(up))
ENTRY(scale, SET_TYPE, TYPED(out), TYPED(x))
ENTRY(add, SET_TYPE, TYPED(out), TYPED(a), TYPED(b))
ENTRY(mix, SET_TYPE, TYPED(out), TYPED(a), TYPED(b))
ENTRY(head, SET_TYPE, WIDE(logprobs), WIDE(logsumexp), WIDE(entropy), TYPED(x), TYPED(weight),
      WIDE(rows), WIDE(targets), TYPED(d_x), WIDE(d_weight), WIDE(d_logprobs), WIDE(d_logsumexp),
      WIDE(d_entropy), WORKSPACE(workspace))
WORKSPACE_ENTRY(head, type)
/* In place, the logits are fp32 like the result. */
ENTRY(log_softmax, args.type = args.out == args.x ? WF_DTYPE_F32 : c.proxy->type, WIDE(out),
      AS(args.type, x))
ENTRY(adamw, WIDE(weights), WIDE(first_moment), WIDE(second_moment), WIDE(gradient))
ENTRY(adam_direction, WIDE(gradient), WIDE(first_moment), WIDE(second_moment))
ENTRY(sgd, WIDE(weights), WIDE(gradient))

ENTRY(route, SET_TYPE, WIDE(weights), WIDE(choices), TYPED(logits))
ENTRY(route_backward, SET_TYPE, TYPED(d_logits), WIDE(d_weights), WIDE(weights), TYPED(logits),
      WIDE(choices))
ENTRY(tally_choices, WIDE(tallies), WIDE(choices), WIDE(token_rows))
ENTRY(router_loss, SET_TYPE, WIDE(losses), TYPED(d_logits), TYPED(logits), WIDE(tallies),
      WIDE(token_rows), WIDE(token_weights))
ENTRY(sort_choices, WIDE(places), WIDE(counts), WIDE(choices))
ENTRY(dispatch, SET_TYPE, TYPED(out), WIDE(products), TYPED(x), WIDE(places), WIDE(weights),
      TYPED(partners))
ENTRY(combine, SET_TYPE, TYPED(out), TYPED(x), WIDE(places), WIDE(weights), TYPED(addend))
ENTRY(regroup, SET_TYPE, TYPED(out), TYPED(x), WIDE(counts))
ENTRY(grouped_matmul, args.all.type = c.proxy->type, args.all.out_type = product_type(c.proxy),
      AS(args.all.out_type, all.out), TYPED(all.a), TYPED(all.b), AS(args.all.out_type, all.addend),
      WIDE(counts), WORKSPACE(workspace))
WORKSPACE_ENTRY(grouped_matmul, all.type)
ENTRY(attention, SET_TYPE, TYPED(out), WIDE(logsumexp), TYPED(q), TYPED(k), TYPED(v),
      WIDE(shape.starts), WORKSPACE(workspace))
WORKSPACE_ENTRY(attention, type)
ENTRY(attention_backward, SET_TYPE, TYPED(d_q), TYPED(d_k), TYPED(d_v), TYPED(d_out), TYPED(out),
      WIDE(logsumexp), TYPED(q), TYPED(k), TYPED(v), WIDE(shape.starts), WORKSPACE(workspace))
WORKSPACE_ENTRY(attention_backward, type)

static double sum_squares(wf_device *device, const float *values, int64_t count) {
    call c = {(proxy *)device};
    translate(&c, &values, WF_DTYPE_F32, true);
    double sum = c.proxy->target->kernels->sum_squares(c.proxy->target, values, count);
    finish(&c);
    return sum;
}

static const wf_kernels kernels = {
    .gather = gather,
    .gather_backward = gather_backward,
    .copy = copy,
    .rms_norm = rms_norm,
    .rms_norm_backward = rms_norm_backward,
    .center = center,
    .bias = bias,
    .bias_backward = bias_backward,
    .matmul = matmul,
    .gram = gram,
    .rotary = rotary,
    .activate = activate,
    .activate_backward = activate_backward,
    .scale = scale,
    .add = add,
    .mix = mix,
    .head = head,
    .log_softmax = log_softmax,
    .adamw = adamw,
    .adam_direction = adam_direction,
    .sgd = sgd,
    .route = route,
    .route_backward = route_backward,
    .tally_choices = tally_choices,
    .router_loss = router_loss,
    .sort_choices = sort_choices,
    .dispatch = dispatch,
    .combine = combine,
    .regroup = regroup,
    .grouped_matmul = grouped_matmul,
    .attention = attention,
    .attention_backward = attention_backward,
    .sum_squares = sum_squares,
    .rms_norm_backward_workspace = rms_norm_backward_workspace,
    .grouped_matmul_workspace = grouped_matmul_workspace,
    .attention_workspace = attention_workspace,
    .attention_backward_workspace = attention_backward_workspace,
    .head_workspace = head_workspace,
};

void proxy_open(proxy *out, wf_device *target, wf_dtype type) {
    *out = (proxy){.target = target, .type = type};
    out->device = *out->target;
    out->device.methods = NULL;
    out->device.kernels = &kernels;
}

void proxy_close(proxy *p) {
    p->target->methods->close(p->target);
}

void proxy_run(proxy *p, trial *t, const kernel_case *c) {
    t->device = &p->device;
    t->name = c->name;
    t->in_bf16 = p->type == WF_DTYPE_BF16;
    t->poison_spreads = p->target->multiplies_by_tiles && c->run == case_attention;
    t->rounds_terms = c->run == case_attention || c->run == case_head;
    t->expects_rounded = c->run == case_grouped_matmul;
    /* A saturated softmax has next to no gradient, but bf16's rounding of `out` stays, times keys
     * of 10: terms of about 2. PyTorch's flash attention has the same error there. */
    t->term_size = t->in_bf16 && c->run == case_attention && c->flags & EXTREME ? 1 : 0;
    p->trial = t;
    p->wide_products = c->flags & (TRANSPOSE_A | ACCUMULATE); /* as a weight's gradient is */
    c->run(t, c);
}

void proxy_check_nans(proxy *p, const kernel_case *c) {
    if (c->flags & (LARGE | EXTREME))
        return;
    for (int number = 1, inputs = 1; number <= inputs; number++) {
        trial t = {.reference = true, .changed_input = number, .poison = NAN};
        proxy_run(p, &t, c);
        trial_check_expected(&t);
        inputs = t.inputs;
        trial_finish(&t);
    }
}
