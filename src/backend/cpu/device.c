/* Opening the CPU: the choice of instruction set, memory, and the table of kernels. */
#include "backend/cpu/cpu.h"

#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

typedef struct isa_choice {
    const char *name;
    const wf_isa *isa; /* NULL when this processor lacks it */
} isa_choice;

static weft_status choose_isa(isa_choice *out, const char *name) {
    isa_choice choices[] = {{"avx512"}, {"avx2"}, {"neon"}, {"c", &wf_isa_portable}};
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f"))
        choices[0].isa = &wf_isa_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        choices[1].isa = &wf_isa_avx2;
#elif defined(__aarch64__)
    choices[2].isa = &wf_isa_neon;
#endif
    const isa_choice *best = choices;
    while (!best->isa)
        best++;
    const char *source = name ? "" : "WEFT_ISA: ";
    name = name ? name : getenv("WEFT_ISA");
    if (!name || !*name)
        name = best->name;
    for (size_t i = 0; i < WF_COUNT(choices); i++) {
        if (strcmp(name, choices[i].name) != 0)
            continue;
        if (!choices[i].isa)
            return wf_fail(WEFT_ERROR_SETTINGS, "%sthis processor lacks %s; the best it has is %s",
                           source, name, best->name);
        *out = choices[i];
        return WEFT_OK;
    }
    return wf_fail(WEFT_ERROR_SETTINGS,
                   "%sunknown instruction set \"%s\"; choose avx512, avx2, neon or c", source,
                   name);
}

weft_status wf_cpu_describe_isas(wf_buffer *out) {
#if defined(__x86_64__)
    const char *built = "avx512 avx2 c";
#elif defined(__aarch64__)
    const char *built = "neon c";
#else
    const char *built = "c";
#endif
    isa_choice choice;
    return choose_isa(&choice, NULL) == WEFT_OK
               ? wf_buffer_format(out, "%s (%s in use)", built, choice.name)
               : wf_buffer_format(out, "%s (%s)", built, weft_last_error());
}

/* They all give the same bits. */
static const wf_int8_isa *choose_int8(const wf_isa *isa) {
#if defined(__x86_64__)
    if (isa == &wf_isa_avx512 && !__builtin_cpu_supports("avx512vnni"))
        return &wf_isa_avx2.int8;
#elif defined(__aarch64__)
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return &wf_isa_portable.int8;
#endif
    return &isa->int8;
}

/* It decides how work is blocked, never the order of a sum. */
static int64_t level_2_cache_bytes(void) {
    int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return bytes > 0 ? wf_min(bytes, 2 << 20) : 512 << 10;
}

static weft_status create_workers(wf_cpu *cpu) {
    const int64_t page = 4096, threads = cpu->device.threads;
    int64_t half_cache = level_2_cache_bytes() / 2 / (int64_t)sizeof(float);
    cpu->panel_floats = wf_max(wf_round_up(half_cache, WF_LINE_FLOATS),
                               cpu->isa->max_depth * cpu->isa->panel_columns);
    int64_t floats = cpu->panel_floats + wf_cpu_strip_floats();
    int64_t each = wf_round_up(floats * (int64_t)sizeof(float), page);
    int64_t header = wf_round_up(threads * (int64_t)sizeof(wf_worker), page);
    /* In a huge page a packed block spreads evenly over the cache's sets. */
    int64_t scratch = header + threads * each;
    cpu->mapped_bytes = wf_round_up(scratch + WF_SCRATCH_FLOATS * (int64_t)sizeof(float), 2 << 20);
    void *memory;
    WF_TRY(wf_system_map(&memory, cpu->mapped_bytes));
    cpu->workers = memory;
    cpu->scratch = (float *)memory + scratch / (int64_t)sizeof(float);
    for (int i = 0; i < threads; i++) {
        wf_worker *worker = &cpu->workers[i];
        worker->index = i;
        worker->panels = (float *)memory + (header + i * each) / (int64_t)sizeof(float);
        worker->strip = worker->panels + cpu->panel_floats;
    }
    return WEFT_OK;
}

static weft_status allocate(void **out, wf_device *device, int64_t bytes) {
    (void)device;
    return wf_system_map(out, bytes);
}

static void release(wf_device *device, void *memory, int64_t bytes) {
    (void)device;
    wf_system_unmap(memory, bytes);
}

static int64_t available_memory(const wf_device *device) {
    (void)device;
    return wf_system_available_memory();
}

enum {
    LEAST_SHARED_COPY = 1 << 20 /* bytes; a smaller one is usually on its way through the cache */
};

typedef struct copy_job {
    char *to;
    const char *from;
} copy_job;

static void copy_range(const wf_isa *isa, const void *job, int64_t first, int64_t count) {
    (void)isa;
    const copy_job *ends = job;
    memcpy(ends->to + first, ends->from + first, (size_t)count);
}

