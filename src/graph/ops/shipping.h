/* The exchanges along the expert axis. Without that axis they add nothing. */
#ifndef WF_GRAPH_OPS_SHIPPING_H
#define WF_GRAPH_OPS_SHIPPING_H

#include "graph/op.h"
#include "graph/ops.h"

/* What one layer's routing makes the ranks send. A collective takes its counts from the host, so
 * this is the one place where the host has to wait for a routing. Its last pass's stays here. */
struct wf_shipment {
    int64_t rows;             /* that this rank's experts get */
    int64_t *sent, *received; /* [ranks], in rows */
    int32_t *counts;          /* [2, experts]: room for the device's, by sender and by receiver */
};

/* Close it even after a failure. */
weft_status wf_shipment_open(wf_shipment *out, const wf_graph *graph);
void wf_shipment_close(wf_shipment *shipment);

/* For planning a full pass: the routing that sends this rank the most, or an even one. */
void wf_shipment_assume(wf_shipment *shipment, const wf_graph *graph, bool is_worst);

/* Sets the routing's counts from `own`, [experts], which are of this rank's tokens. */
void wf_announce_counts(wf_graph *graph, wf_routing *routing, wf_value_id own);

/* From this rank's tokens, sorted by expert, to its experts' rows from all the ranks; and back. */
wf_value_id wf_ship_to_experts(wf_graph *graph, wf_value_id x, const wf_routing *routing);
wf_value_id wf_ship_from_experts(wf_graph *graph, wf_value_id x, const wf_routing *routing);

#endif
