/* The microkernels, written once and compiled for each instruction set. The file that includes
 * this one first defines:
 *
 *   ISA_TABLE              the name of its wf_isa
 *   vec, LANES             a vector of floats, on which + - * / and [] work
 *   TILE_VECTORS           at most 4: WF_TILE_ROWS rows of this many vectors fit in registers
 *   MAX_DEPTH              see wf_isa
 *   vec_splat, vec_load, vec_store, vec_fma, vec_sqrt, vec_transpose
 *   vec_load_part, vec_store_part    of 1 to LANES - 1 floats, touching no memory beyond them
 *   vec_load_halves, vec_store_halves   the upper 16 bits of each float; the lower load as 0
 *   vec_max, vec_min                 a NaN in the second operand comes through
 *   vec_dot_bytes          adds to each lane of integer sums the dot product of two words of bytes
 *   INT8_OFFSET            128 if it takes a's bytes as unsigned, else 0
 *   INT8_SUMS_HALVES       whether a lane has a 16-bit sum for each pair, which may wrap around
 *   vec_dot_total          each lane's sums as one 32-bit integer */
#ifndef WF_BACKEND_CPU_ISA_TABLE_H
#define WF_BACKEND_CPU_ISA_TABLE_H

#include "backend/cpu/isa/arrays.h"
#include "backend/cpu/isa/attention.h"
#include "backend/cpu/isa/int8.h"
#include "backend/cpu/isa/softmax.h"
#include "backend/cpu/isa/tile_copy.h"

const wf_isa ISA_TABLE = {
    .panel_columns = PANEL_COLUMNS,
    .max_depth = MAX_DEPTH,
    .multiply_panels = multiply_panels,
    .pack_panels = pack_panels,
    .pack_tiles = pack_tiles,
    .copy_rows = copy_rows,
    .transpose = transpose,
    .int8 = {PANEL_COLUMNS, quantize_tiles, quantize_panels, multiply_bytes},
    .load_rows = load_rows,
    .load_columns = load_columns,
    .store_rows = store_rows,
    .attend = attend,
    .attend_backward = attend_backward,
    .widen = widen,
    .narrow = narrow,
    .fill = fill,
    .add = add,
    .scale = scale,
    .mix = mix,
    .divide = divide,
    .subtract = subtract,
    .add_rows = add_rows,
    .sum = sum_values,
    .dot = dot,
    .maximum = maximum,
    .exp_sum = exp_sum,
    .exp_moment = exp_moment,
    .exp_linear = exp_linear,
    .normalize = normalize,
    .normalize_backward = normalize_backward,
    .rotate = rotate,
    .combine = combine,
    .activate = activate,
    .activate_backward = activate_backward,
    .adamw = adamw,
    .sgd = sgd,
};

#endif
