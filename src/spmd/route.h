/* The arithmetic of resharding: which elements go from which rank to which.
 *
 * A piece is what an old shard and a new one share. A rank that needs a piece gets it from the
 * nearest holder, which is itself if it can be. If the piece is a partial sum, a reduce-scatter
 * first sums it once, on holders that need it where there are any, each taking an equal share. */
#ifndef WF_SPMD_ROUTE_H
#define WF_SPMD_ROUTE_H

#include "spmd/tensor.h"

/* Each set has only axes of more than one rank. */
typedef struct wf_route {
    const wf_layout *to, *from;
    wf_axes summed;  /* partial before, and not after */
    wf_axes sharing; /* ranks along these divide a piece's sum, and then all need it */
    wf_axes recut;   /* split before and after */
    wf_axes zeroed;  /* replicated before, partial after: only coordinate 0 keeps anything */
    wf_axes crossed; /* by a piece on its way to where it is needed */
    wf_collective_kind delivery; /* along `crossed`; an all-reduce does the summing too */
} wf_route;

wf_route wf_route_plan(const wf_layout *to, const wf_layout *from);

/* Elements [first, first + count) of a box, in row-major order. */
typedef struct wf_piece {
    wf_box box;
    int64_t first, count;
} wf_piece;

/* What `source` delivers to `target`, each being the mesh as that rank sees it. They may differ
 * only along `crossed` and `recut`. */
wf_piece wf_route_piece(const wf_route *route, const wf_mesh *source, const wf_mesh *target);

#endif
