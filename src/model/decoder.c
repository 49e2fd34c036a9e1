#include "model/family.h"

#include "base/memory.h"
#include "graph/ops.h"
#include "model/lora.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Modules that are stored as one tensor share the first half of their LoRA pair, as in PEFT. */
typedef struct shared_half {
    char *weight;     /* the stored name of the latest adapted weight */
    wf_value_id down; /* x A^T, scaled */
} shared_half;

typedef struct decoder {
    wf_graph *graph;
    const wf_model_config *config;
    const wf_family *family;
    wf_dim width;
    const wf_lora *lora;
    shared_half *latest;
    wf_value_id rotary_table, local_rotary_table; /* each may be WF_NO_VALUE */
    const wf_routing *routing; /* among experts, where every weight is a stack; else NULL */
} decoder;

/* The weight or bias of a module of the current layer, or outside the layers of the model itself.
 */
static wf_value_id parameter(const decoder *d, const char *module, const char *role, wf_dim rows,
                             wf_dim columns, wf_initializer initializer) {
    char name[128];
    if (d->graph->layer == WF_NO_LAYER)
        snprintf(name, sizeof name, "model.%s.%s", module, role);
    else
        snprintf(name, sizeof name, "model.layers.%d.%s.%s", d->graph->layer, module, role);
    if (d->routing)
        return wf_graph_stack(d->graph, name, d->config->experts.count, rows, columns, initializer);
    return wf_graph_parameter(d->graph, name, rows, columns, initializer);
}

static wf_value_id multiply(const decoder *d, wf_value_id x, wf_value_id weight,
                            wf_rounding rounding) {
    return d->routing ? wf_grouped_linear(d->graph, x, weight, rounding, d->routing)
                      : wf_linear(d->graph, x, weight, rounding);
}

/* Adds the module's bias, if the model has biases of this kind. */
static wf_value_id bias(const decoder *d, const char *module, wf_value_id x, wf_dim width,
                        wf_biases kind) {
    if (!(d->config->biases & kind))
        return x;
    return wf_bias(d->graph, x,
                   parameter(d, module, "bias", width, (wf_dim){0}, WF_INITIALIZE_ZEROS));
}

/* Over each `width` features: all of them, or a head. */
static wf_value_id norm(const decoder *d, const char *module, wf_value_id x, wf_dim width) {
    float offset = d->family->norm_offset;
    wf_value_id gain = parameter(d, module, "weight", width, (wf_dim){0},
                                 offset == 0 ? WF_INITIALIZE_ONES : WF_INITIALIZE_ZEROS);
    if (d->family->centers_norms)
        x = wf_center(d->graph, x);
    x = wf_rms_norm(d->graph, x, gain, (float)d->config->norm_epsilon, offset);
    return bias(d, module, x, width, WF_BIAS_NORMS);
}

static wf_dim lora_rank(const decoder *d) {
    return (wf_dim){WF_DIM_WIDTH, d->lora->rank};
}

static float lora_scale(const decoder *d) {
    return (float)(d->lora->alpha / (double)d->lora->rank);
}

static bool is_adapted(const decoder *d, const char *stored) {
    if (!d->routing)
        return wf_lora_adapts(d->lora, stored);
    bool adapts;
    wf_failure_keep(&d->graph->failure,
                    wf_lora_adapts_stack(&adapts, d->lora, stored, d->config->experts.count));
    return adapts;
}

/* Adds the module's LoRA pair to its output `y`, if it is a target. */
static wf_value_id adapt(const decoder *d, const char *module, wf_value_id x, wf_value_id y,
                         wf_dim inputs, wf_dim outputs) {
    wf_graph *graph = d->graph;
    char *stored = NULL;
    if (d->lora->rank > 0 && graph->failure.status == WEFT_OK) {
        const char *weight = graph->parameters[graph->parameter_count - 1].name;
        wf_failure_keep(&graph->failure, wf_stored_name(&stored, d->family, weight, graph->layer));
    }
    if (stored && is_adapted(d, stored)) {
        graph->freezes = false;
        if (!d->latest->weight || strcmp(d->latest->weight, stored) != 0) {
            wf_value_id a =
                parameter(d, module, WF_LORA_A, lora_rank(d), inputs, WF_INITIALIZE_BY_INPUTS);
            d->latest->down = wf_scale(graph, multiply(d, x, a, WF_KEEPS_FLOATS), lora_scale(d));
            WF_SWAP(d->latest->weight, stored);
        }
        wf_value_id b = parameter(d, module, WF_LORA_B, outputs, lora_rank(d), WF_INITIALIZE_ZEROS);
        y = wf_add(graph, y, multiply(d, d->latest->down, b, WF_KEEPS_FLOATS));
        graph->freezes = true;
    }
    wf_free(stored);
    return y;
}

