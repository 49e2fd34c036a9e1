#include "model/family.h"

#include "graph/ops.h"

#include <math.h>
#include <stdio.h>

typedef struct decoder {
    wf_graph *graph;
    const wf_model_config *config;
    wf_dim width;
    wf_value_id rotary_table;
} decoder;

/* The weight of a module of the current layer, or outside the layers of the model itself. */
static wf_value_id weight(const decoder *d, const char *module, wf_dim rows, wf_dim columns,
                          wf_initializer initializer) {
    char name[128];
    if (d->graph->layer == WF_NO_LAYER)
        snprintf(name, sizeof name, "model.%s.weight", module);
    else
        snprintf(name, sizeof name, "model.layers.%d.%s.weight", d->graph->layer, module);
    return wf_graph_parameter(d->graph, name, rows, columns, initializer);
}

static wf_value_id norm(const decoder *d, const char *module, wf_value_id x) {
    wf_value_id gain = weight(d, module, d->width, (wf_dim){0}, WF_INITIALIZE_ONES);
    return wf_rms_norm(d->graph, x, gain, (float)d->config->norm_epsilon, 0);
}

static wf_value_id linear(const decoder *d, const char *module, wf_value_id x, wf_dim inputs,
                          wf_dim outputs) {
    return wf_linear(d->graph, x, weight(d, module, outputs, inputs, WF_INITIALIZE_NORMAL));
}

static wf_value_id attention(const decoder *d, wf_value_id x) {
    const wf_model_config *c = d->config;
    wf_dim queries = {WF_DIM_HEADS, c->heads * c->head_size};
    wf_dim keys = {WF_DIM_KV_HEADS, c->kv_heads * c->head_size};
    wf_value_id q = linear(d, "self_attn.q_proj", x, d->width, queries);
    q = wf_rotary(d->graph, q, d->rotary_table, c->head_size);
    wf_value_id k = linear(d, "self_attn.k_proj", x, d->width, keys);
    k = wf_rotary(d->graph, k, d->rotary_table, c->head_size);
    wf_value_id v = linear(d, "self_attn.v_proj", x, d->width, keys);
    wf_value_id mixed =
        wf_attention(d->graph, q, k, v, c->head_size, (float)(1 / sqrt((double)c->head_size)), 0);
    return linear(d, "self_attn.o_proj", mixed, queries, d->width);
}

static wf_value_id mlp(const decoder *d, wf_value_id x) {
    wf_dim inner = {WF_DIM_MLP, d->config->mlp_width};
    wf_value_id gate = linear(d, "mlp.gate_proj", x, d->width, inner);
    wf_value_id up = linear(d, "mlp.up_proj", x, d->width, inner);
    return linear(d, "mlp.down_proj", wf_activate(d->graph, WF_ACTIVATION_SILU, gate, up), inner,
                  d->width);
}

static wf_value_id rotary_table(wf_graph *graph, const wf_model_config *config) {
    float *values;
    wf_shape shape = {2, {graph->capacity.positions, config->head_size}};
    wf_value_id table = wf_graph_constant(&values, graph, shape);
    if (values)
        wf_rope_fill(values, &config->rope, graph->capacity.positions, config->head_size);
    return table;
}

void wf_build_decoder(wf_graph *graph, const wf_model_config *config) {
    decoder d = {graph, config, {WF_DIM_WIDTH, config->width}, rotary_table(graph, config)};
    wf_dim vocabulary = {WF_DIM_VOCABULARY, config->vocab_size};
    wf_value_id table = wf_graph_parameter(graph, config->family->embedding_name, vocabulary,
                                           d.width, WF_INITIALIZE_NORMAL);
    wf_value_id x = wf_embed(graph, table, config->padding_id);
    for (int64_t layer = 0; layer < config->layers; layer++) {
        wf_graph_begin_layer(graph);
        x = wf_add(graph, x, attention(&d, norm(&d, "input_layernorm", x)));
        x = wf_add(graph, x, mlp(&d, norm(&d, "post_attention_layernorm", x)));
        wf_graph_end_layer(graph);
    }
    x = norm(&d, "norm", x);
    if (!config->tied_head)
        table = wf_graph_parameter(graph, config->family->head_name, vocabulary, d.width,
                                   WF_INITIALIZE_NORMAL);
    wf_head(graph, x, table);
}
