#include "serve/completion.h"

#include "base/abi.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/loss.h"

#include <inttypes.h>
#include <string.h>

static weft_status check_prompt(const weft_generate_options *options, size_t index,
                                int64_t vocab_size) {
    const int32_t *prompt = options->prompts[index];
    size_t length = options->prompt_lengths[index];
    if (!prompt || length == 0 || length > WF_LONGEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "prompt %zu must have from 1 to %d tokens", index,
                       WF_LONGEST_SEQUENCE);
    for (size_t i = 0; i < length; i++)
        if (prompt[i] < 0 || prompt[i] >= vocab_size)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "prompt %zu has token id %d, outside the model's vocabulary of %" PRId64,
                           index, prompt[i], vocab_size);
    return WEFT_OK;
}

static weft_status check_options(const weft_generate_options *options, int64_t vocab_size) {
    if (options->prompt_count == 0 || !options->prompts || !options->prompt_lengths)
        return wf_fail(WEFT_ERROR_ARGUMENT, "generation needs at least one prompt");
    if (options->n > WF_LONGEST_SEQUENCE / options->prompt_count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "n times the number of prompts must be at most %d",
                       WF_LONGEST_SEQUENCE);
    if (options->max_tokens < 1 || options->max_tokens > WF_LONGEST_SEQUENCE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "max_tokens must be from 1 to %d", WF_LONGEST_SEQUENCE);
    if (options->temperature != 0)
        WF_TRY(wf_check_temperature(options->temperature));
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "top_p must be from 0 to 1");
    if (options->vocab_limit < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "vocab_limit cannot be negative");
    if (!options->stop_ids && options->stop_id_count > 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "stop_ids is NULL, but stop_id_count is not 0");
    for (size_t i = 0; i < options->prompt_count; i++)
        WF_TRY(check_prompt(options, i, vocab_size));
    return WEFT_OK;
}

static weft_generate_options with_defaults(weft_generate_options options, const weft_model *model) {
    int64_t vocab_size = model->config.vocab_size;
    options.n = options.n ? options.n : 1;
    options.top_p = options.top_p == 0 ? 1 : options.top_p;
    if (options.vocab_limit == 0 || options.vocab_limit > vocab_size)
        options.vocab_limit = vocab_size;
    if (!options.stop_ids && options.stop_id_count == 0) {
        options.stop_ids = model->end_ids;
        options.stop_id_count = model->end_id_count;
    }
    return options;
}

static weft_status start_sequences(weft_completion *completion) {
    const weft_generate_options *options = &completion->options;
    size_t n = options->n, count = options->prompt_count * n;
    WF_TRY(WF_NEW(completion->sequences, count));
    completion->count = completion->unfinished = count;
    for (size_t i = 0; i < count; i++) {
        uint64_t seed = options->seeds ? options->seeds[i / n] : options->seed;
        wf_sequence *s = &completion->sequences[i];
        s->completion = completion;
        s->prompt_length = (int64_t)options->prompt_lengths[i / n];
        s->key = wf_random_bits(wf_random_key(seed, "sample"), options->seeds ? i % n : i);
        if (i % n == 0) {
            s->followers = n - 1;
            WF_TRY(wf_sequence_take_prompt(s, options->prompts[i / n]));
        }
    }
    return WEFT_OK;
}

weft_status wf_completion_open(weft_completion **out, const weft_generate_options *options,
                               const weft_model *model) {
    *out = NULL;
    weft_generate_options resolved = with_defaults(*options, model);
    WF_TRY(check_options(&resolved, model->config.vocab_size));
    weft_completion *completion;
    WF_TRY(WF_NEW(completion, 1));
    completion->options = resolved;
    weft_status status = start_sequences(completion);
    if (status == WEFT_OK)
        *out = completion;
    else
        weft_completion_free(completion);
    return status;
}

int64_t wf_sequence_positions(const wf_sequence *sequence) {
    return sequence->prompt_length + sequence->completion->options.max_tokens - 1;
}

weft_status wf_sequence_take_prompt(wf_sequence *sequence, const int32_t *prompt) {
    WF_TRY(WF_RESERVE(sequence->ids, sequence->id_capacity, sequence->prompt_length + 1));
    memcpy(sequence->ids, prompt, (size_t)sequence->prompt_length * sizeof *prompt);
    sequence->length = sequence->prompt_length;
    return WEFT_OK;
}

weft_status wf_sequence_append(wf_sequence *sequence, wf_scored_token token) {
    const weft_generate_options *options = &sequence->completion->options;
    int64_t made = sequence->length - sequence->prompt_length;
    WF_TRY(WF_RESERVE(sequence->ids, sequence->id_capacity, sequence->length + 1));
    WF_TRY(WF_RESERVE(sequence->logprobs, sequence->logprob_capacity, made + 1));
    sequence->ids[sequence->length++] = token.id;
    sequence->logprobs[made] = token.logprob;
    if (made + 1 == options->max_tokens)
        sequence->ending = WF_ENDED_BY_LENGTH;
    for (size_t i = 0; i < options->stop_id_count; i++)
        if (token.id == options->stop_ids[i])
            sequence->ending = WF_ENDED_BY_STOP_ID;
    size_t index = (size_t)(sequence - sequence->completion->sequences);
    if (options->on_token && !options->on_token(index, token.id, options->user) &&
        sequence->ending == WF_GOES_ON)
        sequence->ending = WF_ENDED_BY_CALLER;
    return WEFT_OK;
}

void wf_completion_rank_alternatives(weft_completion *completion, const float *logprobs) {
    wf_scored_token *best = completion->alternatives;
    int count = completion->alternative_count, found = 0;
    for (int32_t id = 0; id < completion->options.vocab_limit; id++) {
        if (found == count && logprobs[id] <= best[count - 1].logprob)
            continue;
        int at = found < count ? found++ : count - 1;
        for (; at > 0 && logprobs[id] > best[at - 1].logprob; at--)
            best[at] = best[at - 1];
        best[at] = (wf_scored_token){id, logprobs[id]};
    }
}

size_t weft_completion_count(const weft_completion *completion) {
    return completion ? completion->count : 0;
}

weft_status weft_completion_at(weft_sample *out, const weft_completion *completion, size_t sample) {
    WF_REQUIRE(completion);
    if (sample >= completion->count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no sample %zu: there were %zu", sample,
                       completion->count);
    const wf_sequence *s = &completion->sequences[sample];
    weft_sample found = {.length = (size_t)(s->length - s->prompt_length),
                         .ids = s->ids + s->prompt_length,
                         .logprobs = s->logprobs,
                         .stopped = s->ending == WF_ENDED_BY_STOP_ID};
    return WF_STRUCT_OUT(out, found);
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