static wf_value_id linear(const decoder *d, const char *module, wf_value_id x, wf_dim inputs,
                          wf_dim outputs, wf_biases bias_kind) {
    bool is_narrow = d->family->narrows_residuals && outputs.name == WF_DIM_WIDTH;
    wf_value_id weight =
        parameter(d, module, "weight", outputs, inputs,
                  is_narrow ? WF_INITIALIZE_NORMAL_BY_DEPTH : WF_INITIALIZE_NORMAL);
    /* A router's logits decide between experts. Like a LoRA pair, it is too thin for int8 to pay.
     */
    wf_rounding rounding = strcmp(module, WF_ROUTER_MODULE) == 0 ? WF_KEEPS_FLOATS : WF_ALLOWS_INT8;
    wf_value_id y = adapt(d, module, x, multiply(d, x, weight, rounding), inputs, outputs);
    return bias(d, module, y, outputs, bias_kind);
}

static bool layer_slides(const decoder *d) {
    return d->config->slides[d->graph->layer];
}

/* What queries and keys both go through. */
static wf_value_id prepare_heads(const decoder *d, const char *norm_module, wf_value_id x) {
    int64_t head_size = d->config->head_size;
    if (d->family->has_head_norms)
        x = norm(d, norm_module, x, (wf_dim){WF_DIM_WIDTH, head_size});
    wf_value_id table =
        layer_slides(d) && d->local_rotary_table ? d->local_rotary_table : d->rotary_table;
    return table ? wf_rotary(d->graph, x, table, head_size) : x;
}

static wf_value_id attention(const decoder *d, wf_value_id x) {
    const wf_model_config *c = d->config;
    wf_dim queries = {WF_DIM_HEADS, c->heads * c->head_size};
    wf_dim keys = {WF_DIM_KV_HEADS, c->kv_heads * c->head_size};
    wf_value_id q = linear(d, "self_attn.q_proj", x, d->width, queries, WF_BIAS_QKV);
    q = prepare_heads(d, "self_attn.q_norm", q);
    wf_value_id k = linear(d, "self_attn.k_proj", x, d->width, keys, WF_BIAS_QKV);
    k = prepare_heads(d, "self_attn.k_norm", k);
    wf_value_id v = linear(d, "self_attn.v_proj", x, d->width, keys, WF_BIAS_QKV);
    wf_value_id mixed = wf_attention(d->graph, q, k, v, c->head_size, (float)c->attention_scale,
                                     layer_slides(d) ? c->window : 0);
    return linear(d, "self_attn.o_proj", mixed, queries, d->width, WF_BIAS_ATTENTION_OUTPUT);
}

