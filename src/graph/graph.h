/* A model as a list of coarse ops over values, in the order in which they run.
 *
 * Building never returns a status. The first failure sticks in the graph, later calls do nothing,
 * and wf_graph_status reports it; so a model reads as its formulas do. */
#ifndef WF_GRAPH_GRAPH_H
#define WF_GRAPH_GRAPH_H

#include "base/error.h"
#include "graph/axes.h"
#include "spmd/tensor.h"

enum {
    WF_MAX_INPUTS = 6,
    WF_MAX_OUTPUTS = 3,
    WF_NO_VALUE = 0,
    WF_NO_LAYER = -1
};

typedef int32_t wf_value_id;

/* Which count of a pass says how many of a value's rows are in use. */
typedef enum wf_extent {
    WF_EXTENT_FIXED,
    WF_EXTENT_TOKENS,
    WF_EXTENT_OUTPUTS,
    WF_EXTENT_SEQUENCE,
    WF_EXTENT_BATCH_ROWS,
    WF_EXTENT_CHOICES, /* one for each token and each expert that it chose */
    WF_EXTENT_RECEIVED /* the choices, on any rank, of this rank's experts in the current layer */
} wf_extent;

/* An activation is [rows, features]. Its rows are this rank's own, as many as the capacity allows,
 * so a type has placements only on WF_FEATURE_AXES. */
typedef struct wf_type {
    wf_layout layout;
    wf_extent extent;
} wf_type;

typedef enum wf_value_kind {
    WF_VALUE_ACTIVATION, /* made by one node; lives in the arena */
    WF_VALUE_PARAMETER,
    WF_VALUE_GRADIENT, /* of a parameter; any number of nodes add to it */
    WF_VALUE_CONSTANT
} wf_value_kind;

typedef struct wf_value {
    wf_value_kind kind;
    wf_type type;
    size_t parameter;   /* its index, for a parameter or a gradient */
    float *constant;    /* owned, on the host */
    bool is_fp32;       /* an activation that is, whatever the graph computes in */
    wf_value_id summed; /* for a partial value, its sum once a node has needed that */

    /* A parameter or a gradient on its way between ranks lies this many elements into `base`. */
    wf_value_id base;
    int64_t offset;
} wf_value;

typedef enum wf_initializer {
    WF_INITIALIZE_NORMAL,
    WF_INITIALIZE_NORMAL_BY_DEPTH, /* narrower by sqrt(2 * layers) */
    WF_INITIALIZE_BY_INPUTS,       /* with the variance of torch.nn.Linear's: 1 / (3 * columns) */
    WF_INITIALIZE_ZEROS,
    WF_INITIALIZE_ONES
} wf_initializer;

/* A vector, a matrix, or a stack of matrices with one for each expert. A stack's name has a star
 * for the expert's number. */
typedef struct wf_parameter {
    char *name;       /* Hugging Face's */
    wf_layout layout; /* as it is stored: its value's, with the rows cut again by fsdp */
    wf_initializer initializer;
    int layer;
    bool is_frozen; /* it has no gradient and no optimizer state */
} wf_parameter;

/* The parameters [first, end). */
typedef struct wf_bucket {
    size_t first, end;
    bool holds_gradients; /* in which a frozen parameter takes no room */
} wf_bucket;

/* A program's parts, in order. The host may act between them, and may leave out scoring. */
typedef enum wf_stage {
    WF_STAGE_TRUNK = 1,
    WF_STAGE_SCORE = 2,
    WF_STAGE_BACKWARD = 4
} wf_stage;

/* Whether a linear layer's three products bear int8. */
typedef enum wf_rounding {
    WF_KEEPS_FLOATS,
    WF_ALLOWS_INT8
} wf_rounding;

/* What an op needs beyond its inputs. Each op reads only its own. */
typedef struct wf_attributes {
    int64_t head_size;
    int64_t window;
    int64_t cache_layer;
    int32_t padding_id; /* an embedding row that its lookups do not train, or -1 */
    bool by_position;   /* an embedding's rows are positions, not token ids */
    float epsilon, weight_offset;
    float scale;
    wf_activation activation;
    wf_rounding rounding;
    bool inverse;
    bool normalize; /* a token's weights of its experts */
    int router;     /* how many come before this one */
    wf_axes axes;   /* a collective's */
    int64_t parts;
    wf_bucket bucket;
    size_t start; /* for a wait, the node that started the collective */
} wf_attributes;

