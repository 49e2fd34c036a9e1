#include "serve/scheduler.h"

#include "base/memory.h"
#include "base/random.h"

struct wf_scheduler {
    wf_executor *executor;
    wf_scheduler_limits limits;
    wf_program *program;
    wf_kv_cache cache;
    wf_device_buffer distributions, workspace;
    float *host_distribution; /* [vocabulary] */
    int64_t computed_tokens, sampled_tokens;

    /* The unfinished sequences, earliest first. Those that have pages come before those that could
     * not get any, so the first can always take all that it needs. */
    wf_sequence **line;
    size_t count, capacity;

    /* One pass. Each of its outputs is drawn from once, or for a prompt once for each sample. */
    wf_token_list list;
    float *temperatures; /* [limits.sequences] */
    wf_draw *draws;
    wf_sequence **drawers;
    double *endings;
    size_t draw_count, draw_capacity, drawer_capacity, ending_capacity;
};

static int64_t vocab_size(const wf_scheduler *scheduler) {
    return scheduler->executor->model->config.vocab_size;
}

static weft_status prepare(wf_scheduler *scheduler) {
    wf_executor *executor = scheduler->executor;
    wf_device *device = executor->device;
    wf_scheduler_limits limits = scheduler->limits;
    wf_capacity capacity = {.tokens = limits.tokens,
                            .outputs = limits.sequences,
                            .positions = limits.positions,
                            .sequence_tokens = limits.tokens};
    int64_t width = vocab_size(scheduler);
    WF_TRY(wf_config_check_positions(&executor->model->config, limits.positions));
    WF_TRY(wf_kv_cache_open(&scheduler->cache, executor, limits.pages, limits.sequences,
                            limits.positions));
    WF_TRY(wf_executor_compile(&scheduler->program, executor, WF_PURPOSE_GENERATE, capacity));
    WF_TRY(wf_device_buffer_reserve(&scheduler->distributions, device,
                                    limits.sequences * width * (int64_t)sizeof(float)));
    WF_TRY(wf_device_buffer_reserve(
        &scheduler->workspace, device,
        device->kernels->sample_workspace(device, &(wf_sample_args){.width = width})));
    WF_TRY(WF_NEW(scheduler->host_distribution, width));
    return WF_NEW(scheduler->temperatures, limits.sequences);
}

weft_status wf_scheduler_open(wf_scheduler **out, wf_executor *executor,
                              wf_scheduler_limits limits) {
    *out = NULL;
    wf_scheduler *scheduler;
    WF_TRY(WF_NEW(scheduler, 1));
    scheduler->executor = executor;
    scheduler->limits = limits;
    weft_status status = prepare(scheduler);
    if (status == WEFT_OK)
        *out = scheduler;
    else
        wf_scheduler_close(scheduler);
    return status;
}

void wf_scheduler_close(wf_scheduler *scheduler) {
    if (!scheduler)
        return;
    for (size_t i = 0; i < scheduler->count; i++)
        wf_kv_cache_give_back(&scheduler->cache, &scheduler->line[i]->pages);
    wf_program_free(scheduler->program);
    wf_kv_cache_close(&scheduler->cache);
    wf_device_buffer_release(&scheduler->distributions, scheduler->executor->device);
    wf_device_buffer_release(&scheduler->workspace, scheduler->executor->device);
    wf_free(scheduler->host_distribution);
    wf_free(scheduler->line);
    wf_free(scheduler->list.block);
    wf_free(scheduler->temperatures);
    wf_free(scheduler->draws);
    wf_free(scheduler->drawers);
    wf_free(scheduler->endings);
    wf_free(scheduler);
}

weft_status wf_scheduler_add(wf_scheduler *scheduler, weft_completion *completion) {
    WF_TRY(WF_RESERVE(scheduler->line, scheduler->capacity, scheduler->count + completion->count));
    for (size_t i = 0; i < completion->count; i++)
        scheduler->line[scheduler->count++] = &completion->sequences[i];
    return WEFT_OK;
}

