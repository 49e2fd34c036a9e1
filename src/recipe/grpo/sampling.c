#include "recipe/grpo/sampling.h"

#include "base/memory.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <string.h>

enum {
    /* Positions that one call may cache, unless one group needs more. */
    MOST_CACHED = 1 << 16
};

static const double POLL_SECONDS = 0.1;

static void add_stop_id(wf_sampling *out, int32_t id) {
    for (size_t i = 0; i < out->stop_id_count; i++)
        if (out->stop_ids[i] == id)
            return;
    if (id >= 0 && id < out->vocab_limit)
        out->stop_ids[out->stop_id_count++] = id;
}

weft_status wf_sampling_choose(wf_sampling *out, const weft_settings *settings,
                               const weft_engine *engine, const weft_tokenizer *tokenizer) {
    weft_model_info model = WEFT_INIT(weft_model_info);
    WF_TRY(weft_model_get_info(&model, weft_engine_model(engine)));
    weft_tokenizer_info tokens = {sizeof tokens, .vocab_size = model.vocab_size, .end_id = -1};
    if (tokenizer)
        WF_TRY(weft_tokenizer_get_info(&tokens, tokenizer));
    *out = (wf_sampling){.max_tokens = wf_grpo_max_tokens(settings, settings->data.seq_len),
                         .temperature = settings->grpo.temperature,
                         .top_p = settings->grpo.top_p,
                         .vocab_limit = wf_min(tokens.vocab_size, model.vocab_size)};
    WF_TRY(WF_NEW(out->stop_ids, model.end_id_count + 1));
    add_stop_id(out, tokens.end_id);
    for (size_t i = 0; i < model.end_id_count; i++)
        add_stop_id(out, model.end_ids[i]);
    return WEFT_OK;
}

/* One call of weft_engine_generate. It blocks, so it runs on a thread of its own while the run's
 * thread listens for a stop. */
typedef struct generation {
    weft_engine *engine;
    weft_generate_options options;
    weft_completion *completion;
    wf_failure failure;
    atomic_bool is_cancelled;
    pthread_mutex_t lock;
    pthread_cond_t ends;
    bool has_ended;
} generation;

static bool goes_on(size_t sample, int32_t id, void *user) {
    (void)sample, (void)id;
    return !atomic_load(&((generation *)user)->is_cancelled);
}

static void *generate(void *user) {
    generation *job = user;
    wf_failure_keep(&job->failure,
                    weft_engine_generate(&job->completion, job->engine, &job->options));
    pthread_mutex_lock(&job->lock);
    job->has_ended = true;
    pthread_cond_signal(&job->ends);
    pthread_mutex_unlock(&job->lock);
    return NULL;
}

static bool has_ended(generation *job) {
    pthread_mutex_lock(&job->lock);
    if (!job->has_ended)
        wf_condition_wait(&job->ends, &job->lock, POLL_SECONDS);
    bool ended = job->has_ended;
    pthread_mutex_unlock(&job->lock);
    return ended;
}

static weft_status generate_or_stop(generation *job, wf_feed *feed) {
    job->options.on_token = goes_on;
    job->options.user = job;
    pthread_mutex_init(&job->lock, NULL);
    wf_condition_init(&job->ends);
    pthread_t thread;
    weft_status status = wf_thread_start(&thread, generate, job);
    if (status == WEFT_OK) {
        while (!has_ended(job))
            atomic_store(&job->is_cancelled, wf_feed_wants_stop(feed));
        pthread_join(thread, NULL);
        status = wf_failure_take(&job->failure);
    }
    pthread_cond_destroy(&job->ends);
    pthread_mutex_destroy(&job->lock);
    return status;
}

static weft_status keep_samples(wf_rollouts *r, int64_t first, int64_t end,
                                const weft_completion *completion) {
    for (int64_t i = first; i < end; i++) {
        weft_sample sample = WEFT_INIT(weft_sample);
        WF_TRY(weft_completion_at(&sample, completion, (size_t)(i - first)));
        r->items[i] = (wf_rollout){.length = (int64_t)sample.length, .stopped = sample.stopped};
        memcpy(r->ids + i * r->max_tokens, sample.ids, sample.length * sizeof *r->ids);
        memcpy(r->logprobs + i * r->max_tokens, sample.logprobs, sample.length * sizeof(float));
    }
    return WEFT_OK;
}

static weft_status sample_groups(wf_rollouts *r, int64_t first, int64_t end, wf_feed *feed,
                                 const wf_sampling *sampling) {
    const int32_t **prompts = NULL;
    size_t *lengths = NULL;
    uint64_t *seeds = NULL;
    generation job = {.engine = feed->team->engine};
    weft_status status;
    WF_CHECK(WF_NEW(prompts, end - first));
    WF_CHECK(WF_NEW(lengths, end - first));
    WF_CHECK(WF_NEW(seeds, end - first));
    for (int64_t g = first; g < end; g++) {
        prompts[g - first] = r->prompt_ids + r->groups[g].first_id;
        lengths[g - first] = (size_t)r->groups[g].prompt_length;
        seeds[g - first] = r->groups[g].seed;
    }
    job.options = (weft_generate_options){.struct_size = sizeof job.options,
                                          .prompt_count = (size_t)(end - first),
                                          .prompts = prompts,
                                          .prompt_lengths = lengths,
                                          .max_tokens = sampling->max_tokens,
                                          .temperature = sampling->temperature,
                                          .top_p = sampling->top_p,
                                          .stop_id_count = sampling->stop_id_count,
                                          .stop_ids = sampling->stop_ids,
                                          .vocab_limit = sampling->vocab_limit,
                                          .n = (size_t)r->group_size,
                                          .seeds = seeds};
    WF_CHECK(wf_feed_await(feed, 0));
    if (feed->stopped)
        goto done;
    WF_CHECK(generate_or_stop(&job, feed));
    WF_CHECK(keep_samples(r, first * r->group_size, end * r->group_size, job.completion));
    status = wf_feed_await(feed, 0); /* one rank's stop has cut every rank's samples short */
done:
    weft_completion_free(job.completion);
    wf_free((void *)prompts);
    wf_free(lengths);
    wf_free(seeds);
    return status;
}

weft_status wf_sample_here(wf_rollouts *r, wf_feed *feed, const wf_sampling *sampling,
                           int64_t weight_step) {
    for (int64_t first = 0, end = 0; first < r->group_count && !feed->stopped; first = end) {
        for (int64_t cached = 0; end < r->group_count; end++) {
            cached += r->groups[end].prompt_length + r->group_size * r->max_tokens;
            if (end > first && cached > MOST_CACHED)
                break;
            r->groups[end].weight_step = weight_step;
        }
        WF_TRY(sample_groups(r, first, end, feed, sampling));
    }
    return WEFT_OK;
}
