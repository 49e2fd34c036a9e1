/* A compiled graph: a flat list of kernel calls over one arena. Running it allocates nothing. */
#ifndef WF_GRAPH_PROGRAM_H
#define WF_GRAPH_PROGRAM_H

#include "graph/graph.h"
#include "graph/pass.h"

typedef struct wf_program wf_program;

typedef struct wf_compile_options {
    bool fuse;
    bool reuse;
    double recompute; /* the share of layers */
} wf_compile_options;

/* Takes the graph, whether or not it succeeds. */
weft_status wf_program_compile(wf_program **out, wf_graph *graph, wf_device *device,
                               const wf_compile_options *options);
void wf_program_free(wf_program *program);

/* The arena holds nothing between passes, so programs can share one. */
int64_t wf_program_arena_bytes(const wf_program *program);

/* Runs the given wf_stage bits. The pass must be within the graph's capacity. */
void wf_program_run(const wf_program *program, unsigned stages, const wf_pass *pass, void *arena);

/* The matmul arithmetic of one forward pass; going backward needs twice as much again. */
double wf_program_forward_flops(const wf_program *program, const wf_pass *pass);

#endif