static void remove_ended(wf_scheduler *scheduler) {
    size_t kept = 0;
    for (size_t i = 0; i < scheduler->count; i++) {
        wf_sequence *s = scheduler->line[i];
        if (s->ending == WF_GOES_ON && s->completion->failure.status == WEFT_OK) {
            scheduler->line[kept++] = s;
        } else {
            wf_kv_cache_give_back(&scheduler->cache, &s->pages);
            s->completion->unfinished--;
        }
    }
    scheduler->count = kept;
}

void wf_scheduler_cancel(wf_scheduler *scheduler, weft_completion *completion) {
    for (size_t i = 0; i < completion->count; i++)
        if (completion->sequences[i].ending == WF_GOES_ON)
            completion->sequences[i].ending = WF_ENDED_BY_CALLER;
    remove_ended(scheduler);
}

/* Whether the sequence at `place` can have the pages for all its tokens. One that is under way
 * takes them from later ones. One that starts must leave a page for each that is running, or it
 * would soon have to give its own back. */
static bool find_room(wf_scheduler *scheduler, size_t place) {
    wf_kv_cache *cache = &scheduler->cache;
    const wf_sequence *s = scheduler->line[place];
    if (s->cached == 0)
        return wf_kv_cache_cost(cache, &s->pages, 0, s->length) + scheduler->list.documents <=
               cache->free_count;
    for (size_t last = scheduler->count - 1;
         wf_kv_cache_cost(cache, &s->pages, s->cached, s->length) > cache->free_count; last--) {
        if (last == place)
            return false;
        wf_kv_cache_give_back(cache, &scheduler->line[last]->pages);
        scheduler->line[last]->cached = 0;
    }
    return true;
}

static weft_status plan_draw(wf_scheduler *scheduler, wf_sequence *s, int64_t row) {
    const weft_generate_options *options = &s->completion->options;
    size_t index = scheduler->draw_count;
    WF_TRY(WF_RESERVE(scheduler->draws, scheduler->draw_capacity, index + 1));
    WF_TRY(WF_RESERVE(scheduler->drawers, scheduler->drawer_capacity, index + 1));
    WF_TRY(WF_RESERVE(scheduler->endings, scheduler->ending_capacity, index + 1));
    scheduler->draws[index] =
        (wf_draw){.row = row,
                  .limit = options->vocab_limit,
                  .top_p = options->temperature == 0 ? 0 : options->top_p,
                  .uniform = wf_random_uniform(s->key, (uint64_t)(s->length - s->prompt_length))};
    scheduler->drawers[scheduler->draw_count++] = s;
    return WEFT_OK;
}

/* The pass brings `s` up to date, so it is sampled, as are any that have waited for its prompt. */
static weft_status plan_output(wf_scheduler *scheduler, wf_sequence *s) {
    wf_token_list *list = &scheduler->list;
    double temperature = s->completion->options.temperature;
    int64_t row = list->outputs++;
    list->output_rows[row] = (int32_t)(list->tokens - 1);
    scheduler->temperatures[row] = temperature == 0 ? 1 : (float)temperature;
    WF_TRY(plan_draw(scheduler, s, row));
    for (size_t i = 1; i <= s->followers; i++) {
        WF_TRY(wf_sequence_take_prompt(&s[i], s->ids));
        WF_TRY(wf_kv_cache_share(&scheduler->cache, &s[i].pages, &s->pages));
        s[i].cached = s->cached;
        WF_TRY(plan_draw(scheduler, &s[i], row));
    }
    s->followers = 0;
    return WEFT_OK;
}

static weft_status plan_pass(wf_scheduler *scheduler) {
    wf_token_list *list = &scheduler->list;
    const wf_scheduler_limits *limits = &scheduler->limits;
    WF_TRY(wf_token_list_reset(list, limits->tokens));
    scheduler->draw_count = 0;
    size_t end = (size_t)wf_min((int64_t)scheduler->count, limits->sequences);
    for (size_t place = 0;
         place < end && list->tokens < limits->tokens && find_room(scheduler, place);) {
        wf_sequence *s = scheduler->line[place];
        int64_t count = wf_min(s->length - s->cached, limits->tokens - list->tokens);
        place += 1 + s->followers;
        WF_TRY(wf_kv_cache_extend(&scheduler->cache, &s->pages, s->cached, s->length));
        wf_kv_cache_assign(&scheduler->cache, list->documents, s->cached, &s->pages);
        wf_token_list_add_document(list, s->ids + s->cached, count, s->cached);
        s->cached += count;
        if (s->cached == s->length)
            WF_TRY(plan_output(scheduler, s));
    }
    return WEFT_OK;
}

