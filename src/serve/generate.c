/* weft_engine_generate: a scheduler that is sized for one completion, and runs until that is done.
 * Every rank of a mesh makes the same samples. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "serve/scheduler.h"

#include <inttypes.h>
#include <xxhash.h>

typedef struct generation {
    wf_executor *executor;
    weft_completion *completion;
    wf_scheduler *scheduler;
} generation;

static weft_status check_same_request(const generation *g) {
    const weft_generate_options *o = &g->completion->options;
    double numbers[] = {(double)o->max_tokens, o->temperature, o->top_p, (double)o->vocab_limit};
    uint64_t hash = XXH3_64bits(numbers, sizeof numbers);
    for (size_t i = 0; i < g->completion->count; i++) {
        const wf_sequence *s = &g->completion->sequences[i];
        hash = XXH3_64bits_withSeed(s->ids, (size_t)s->length * sizeof *s->ids, hash + s->key);
    }
    return wf_executor_check_same(g->executor, &hash, sizeof hash, "prompts or sampling options");
}

/* The cache has what the whole completion could use, unless that is over half of the memory. */
static weft_status choose_limits(wf_scheduler_limits *out, const generation *g) {
    *out = (wf_scheduler_limits){
        .sequences = wf_min((int64_t)g->completion->count, WF_MOST_SEQUENCES_PER_PASS)};
    for (size_t i = 0; i < g->completion->count; i++) {
        const wf_sequence *s = &g->completion->sequences[i];
        out->tokens = wf_min(out->tokens + wf_max(s->length, 1), WF_MOST_TOKENS_PER_PASS);
        out->positions = wf_max(out->positions, wf_sequence_positions(s));
        out->pages += wf_divide_up(wf_sequence_positions(s), WF_KV_PAGE_TOKENS) + 1;
    }
    const wf_device *device = g->executor->device;
    int64_t affordable =
        device->methods->available_memory(device) / 2 / wf_kv_page_bytes(g->executor);
    double fewest = -(double)wf_min(out->pages, affordable);
    WF_TRY(wf_group_max(g->executor->all_ranks, &fewest, 1));
    out->pages = wf_max((int64_t)-fewest, wf_divide_up(out->positions, WF_KV_PAGE_TOKENS));
    return WEFT_OK;
}

static void warn_of_options(const generation *g, int64_t positions) {
    const weft_generate_options *options = &g->completion->options;
    const wf_model_config *config = &g->executor->model->config;
    for (size_t i = 0;
         options->stop_ids != g->executor->model->end_ids && i < options->stop_id_count; i++)
        if (options->stop_ids[i] < 0 || options->stop_ids[i] >= config->vocab_size)
            wf_log_warning("stop id %d is outside the model's vocabulary of %" PRId64
                           ", so it can never come",
                           options->stop_ids[i], config->vocab_size);
    if (positions > config->max_positions)
        wf_log_warning("the text may run past the model's %" PRId64
                       " positions, and will be worse from there on",
                       config->max_positions);
}

static weft_status generate(void *context) {
    wf_profile_name_job("generate");
    generation *g = context;
    wf_scheduler_limits limits;
    WF_TRY(check_same_request(g));
    WF_TRY(choose_limits(&limits, g));
    WF_TRY(wf_scheduler_open(&g->scheduler, g->executor, limits));
    warn_of_options(g, limits.positions);
    WF_TRY(wf_scheduler_add(g->scheduler, g->completion));
    while (g->completion->unfinished > 0)
        WF_TRY(wf_scheduler_step(g->scheduler));
    return wf_failure_take(&g->completion->failure);
}

weft_status weft_engine_generate(weft_completion **out, weft_engine *engine,
                                 const weft_generate_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_TRY(wf_engine_enter(engine));
    WF_REQUIRE(options);
    WF_TRY(wf_engine_check_whole(engine));
    weft_generate_options own;
    WF_TRY(WF_STRUCT_IN(own, options));
    generation g = {.executor = &engine->executor};
    WF_TRY(wf_engine_share_refusal(engine, wf_completion_open(&g.completion, &own, engine->model)));
    weft_status status = wf_engine_call_merged(engine, generate, &g);
    wf_scheduler_close(g.scheduler);
    if (status == WEFT_OK)
        *out = g.completion;
    else
        weft_completion_free(g.completion);
    return status;
}
