/* The CPU device's state, its way of sharing out work, and its kernels. */
#ifndef WF_BACKEND_CPU_CPU_H
#define WF_BACKEND_CPU_CPU_H

#include "backend/cpu/isa.h"
#include "backend/device.h"
#include "base/memory.h"

#include <stdatomic.h>

/* What belongs to one thread. It begins its own cache line. */
typedef struct wf_worker {
    _Alignas(128) _Atomic uint64_t taken; /* from its share: by itself, and by others times 2^32 */
    int64_t first, end;                   /* its share of the tasks */
    _Alignas(128) int index;
    float *panels;        /* [panel_floats]: a packed block of matmul's b */
    float *strip;         /* [wf_cpu_strip_floats]: some rows of a, packed */
    int64_t packed_block; /* which block `panels` holds; -1 at the start of each wf_cpu_run */
    wf_lookahead ahead;   /* empty at the start of each task */
} wf_worker;

typedef struct wf_cpu {
    wf_device device;
    const wf_isa *isa;
    const wf_int8_isa *int8; /* that one's, or an older one's where the processor lacks it */
    int64_t panel_floats;
    float *scratch;     /* [WF_SCRATCH_FLOATS], which the threads of a matmul share */
    wf_worker *workers; /* [device.threads], at the start of a mapping that has their buffers too */
    int64_t mapped_bytes;
} wf_cpu;

static inline const wf_cpu *wf_cpu_of(const wf_device *device) {
    return (const wf_cpu *)device;
}

typedef void wf_task(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker);

/* Runs tasks 0 to count - 1, in any order and on any threads, with denormals taken as zero.
 * Neighbouring tasks tend to share a thread. `cost` is the whole job's, roughly, in floats streamed
 * through the cache: a cheap job stays on the calling thread. */
void wf_cpu_run(const wf_cpu *cpu, wf_task *task, const void *job, int64_t count, int64_t cost);

typedef void wf_range_task(const wf_isa *isa, const void *job, int64_t first, int64_t count);

/* The same for `count` independent items of `item_cost` each, handed out in ranges. */
void wf_cpu_run_ranges(const wf_cpu *cpu, wf_range_task *task, const void *job, int64_t count,
                       int64_t item_cost);

void wf_cpu_place(wf_device *device, void *memory, int64_t bytes);

enum {
    WF_SCRATCH_FLOATS = 9 << 18,
    WF_PRODUCTS_PER_COST = 16 /* multiply-adds that take as long as streaming one float */
};

int64_t wf_cpu_strip_floats(void);

void wf_cpu_gather(wf_device *device, const wf_gather_args *args);
void wf_cpu_gather_backward(wf_device *device, const wf_gather_backward_args *args);
void wf_cpu_copy(wf_device *device, const wf_copy_args *args);
void wf_cpu_rms_norm(wf_device *device, const wf_rms_norm_args *args);
void wf_cpu_rms_norm_backward(wf_device *device, const wf_rms_norm_backward_args *args);
void wf_cpu_center(wf_device *device, const wf_center_args *args);
void wf_cpu_bias(wf_device *device, const wf_bias_args *args);
void wf_cpu_bias_backward(wf_device *device, const wf_bias_backward_args *args);
void wf_cpu_matmul(wf_device *device, const wf_matmul_args *args);
void wf_cpu_gram(wf_device *device, const wf_gram_args *args);
void wf_cpu_route(wf_device *device, const wf_route_args *args);
void wf_cpu_route_backward(wf_device *device, const wf_route_backward_args *args);
void wf_cpu_tally_choices(wf_device *device, const wf_tally_choices_args *args);
void wf_cpu_router_loss(wf_device *device, const wf_router_loss_args *args);
void wf_cpu_sort_choices(wf_device *device, const wf_sort_choices_args *args);
void wf_cpu_dispatch(wf_device *device, const wf_dispatch_args *args);
void wf_cpu_combine(wf_device *device, const wf_combine_args *args);
void wf_cpu_regroup(wf_device *device, const wf_regroup_args *args);
void wf_cpu_grouped_matmul(wf_device *device, const wf_grouped_matmul_args *args);
void wf_cpu_rotary(wf_device *device, const wf_rotary_args *args);
void wf_cpu_attention(wf_device *device, const wf_attention_args *args);
void wf_cpu_attention_backward(wf_device *device, const wf_attention_backward_args *args);
void wf_cpu_activate(wf_device *device, const wf_activate_args *args);
void wf_cpu_activate_backward(wf_device *device, const wf_activate_backward_args *args);
void wf_cpu_scale(wf_device *device, const wf_scale_args *args);
void wf_cpu_add(wf_device *device, const wf_add_args *args);
void wf_cpu_mix(wf_device *device, const wf_mix_args *args);
void wf_cpu_head(wf_device *device, const wf_head_args *args);
void wf_cpu_log_softmax(wf_device *device, const wf_log_softmax_args *args);
void wf_cpu_sample(wf_device *device, const wf_sample_args *args);
void wf_cpu_join_scores(wf_device *device, const wf_join_scores_args *args);
void wf_cpu_join_scores_backward(wf_device *device, const wf_join_scores_backward_args *args);
void wf_cpu_sum(wf_device *device, const wf_sum_args *args);
void wf_cpu_sum_terms(wf_device *device, const wf_sum_terms_args *args);
void wf_cpu_judge(wf_device *device, const wf_judge_args *args);
void wf_cpu_adamw(wf_device *device, const wf_adamw_args *args);
void wf_cpu_adam_direction(wf_device *device, const wf_adam_direction_args *args);
void wf_cpu_sgd(wf_device *device, const wf_sgd_args *args);
void wf_cpu_quantize(wf_device *device, const wf_quantize_args *args);
void wf_cpu_dequantize(wf_device *device, const wf_dequantize_args *args);
double wf_cpu_sum_squares(wf_device *device, const float *values, int64_t count);

int64_t wf_cpu_rms_norm_backward_workspace(const wf_device *device,
                                           const wf_rms_norm_backward_args *args);
int64_t wf_cpu_grouped_matmul_workspace(const wf_device *device,
                                        const wf_grouped_matmul_args *args);
int64_t wf_cpu_attention_workspace(const wf_device *device, const wf_attention_args *args);
int64_t wf_cpu_attention_backward_workspace(const wf_device *device,
                                            const wf_attention_backward_args *args);
int64_t wf_cpu_head_workspace(const wf_device *device, const wf_head_args *args);
int64_t wf_cpu_sample_workspace(const wf_device *device, const wf_sample_args *args);
int64_t wf_cpu_kv_page_elements(const wf_device *device, int64_t kv_heads, int64_t head_size);

#endif