static void copy(wf_device *device, void *to, const void *from, int64_t bytes) {
    if (bytes >= LEAST_SHARED_COPY && device->threads > 1)
        wf_cpu_run_ranges(wf_cpu_of(device), copy_range, &(copy_job){to, from}, bytes, 1);
    else if (bytes > 0)
        memcpy(to, from, (size_t)bytes);
}

/* The CPU's work is done when each call returns, and cannot fail. */
static void nothing_to_wait_for(wf_device *device) {
    (void)device;
}

static int64_t start_download(wf_device *device, void *host, const void *from, int64_t bytes) {
    copy(device, host, from, bytes);
    return 0;
}

static bool has_always_arrived(wf_device *device, int64_t ticket) {
    (void)device;
    (void)ticket;
    return true;
}

static weft_status always_sound(wf_device *device) {
    (void)device;
    return WEFT_OK;
}

static void close_device(wf_device *device) {
    wf_cpu *cpu = (wf_cpu *)device;
    wf_system_unmap(cpu->workers, cpu->mapped_bytes);
    wf_free(cpu);
}

static const wf_device_methods methods = {
    .allocate = allocate,
    .release = release,
    .available_memory = available_memory,
    .place = wf_cpu_place,
    .upload = copy,
    .download = copy,
    .start_download = start_download,
    .has_arrived = has_always_arrived,
    .wait = nothing_to_wait_for,
    .status = always_sound,
    .close = close_device,
};

static const wf_kernels kernels = {
    .gather = wf_cpu_gather,
    .gather_backward = wf_cpu_gather_backward,
    .copy = wf_cpu_copy,
    .rms_norm = wf_cpu_rms_norm,
    .rms_norm_backward = wf_cpu_rms_norm_backward,
    .center = wf_cpu_center,
    .bias = wf_cpu_bias,
    .bias_backward = wf_cpu_bias_backward,
    .matmul = wf_cpu_matmul,
    .gram = wf_cpu_gram,
    .route = wf_cpu_route,
    .route_backward = wf_cpu_route_backward,
    .tally_choices = wf_cpu_tally_choices,
    .router_loss = wf_cpu_router_loss,
    .sort_choices = wf_cpu_sort_choices,
    .dispatch = wf_cpu_dispatch,
    .combine = wf_cpu_combine,
    .regroup = wf_cpu_regroup,
    .grouped_matmul = wf_cpu_grouped_matmul,
    .rotary = wf_cpu_rotary,
    .attention = wf_cpu_attention,
    .attention_backward = wf_cpu_attention_backward,
    .activate = wf_cpu_activate,
    .activate_backward = wf_cpu_activate_backward,
    .scale = wf_cpu_scale,
    .add = wf_cpu_add,
    .mix = wf_cpu_mix,
    .head = wf_cpu_head,
    .log_softmax = wf_cpu_log_softmax,
    .join_scores = wf_cpu_join_scores,
    .join_scores_backward = wf_cpu_join_scores_backward,
    .sample = wf_cpu_sample,
    .sum = wf_cpu_sum,
    .sum_terms = wf_cpu_sum_terms,
    .judge = wf_cpu_judge,
    .adamw = wf_cpu_adamw,
    .adam_direction = wf_cpu_adam_direction,
    .sgd = wf_cpu_sgd,
    .quantize = wf_cpu_quantize,
    .dequantize = wf_cpu_dequantize,
    .sum_squares = wf_cpu_sum_squares,
    .rms_norm_backward_workspace = wf_cpu_rms_norm_backward_workspace,
    .grouped_matmul_workspace = wf_cpu_grouped_matmul_workspace,
    .attention_workspace = wf_cpu_attention_workspace,
    .attention_backward_workspace = wf_cpu_attention_backward_workspace,
    .head_workspace = wf_cpu_head_workspace,
    .sample_workspace = wf_cpu_sample_workspace,
    .kv_page_elements = wf_cpu_kv_page_elements,
};

weft_status wf_cpu_open(wf_device **out, int threads, const char *isa) {
    *out = NULL;
    if (threads < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the CPU needs at least 1 thread, not %d", threads);
    isa_choice choice;
    WF_TRY(choose_isa(&choice, isa));
    wf_cpu *cpu;
    WF_TRY(WF_NEW(cpu, 1));
    cpu->device = (wf_device){.methods = &methods,
                              .kernels = &kernels,
                              .kind = choice.name,
                              .threads = threads,
                              .is_host = true};
    cpu->isa = choice.isa;
    cpu->int8 = choose_int8(choice.isa);
    snprintf(cpu->device.description, sizeof cpu->device.description, "cpu (%s, %d thread%s)",
             choice.name, threads, threads == 1 ? "" : "s");
    weft_status status = create_workers(cpu);
    if (status == WEFT_OK)
        *out = &cpu->device;
    else
        wf_free(cpu);
    return status;
}