typedef struct wf_op wf_op;

typedef struct wf_node {
    const wf_op *op; /* NULL once a pass has removed the node */
    wf_value_id inputs[WF_MAX_INPUTS];
    wf_value_id outputs[WF_MAX_OUTPUTS];
    wf_attributes attributes;
    wf_stage stage;
    int layer;
    size_t busy_until; /* if later than this node: the wait up to which its memory is in use */
} wf_node;

/* The largest pass that a graph can take. */
typedef struct wf_capacity {
    int64_t tokens;
    int64_t outputs;         /* rows that reach the head */
    int64_t positions;       /* tokens in one document */
    int64_t sequence_tokens; /* of all the ranks along the sequence axis */
} wf_capacity;

typedef enum wf_purpose {
    WF_PURPOSE_TRAIN,
    WF_PURPOSE_SCORE,
    WF_PURPOSE_GENERATE
} wf_purpose;

typedef struct wf_dtypes {
    wf_dtype compute; /* see wf_value_dtype */
    wf_dtype masters; /* of weights that are not frozen: fp32 if they are to be updated */
    bool uses_int8;   /* in the products that allow it; both types are then fp32 */
} wf_dtypes;

/* The type in which a parameter is held between passes. */
static inline wf_dtype wf_held_dtype(const wf_parameter *parameter, wf_dtypes types) {
    return parameter->is_frozen ? types.compute : types.masters;
}

typedef struct wf_graph {
    const wf_mesh *mesh;
    wf_purpose purpose;
    wf_capacity capacity;
    wf_dtypes types;

    wf_value *values; /* element WF_NO_VALUE is unused */
    size_t value_count, value_capacity;
    wf_node *nodes;
    size_t node_count, node_capacity;
    wf_parameter *parameters;
    size_t parameter_count, parameter_capacity;

    int64_t experts, top_k; /* of every router */
    int router_count;

    int layer_count;
    int layer; /* these two go to the nodes added next */
    wf_stage stage;
    bool freezes; /* and this to the parameters */
    wf_failure failure;
} wf_graph;

void wf_graph_begin(wf_graph *out, const wf_mesh *mesh, wf_purpose purpose, wf_capacity capacity);
void wf_graph_release(wf_graph *graph);
weft_status wf_graph_status(wf_graph *graph);

/* The nodes between these two calls are one layer: the unit that is recomputed. */
void wf_graph_begin_layer(wf_graph *graph);
void wf_graph_end_layer(wf_graph *graph);

/* A vector has no `columns`: their size is 0. */
wf_layout wf_lay_out(const wf_mesh *mesh, wf_dim rows, wf_dim columns);
wf_value_id wf_graph_parameter(wf_graph *graph, const char *name, wf_dim rows, wf_dim columns,
                               wf_initializer initializer);

/* The same for a stack, [experts, rows, columns]. */
wf_layout wf_lay_out_stack(const wf_mesh *mesh, int64_t experts, wf_dim rows, wf_dim columns);
wf_value_id wf_graph_stack(wf_graph *graph, const char *name, int64_t experts, wf_dim rows,
                           wf_dim columns, wf_initializer initializer);

/* `*values` is the graph's own, to be filled by the caller; NULL after a failure. */
wf_value_id wf_graph_constant(float **values, wf_graph *graph, wf_shape shape);

wf_value_id wf_graph_value(wf_graph *graph, wf_value value);

/* Activations, and parameters as ops read them, are in the type that the graph computes in.
 * Gradients of parameters, constants and the activations that an op says so of are fp32. */
wf_dtype wf_value_dtype(const wf_graph *graph, wf_value_id id);

/* Appends a node, first summing any partial input that the op cannot take as it is, and making a
 * value for each output that the op has and `node` does not name. Returns the node as it was added.
 */
wf_node wf_graph_add(wf_graph *graph, wf_node node);

/* Appends a node that was built before, exactly as it is. */
void wf_graph_append(wf_graph *graph, wf_node node);

/* Closes the gaps that removed nodes have left. */
void wf_graph_compact(wf_graph *graph);

#endif
