/* What an op is: one row of rules. The rows are in graph/ops/, and the passes know ops only through
 * them. */
#ifndef WF_GRAPH_OP_H
#define WF_GRAPH_OP_H

#include "graph/graph.h"
#include "graph/pass.h"

/* One node as its shape rule sees it. */
typedef struct wf_signature {
    const wf_graph *graph;
    const wf_attributes *attributes;
    wf_type in[WF_MAX_INPUTS];
    wf_type *out;
} wf_signature;

/* One node as its backward rule sees it. */
typedef struct wf_derivation {
    wf_graph *graph;
    wf_node forward;   /* with the values that the backward pass may read, recomputed if need be */
    wf_value_id d_out; /* of the first output; the others take no gradient */

    /* For a parameter, given: the gradient to add to. For an activation, the rule's result. A
     * frozen parameter is given none, so its gradient becomes an activation that pruning drops. */
    wf_value_id d_in[WF_MAX_INPUTS];
} wf_derivation;

/* An operand's local shard, seen as a matrix with the rows that this pass uses. A stack's
 * matrices lie one below another. */
typedef struct wf_operand {
    void *data; /* NULL when the node has no such operand */
    int64_t rows, width;
    const wf_layout *layout;
    wf_dtype type;
} wf_operand;

static inline int32_t *wf_integers(const wf_operand *operand) {
    return operand->data;
}

/* Element `at` of an array of the operand's type: its own data, or a workspace. */
static inline void *wf_element(const wf_operand *like, const void *array, int64_t at) {
    return (char *)array + at * wf_dtype_size(like->type);
}

typedef struct wf_call wf_call;
typedef struct wf_shipment wf_shipment;

/* A collective node's way to its peers. */
typedef struct wf_exchange {
    wf_collective (*describe)(const wf_call *call);
    int rank, size;
    int64_t *send_counts, *receive_counts; /* [size] each, for `describe` to fill */
    int64_t scratch_offset;                /* in the node's workspace */
    wf_request *request;                   /* NULL on a mesh that is not connected */
} wf_exchange;

/* One node as its kernel sees it. */
struct wf_call {
    wf_device *device;
    const wf_graph *graph;
    const wf_pass *pass;
    const wf_attributes *attributes;
    wf_operand in[WF_MAX_INPUTS], out[WF_MAX_OUTPUTS];
    bool accumulate; /* whether the gradient among the outputs already holds a sum */
    void *workspace;
    const wf_exchange *exchange;
    wf_shipment *shipment; /* the layer's, on a mesh with an expert axis */
    weft_status *status;   /* only a collective can fail */
};

/* How one axis of the mesh divides an operand. A vector's elements count as columns, and a
 * stack's rows and columns are those of each matrix. */
typedef enum wf_cut {
    WF_CUT_NONE,
    WF_CUT_ROWS,
    WF_CUT_COLUMNS,
    WF_CUT_SUMMANDS
} wf_cut;

/* With its inputs cut like this, an op works on its shards and gives outputs cut like that. */
typedef struct wf_cut_rule {
    wf_cut in[WF_MAX_INPUTS], out[WF_MAX_OUTPUTS];
} wf_cut_rule;

enum {
    WF_MAX_CUT_RULES = 4
};

#define WF_INPUT(index) (1U << (index))
#define WF_OUTPUT(index) (1U << (index))

struct wf_op {
    const char *name;
    int input_count, output_count;

    /* Whether one more input may follow, which is added to the first output. */
    bool takes_addend;

    /* Whether it writes to the pass, and so is needed even if no node reads its outputs. */
    bool is_result;

    /* Whether the backward pass makes its first output again, from inputs that it keeps anyway: a
     * pass through the cache costs about what fetching them from memory would. */
    bool is_remade;

    /* For each output, the inputs whose memory it may take: WF_INPUT bits. */
    unsigned may_overwrite[WF_MAX_OUTPUTS];

    /* The outputs, as WF_OUTPUT bits, that its kernel can do without when no node reads them. */
    unsigned optional_outputs;

    /* The outputs, as WF_OUTPUT bits, that take four bytes whatever the graph computes in. */
    unsigned fp32_outputs;

    /* Whether it takes either type, and gives that of its first input. */
    bool keeps_type;

    /* The inputs of which it reads only the type. */
    unsigned shape_only;

    /* Sets the outputs' global shapes; false if the inputs do not fit together. NULL for an op
     * whose outputs are always given. */
    bool (*shape)(const wf_signature *signature);

    /* Applied to each of WF_FEATURE_AXES by itself. The last row stays empty. */
    wf_cut_rule cuts[WF_MAX_CUT_RULES + 1];

    /* Adds the nodes that give the inputs' gradients. NULL for an op that only runs backward. */
    void (*backward)(wf_derivation *derivation);

    void (*run)(const wf_call *call);
    int64_t (*workspace)(const wf_call *call); /* in bytes; NULL for none */
    double (*flops)(const wf_call *call);      /* of its matmuls; NULL for none */

    /* The least that it reads and writes, for a profile. NULL: each of its operands once. */
    double (*bytes)(const wf_call *call);

    /* What it exchanges over its attributes' axes; NULL for none. */
    wf_collective (*collective)(const wf_call *call);
};

/* Whether the op has a rule for the way that the node's inputs are cut. */
bool wf_op_takes_cuts(const wf_graph *graph, const wf_node *node);

/* Applies a node's shape and cut rules. */
weft_status wf_op_infer(wf_type out[WF_MAX_OUTPUTS], const wf_graph *graph, const wf_node *node);

/* For shape rules. A type's width is its last dimension. */
int64_t wf_type_rows(const wf_type *type);
int64_t wf_type_width(const wf_type *type);
bool wf_type_equal(const wf_type *a, const wf_type *b);
int64_t wf_extent_capacity(const wf_graph *graph, wf_extent extent);
wf_type wf_type_activation(const wf_graph *graph, wf_extent extent, int64_t width);

/* The shape rule of an op whose one output is like its one input. */
bool wf_shape_of_first(const wf_signature *signature);

/* Of the rows that the pass uses. */
double wf_operand_bytes(const wf_operand *operand);

/* For an op's `flops`: one matmul that sums over the first input's columns, or over its rows. */
double wf_flops_over_columns(const wf_call *call);
double wf_flops_over_rows(const wf_call *call);

/* The node's collective, in the type of its first output, or without one in fp32. */
wf_collective wf_call_describe(const wf_call *call);

/* For an op's `run`: start the node's collective, wait for it, or both. */
void wf_call_start(const wf_call *call);
void wf_call_wait(const wf_call *call);
void wf_call_exchange(const wf_call *call);

/* Both ends have the type of the first output, or without one are fp32. */
void wf_call_copy(const wf_call *call, wf_copy_args args);

/* With the counts that the node's exchange has been given. */
wf_collective wf_call_all_to_all(const wf_call *call, const void *send, void *receive);

#endif
