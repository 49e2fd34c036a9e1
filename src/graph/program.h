/* A compiled graph: a flat list of kernel calls over one arena. Running it allocates nothing. */
#ifndef WF_GRAPH_PROGRAM_H
#define WF_GRAPH_PROGRAM_H

#include "graph/graph.h"
#include "graph/pass.h"

typedef struct wf_program wf_program;

typedef struct wf_compile_options {
    bool fuse;
    bool reuse;
    bool keep_gathered; /* from a bucket's first use in a pass to its last */
    double recompute;   /* the share of layers */
    wf_dtypes types;
} wf_compile_options;

/* Takes the graph, whether or not it succeeds. */
weft_status wf_program_compile(wf_program **out, wf_graph *graph, wf_device *device,
                               const wf_compile_options *options);

/* Collective, and needed once before the program runs: joins its groups of ranks. */
weft_status wf_program_connect(wf_program *program);
void wf_program_free(wf_program *program);

/* The arena holds nothing between passes, so programs can share one. */
int64_t wf_program_arena_bytes(const wf_program *program);

/* Of those, what gathered weights and collectives take while the arena is at its fullest. */
int64_t wf_program_communication_bytes(const wf_program *program);

/* Runs the given wf_stage bits. The pass must be within the graph's capacity. Collective; only
 * a lost rank can make it fail. */
weft_status wf_program_run(const wf_program *program, unsigned stages, const wf_pass *pass,
                           void *arena);

/* The matmul arithmetic of one forward pass; going backward needs twice as much again. */
double wf_program_forward_flops(const wf_program *program, const wf_pass *pass);

/* One kind of collective node, over a pass that fills the capacity. */
typedef struct wf_planned_traffic {
    const char *name;
    wf_collective_kind kind;
    wf_axes axes;
    int64_t count, bytes_sent;
    bool is_once_a_step; /* the step's other passes leave it out */
} wf_planned_traffic;

/* `*out` is the caller's to wf_free. */
weft_status wf_program_traffic(wf_planned_traffic **out, size_t *count, const wf_program *program);

#endif
