/* Completing prompts: each pass takes the tokens that are not cached yet from as many sequences as
 * fit, and samples for those that have caught up. Every rank of a mesh makes the same samples. */
#include "base/abi.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/engine.h"
#include "serve/kv_cache.h"
#include "serve/sampler.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum {
    MOST_TOKENS_PER_PASS = 1024,
    MOST_SEQUENCES_PER_PASS = 128,
    LONGEST_SEQUENCE = 1 << 24
};

typedef struct sequence {
    int32_t *ids;    /* the prompt, then the new tokens */
    float *logprobs; /* of the new tokens */
    int64_t prompt_length, length, cached;
    int64_t first_page;
    bool is_finished, stopped;
} sequence;

struct weft_completion {
    sequence *sequences;
    size_t count;
};

typedef struct generator {
    wf_executor *executor;
    weft_generate_options options;
    weft_completion *completion;
    wf_capacity capacity;
    wf_program *program;
    wf_kv_cache cache;
    wf_token_list list;
    wf_device_buffer distributions;
    float *logprobs; /* [vocabulary], on the host */
    wf_sampler sampler;
} generator;

static weft_status check_options(weft_generate_options *options, const weft_model *model) {
    if (options->prompt_count == 0 || !options->prompts || !options->prompt_lengths)
        return wf_fail(WEFT_ERROR_ARGUMENT, "generation needs at least one prompt");
    options->n = options->n ? options->n : 1;
    if (options->n > LONGEST_SEQUENCE || options->prompt_count > LONGEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "n and prompt_count must be at most %d",
                       LONGEST_SEQUENCE);
    if (options->max_tokens < 1 || options->max_tokens > LONGEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "max_tokens must be from 1 to %d", LONGEST_SEQUENCE);
    if (options->temperature != 0)
        WF_TRY(wf_check_temperature(options->temperature));
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "top_p must be from 0 to 1");
    if (options->vocab_limit < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "vocab_limit cannot be negative");
    if (!options->stop_ids && options->stop_id_count > 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "stop_ids is NULL, but stop_id_count is not 0");
    for (size_t i = 0; i < options->stop_id_count; i++)
        if (options->stop_ids[i] < 0 || options->stop_ids[i] >= model->config.vocab_size)
            wf_log_warning("stop id %d is outside the model's vocabulary of %" PRId64
                           ", so it can never come",
                           options->stop_ids[i], model->config.vocab_size);
    if (!options->stop_ids) {
        options->stop_ids = model->end_ids;
        options->stop_id_count = model->end_id_count;
    }
    return WEFT_OK;
}

static weft_status start_sequence(sequence *out, const generator *g, size_t index) {
    const int32_t *prompt = g->options.prompts[index];
    size_t length = g->options.prompt_lengths[index];
    int64_t vocab_size = g->executor->model->config.vocab_size;
    if (!prompt || length == 0 || length > LONGEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "prompt %zu must have from 1 to %d tokens", index,
                       LONGEST_SEQUENCE);
    for (size_t i = 0; i < length; i++)
        if (prompt[i] < 0 || prompt[i] >= vocab_size)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "prompt %zu has token id %d, outside the model's vocabulary of %" PRId64,
                           index, prompt[i], vocab_size);
    out->prompt_length = out->length = (int64_t)length;
    WF_TRY(WF_NEW(out->ids, out->length + g->options.max_tokens));
    memcpy(out->ids, prompt, length * sizeof *prompt);
    return WF_NEW(out->logprobs, g->options.max_tokens);
}

/* Gives each sequence the pages for its longest, and sizes a pass. */
static weft_status start_sequences(int64_t *pages, generator *g) {
    WF_TRY(WF_NEW(g->completion, 1));
    WF_TRY(WF_NEW(g->completion->sequences, g->options.prompt_count * g->options.n));
    g->completion->count = g->options.prompt_count * g->options.n;
    wf_capacity *capacity = &g->capacity;
    for (size_t i = 0; i < g->completion->count; i++) {
        sequence *s = &g->completion->sequences[i];
        WF_TRY(start_sequence(s, g, i / g->options.n));
        int64_t longest = s->length + g->options.max_tokens - 1; /* the last is never read */
        s->first_page = *pages;
        *pages += wf_divide_up(longest, WF_KV_PAGE_TOKENS);
        capacity->tokens = wf_min(capacity->tokens + s->length, MOST_TOKENS_PER_PASS);
        capacity->outputs = wf_min(capacity->outputs + 1, MOST_SEQUENCES_PER_PASS);
        capacity->positions = wf_max(capacity->positions, longest);
    }
    capacity->sequence_tokens = capacity->tokens;
    return WEFT_OK;
}

