/* How the three products of a linear layer take cut operands, with one weight or a stack. */
#ifndef WF_GRAPH_OPS_LINEAR_H
#define WF_GRAPH_OPS_LINEAR_H

#include "graph/op.h"

static inline bool wf_multiplies_in_int8(const wf_call *call) {
    return call->graph->types.uses_int8 && call->attributes->rounding == WF_ALLOWS_INT8;
}

/* clang-format off */

/* (x, weight) -> out */
#define WF_LINEAR_CUTS                                                                             \
    {{WF_CUT_NONE, WF_CUT_ROWS}, {WF_CUT_COLUMNS}},                                                \
    {{WF_CUT_COLUMNS, WF_CUT_COLUMNS}, {WF_CUT_SUMMANDS}}

/* (d_out, weight) -> d_x */
#define WF_INPUT_GRADIENT_CUTS                                                                     \
    {{WF_CUT_COLUMNS, WF_CUT_ROWS}, {WF_CUT_SUMMANDS}},                                            \
    {{WF_CUT_NONE, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},                                             \
    {{WF_CUT_SUMMANDS, WF_CUT_NONE}, {WF_CUT_SUMMANDS}}

/* (d_out, x) -> d_weight */
#define WF_WEIGHT_GRADIENT_CUTS                                                                    \
    {{WF_CUT_ROWS, WF_CUT_ROWS}, {WF_CUT_SUMMANDS}},                                               \
    {{WF_CUT_COLUMNS, WF_CUT_NONE}, {WF_CUT_ROWS}},                                                \
    {{WF_CUT_NONE, WF_CUT_COLUMNS}, {WF_CUT_COLUMNS}},                                             \
    {{WF_CUT_SUMMANDS, WF_CUT_NONE}, {WF_CUT_SUMMANDS}}

/* clang-format on */

#endif