static wf_value_id mlp(const decoder *d, wf_value_id x) {
    static const char *const dense[] = {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"};
    static const char *const stacked[] = {WF_EXPERTS_MODULE ".gate_proj",
                                          WF_EXPERTS_MODULE ".up_proj",
                                          WF_EXPERTS_MODULE ".down_proj"};
    const char *const *modules = d->routing ? stacked : dense;
    wf_dim inner = {WF_DIM_MLP, d->routing ? d->config->experts.mlp_width : d->config->mlp_width};
    bool is_gated = !d->family->has_plain_mlp;
    wf_value_id gate =
        is_gated ? linear(d, modules[0], x, d->width, inner, WF_BIAS_MLP) : WF_NO_VALUE;
    wf_value_id up = linear(d, modules[1], x, d->width, inner, WF_BIAS_MLP);
    x = is_gated ? wf_activate(d->graph, d->config->activation, gate, up)
                 : wf_activate(d->graph, d->config->activation, up, WF_NO_VALUE);
    return linear(d, modules[2], x, inner, d->width, WF_BIAS_MLP);
}

/* The layer's MLP, or a mixture of many. */
static wf_value_id feed_forward(const decoder *d, wf_value_id x) {
    const wf_experts_config *experts = &d->config->experts;
    if (!experts->in_layer[d->graph->layer])
        return mlp(d, x);
    wf_value_id logits = linear(d, WF_ROUTER_MODULE, x, d->width,
                                (wf_dim){WF_DIM_WIDTH, experts->count}, WF_BIAS_MLP);
    wf_routing routing = wf_route(d->graph, logits, experts->top_k, experts->normalizes);
    decoder among_experts = *d;
    among_experts.routing = &routing;
    return wf_combine(d->graph, mlp(&among_experts, wf_dispatch(d->graph, x, &routing)), &routing);
}

/* x + block(norm(x)), with one more norm after the block unless `after` is NULL. */
static wf_value_id residual(const decoder *d, wf_value_id x, const char *before,
                            wf_value_id (*block)(const decoder *, wf_value_id), const char *after) {
    wf_value_id change = block(d, norm(d, before, x, d->width));
    return wf_add(d->graph, x, after ? norm(d, after, change, d->width) : change);
}

static wf_value_id layer(const decoder *d, wf_value_id x) {
    if (!d->family->has_output_norms) {
        x = residual(d, x, "input_layernorm", attention, NULL);
        return residual(d, x, "post_attention_layernorm", feed_forward, NULL);
    }
    x = residual(d, x, "input_layernorm", attention, "post_attention_layernorm");
    return residual(d, x, "pre_feedforward_layernorm", feed_forward, "post_feedforward_layernorm");
}

static wf_value_id embed(const decoder *d, wf_value_id table) {
    wf_value_id x = wf_embed(d->graph, table, d->config->padding_id);
    if (d->family->scales_embedding)
        x = wf_scale(d->graph, x, (float)sqrt((double)d->width.size));
    if (d->config->rope.kind)
        return x;
    wf_dim positions = {WF_DIM_WIDTH, d->config->max_positions};
    table = parameter(d, "embed_positions", "weight", positions, d->width, WF_INITIALIZE_NORMAL);
    return wf_add(d->graph, x, wf_embed_positions(d->graph, table));
}

static wf_value_id rotary_table(wf_graph *graph, const wf_rope *rope) {
    if (!rope->kind)
        return WF_NO_VALUE;
    float *values;
    wf_value_id table =
        wf_graph_constant(&values, graph, (wf_shape){2, {graph->capacity.positions, rope->width}});
    if (values)
        wf_rope_fill(values, rope, graph->capacity.positions);
    return table;
}

static wf_value_id vocabulary_table(const decoder *d, const char *name) {
    wf_dim vocabulary = {WF_DIM_VOCABULARY, d->config->vocab_size};
    d->graph->freezes = d->lora->rank > 0 && !d->lora->trains_embeddings;
    wf_value_id table =
        wf_graph_parameter(d->graph, name, vocabulary, d->width, WF_INITIALIZE_NORMAL);
    d->graph->freezes = d->lora->rank > 0;
    return table;
}

/* The head is one op with its loss, so its pair is added to the weight and not to the output. */
static wf_value_id adapt_head(const decoder *d, wf_value_id table) {
    wf_graph *graph = d->graph;
    if (!wf_lora_adapts(d->lora, WF_HEAD_NAME))
        return table;
    graph->freezes = false;
    wf_dim vocabulary = {WF_DIM_VOCABULARY, d->config->vocab_size};
    wf_value_id a = wf_graph_parameter(graph, "lm_head." WF_LORA_A, lora_rank(d), d->width,
                                       WF_INITIALIZE_BY_INPUTS);
    wf_value_id b = wf_graph_parameter(graph, "lm_head." WF_LORA_B, vocabulary, lora_rank(d),
                                       WF_INITIALIZE_ZEROS);
    return wf_add(graph, wf_scale(graph, wf_product_of(graph, b, a), lora_scale(d)), table);
}

void wf_build_decoder(wf_graph *graph, const wf_model_config *config, const wf_lora *lora) {
    shared_half latest = {0};
    decoder d = {graph, config, config->family, {WF_DIM_WIDTH, config->width}, lora, &latest};
    d.rotary_table = rotary_table(graph, &config->rope);
    d.local_rotary_table = rotary_table(graph, &config->local_rope);
    wf_value_id table = vocabulary_table(&d, WF_EMBEDDING_NAME);
    wf_value_id x = embed(&d, table);
    for (int64_t i = 0; i < config->layers; i++) {
        wf_graph_begin_layer(graph);
        x = layer(&d, x);
        wf_graph_end_layer(graph);
    }
    x = norm(&d, "norm", x, d.width);
    if (!config->tied_head)
        table = vocabulary_table(&d, WF_HEAD_NAME);
    wf_head(graph, x, adapt_head(&d, table));
    wf_free(latest.weight);
}