static weft_status check_same_request(generator *g) {
    const weft_generate_options *o = &g->options;
    double numbers[] = {(double)o->max_tokens, o->temperature, o->top_p, (double)o->vocab_limit};
    uint64_t hash = XXH3_64bits_withSeed(numbers, sizeof numbers, o->seed);
    for (size_t i = 0; i < o->prompt_count; i++)
        hash = XXH3_64bits_withSeed(o->prompts[i], o->prompt_lengths[i] * sizeof(int32_t), hash);
    return wf_executor_check_same(g->executor, &hash, sizeof hash, "prompts or sampling options");
}

static weft_status prepare(generator *g) {
    const weft_generate_options *options = &g->options;
    const wf_model_config *config = &g->executor->model->config;
    int64_t pages = 0, limit = options->vocab_limit;
    WF_TRY(start_sequences(&pages, g));
    WF_TRY(check_same_request(g));
    WF_TRY(wf_config_check_positions(config, g->capacity.positions));
    if (g->capacity.positions > config->max_positions)
        wf_log_warning("the text may run past the model's %" PRId64
                       " positions, and will be worse from there on",
                       config->max_positions);
    WF_TRY(wf_kv_cache_open(&g->cache, g->executor, pages, g->capacity.outputs,
                            g->capacity.positions));
    WF_TRY(wf_executor_compile(&g->program, g->executor, WF_PURPOSE_GENERATE, g->capacity));
    WF_TRY(wf_device_buffer_reserve(&g->distributions, g->executor->device,
                                    g->capacity.outputs * config->vocab_size *
                                        (int64_t)sizeof(float)));
    WF_TRY(WF_NEW(g->logprobs, config->vocab_size));
    g->sampler =
        (wf_sampler){.vocab_size = limit ? wf_min(limit, config->vocab_size) : config->vocab_size,
                     .is_greedy = options->temperature == 0,
                     .top_p = options->top_p == 0 ? 1 : options->top_p};
    return WF_NEW(g->sampler.candidates, config->vocab_size);
}

/* Fills the token list, and `sampled` with the sequence behind each of its outputs. */
static weft_status gather_pass(size_t *sampled, generator *g) {
    wf_token_list *list = &g->list;
    WF_TRY(wf_token_list_reset(list, g->capacity.tokens));
    for (size_t i = 0; i < g->completion->count && list->documents < g->capacity.outputs; i++) {
        sequence *s = &g->completion->sequences[i];
        int64_t count = wf_min(s->length - s->cached, g->capacity.tokens - list->tokens);
        if (s->is_finished || count == 0)
            continue;
        wf_kv_cache_assign(&g->cache, list->documents, s->cached, s->first_page);
        wf_token_list_add_document(list, s->ids + s->cached, count, s->cached);
        s->cached += count;
        if (s->cached == s->length) {
            list->output_rows[list->outputs] = (int32_t)(list->tokens - 1);
            sampled[list->outputs++] = i;
        }
    }
    return WEFT_OK;
}

static weft_status extend(generator *g, size_t index, const float *distribution) {
    const weft_generate_options *options = &g->options;
    wf_device *device = g->executor->device;
    sequence *s = &g->completion->sequences[index];
    int64_t made = s->length - s->prompt_length;
    device->methods->download(device, g->logprobs, distribution,
                              g->sampler.vocab_size * (int64_t)sizeof(float));
    uint64_t key = wf_random_bits(wf_random_key(options->seed, "sample"), index);
    if (options->seeds)
        key = wf_random_bits(wf_random_key(options->seeds[index / options->n], "sample"),
                             index % options->n);
    int32_t id;
    WF_TRY(wf_sample(&id, &g->sampler, g->logprobs, wf_random_uniform(key, (uint64_t)made)));
    s->ids[s->length++] = id;
    s->logprobs[made] = g->logprobs[id];
    for (size_t i = 0; i < options->stop_id_count; i++)
        s->stopped = s->stopped || id == options->stop_ids[i];
    bool goes_on = !options->on_token || options->on_token(index, id, options->user);
    s->is_finished = s->stopped || !goes_on || made + 1 == options->max_tokens;
    return WEFT_OK;
}