static weft_status run_pass(wf_scheduler *scheduler) {
    wf_executor *executor = scheduler->executor;
    wf_kv_cache_upload(&scheduler->cache, scheduler->list.documents);
    wf_pass pass = wf_executor_begin_pass(executor, &scheduler->list, 1);
    pass.caches = scheduler->cache.layers;
    pass.distributions = scheduler->distributions.data;
    pass.temperatures = scheduler->temperatures;
    WF_TRY(wf_program_run(scheduler->program, WF_STAGE_TRUNK | WF_STAGE_SCORE, &pass,
                          executor->arena.data));
    executor->device->kernels->sample(executor->device,
                                      &(wf_sample_args){.draws = scheduler->draws,
                                                        .count = (int64_t)scheduler->draw_count,
                                                        .logprobs = pass.distributions,
                                                        .width = vocab_size(scheduler),
                                                        .workspace = scheduler->workspace.data});
    scheduler->computed_tokens += scheduler->list.tokens;
    scheduler->sampled_tokens += (int64_t)scheduler->draw_count;
    return WEFT_OK;
}

static weft_status deliver(wf_scheduler *scheduler, wf_sequence *s, const wf_draw *draw) {
    weft_completion *completion = s->completion;
    if (draw->id < 0) {
        wf_failure_keep(&completion->failure,
                        wf_fail(WEFT_ERROR_DIVERGED,
                                "the model's logits are not finite: its weights have diverged"));
        return WEFT_OK;
    }
    wf_device *device = scheduler->executor->device;
    const float *rows = scheduler->distributions.data;
    if (completion->alternative_count > 0)
        device->methods->download(device, scheduler->host_distribution,
                                  rows + draw->row * vocab_size(scheduler),
                                  draw->limit * (int64_t)sizeof(float));
    /* A failed device draws zeros, which nobody may see. share_endings tells every rank. */
    if (device->methods->status(device) != WEFT_OK)
        return WEFT_OK;
    if (completion->alternative_count > 0)
        wf_completion_rank_alternatives(completion, scheduler->host_distribution);
    return wf_sequence_append(s, (wf_scored_token){draw->id, draw->logprob});
}

/* A callback may end a sequence on one rank alone. */
static weft_status share_endings(wf_scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->draw_count; i++)
        scheduler->endings[i] = scheduler->drawers[i]->ending;
    WF_TRY(wf_executor_agree(scheduler->executor, WEFT_OK));
    WF_TRY(wf_group_max(scheduler->executor->all_ranks, scheduler->endings,
                        (int)scheduler->draw_count));
    for (size_t i = 0; i < scheduler->draw_count; i++)
        scheduler->drawers[i]->ending = (wf_ending)scheduler->endings[i];
    return WEFT_OK;
}

weft_status wf_scheduler_step(wf_scheduler *scheduler) {
    WF_TRY(plan_pass(scheduler));
    WF_TRY(wf_executor_agree(scheduler->executor, WEFT_OK));
    WF_TRY(run_pass(scheduler));
    for (size_t i = 0; i < scheduler->draw_count; i++)
        WF_TRY(deliver(scheduler, scheduler->drawers[i], &scheduler->draws[i]));
    if (scheduler->draw_count > 0)
        WF_TRY(share_endings(scheduler));
    remove_ended(scheduler);
    return WEFT_OK;
}

wf_scheduler_load wf_scheduler_inspect(const wf_scheduler *scheduler) {
    return (wf_scheduler_load){.sequences = (int64_t)scheduler->count,
                               .pages = scheduler->cache.page_count - scheduler->cache.free_count,
                               .computed_tokens = scheduler->computed_tokens,
                               .sampled_tokens = scheduler->sampled_tokens};
}