/* A callback may end a sequence on one rank alone. */
static weft_status share_endings(generator *g, const size_t *sampled) {
    double finished[MOST_SEQUENCES_PER_PASS];
    for (int64_t row = 0; row < g->list.outputs; row++)
        finished[row] = g->completion->sequences[sampled[row]].is_finished;
    WF_TRY(wf_executor_agree(g->executor, WEFT_OK));
    WF_TRY(wf_group_max(g->executor->all_ranks, finished, (int)g->list.outputs));
    for (int64_t row = 0; row < g->list.outputs; row++)
        g->completion->sequences[sampled[row]].is_finished = finished[row] > 0;
    return WEFT_OK;
}

static weft_status generate(void *context) {
    generator *g = context;
    WF_TRY(prepare(g));
    float temperature = g->sampler.is_greedy ? 1 : (float)g->options.temperature;
    for (;;) {
        size_t sampled[MOST_SEQUENCES_PER_PASS] = {0};
        WF_TRY(gather_pass(sampled, g));
        if (g->list.tokens == 0)
            return WEFT_OK;
        WF_TRY(wf_executor_agree(g->executor, WEFT_OK));
        wf_kv_cache_upload(&g->cache);
        wf_pass pass = wf_executor_begin_pass(g->executor, &g->list, temperature);
        pass.caches = g->cache.layers;
        pass.distributions = g->distributions.data;
        WF_TRY(wf_program_run(g->program, WF_STAGE_TRUNK | WF_STAGE_SCORE, &pass,
                              g->executor->arena.data));
        for (int64_t row = 0; row < pass.outputs; row++)
            WF_TRY(extend(g, sampled[row],
                          pass.distributions + row * g->executor->model->config.vocab_size));
        WF_TRY(share_endings(g, sampled));
    }
}

weft_status weft_engine_generate(weft_completion **out, weft_engine *engine,
                                 const weft_generate_options *options) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_TRY(wf_engine_enter(engine));
    WF_REQUIRE(options);
    WF_TRY(wf_engine_check_whole(engine));
    generator g = {.executor = &engine->executor};
    WF_TRY(WF_STRUCT_IN(g.options, options));
    WF_TRY(wf_engine_share_refusal(engine, check_options(&g.options, engine->model)));
    weft_status status = wf_engine_call(engine, generate, &g);
    wf_program_free(g.program);
    wf_kv_cache_close(&g.cache);
    wf_device_buffer_release(&g.distributions, g.executor->device);
    wf_free(g.list.block);
    wf_free(g.logprobs);
    wf_free(g.sampler.candidates);
    if (status == WEFT_OK)
        *out = g.completion;
    else
        weft_completion_free(g.completion);
    return status;
}

weft_status weft_completion_get(weft_sample *out, const weft_completion *completion,
                                size_t prompt) {
    WF_REQUIRE(completion);
    if (prompt >= completion->count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no prompt %zu: there were %zu", prompt,
                       completion->count);
    const sequence *s = &completion->sequences[prompt];
    weft_sample sample = {.length = (size_t)(s->length - s->prompt_length),
                          .ids = s->ids + s->prompt_length,
                          .logprobs = s->logprobs,
                          .stopped = s->stopped};
    return WF_STRUCT_OUT(out, sample);
}

void weft_completion_free(weft_completion *completion) {
    if (!completion)
        return;
    for (size_t i = 0; i < completion->count; i++) {
        wf_free(completion->sequences[i].ids);
        wf_free(completion->sequences[i].logprobs);
    }
    wf_free(completion->sequences);
    wf_free(completion);
}
