#include "text/learner.h"

#include "base/log.h"
#include "io/json.h"
#include "text/pair_counts.h"
#include "text/parts.h"
#include "text/unicode.h"

#include <string.h>

#define END_TOKEN "<|endoftext|>"

enum {
    END_ID = 256, /* after the bytes, each of which is its own id */
    /* Longer words are counted in parts, which bounds a token's length and a merge's cost. */
    LONGEST_WORD = 128,
    MERGES_PER_REPORT = 1024
};

/* The tokens so far, spelled in the byte-level alphabet and numbered by id, and their merges. */
typedef struct vocabulary {
    wf_strings tokens;
    json_t *merges;
    wf_buffer scratch;
} vocabulary;

struct wf_learner {
    weft_tokenizer *blank; /* has no merges, but finds the same words as the result will */
    wf_run run;
    wf_strings words;
    int64_t *frequencies; /* [words.count] */
    size_t frequency_capacity;
};

#define out_of_memory() wf_fail(WEFT_ERROR_MEMORY, "out of memory while learning a tokenizer")

static weft_status add_scratch_token(int32_t *id, vocabulary *v) {
    WF_TRY(wf_strings_add(id, &v->tokens, (wf_bytes){v->scratch.data, v->scratch.length}));
    v->scratch.length = 0;
    return WEFT_OK;
}

static weft_status add_base_tokens(vocabulary *v) {
    v->merges = json_array();
    if (!v->merges)
        return out_of_memory();
    int32_t id;
    for (int byte = 0; byte < 256; byte++) {
        WF_TRY(wf_alphabet_spell(&v->scratch, (wf_bytes){&(char){(char)byte}, 1}));
        WF_TRY(add_scratch_token(&id, v));
    }
    return wf_strings_add(&id, &v->tokens, (wf_bytes){END_TOKEN, strlen(END_TOKEN)});
}

static weft_status add_merge(int32_t *id, vocabulary *v, wf_counted_pair pair) {
    wf_bytes left = wf_strings_get(&v->tokens, pair.left);
    wf_bytes right = wf_strings_get(&v->tokens, pair.right);
    /* As one string, which every version of `tokenizers` reads. */
    WF_TRY(wf_json_append(
        v->merges, json_pack("s%++%", left.data, left.length, " ", right.data, right.length)));
    WF_TRY(wf_buffer_append(&v->scratch, left.data, left.length));
    WF_TRY(wf_buffer_append(&v->scratch, right.data, right.length));
    return add_scratch_token(id, v);
}

static weft_status learn_merges(vocabulary *v, const wf_learner *learner, size_t size) {
    wf_pair_counts *counts;
    WF_TRY(wf_pair_counts_open(&counts, &learner->words, learner->frequencies));
    weft_status status = WEFT_OK;
    while (v->tokens.count < size) {
        wf_counted_pair best;
        int32_t id;
        WF_CHECK(wf_pair_counts_best(&best, counts));
        if (best.count < 2)
            break;
        WF_CHECK(add_merge(&id, v, best));
        WF_CHECK(wf_pair_counts_merge(counts, best, id));
        if (v->tokens.count % MERGES_PER_REPORT == 0)
            wf_log_progress("learning a tokenizer: %s of %s tokens",
                            wf_label_count((int64_t)v->tokens.count).text,
                            wf_label_count((int64_t)size).text);
    }
done:
    wf_pair_counts_close(counts);
    return status;
}

static weft_status list_ids(json_t *ids, vocabulary *v) {
    for (int32_t id = 0; (size_t)id < v->tokens.count; id++) {
        wf_bytes token = wf_strings_get(&v->tokens, id);
        v->scratch.length = 0;
        WF_TRY(wf_buffer_append(&v->scratch, token.data, token.length));
        WF_TRY(wf_json_set(ids, v->scratch.data, json_integer(id)));
    }
    return WEFT_OK;
}

/* These give NULL when memory runs out, which json_pack passes on. */
static json_t *describe_byte_level(void) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", false);
}

static json_t *describe_tokenizer(json_t *ids, json_t *merges) {
    json_t *end = json_pack("{s:i, s:s, s:b, s:b, s:b, s:b, s:b}", "id", END_ID, "content",
                            END_TOKEN, "single_word", false, "lstrip", false, "rstrip", false,
                            "normalized", false, "special", true);
    json_t *split = json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern", "Regex",
                              wf_learned_pattern, "behavior", "Isolated", "invert", false);
    json_t *pre_tokenizer = json_pack("{s:s, s:[o, o]}", "type", "Sequence", "pretokenizers", split,
                                      describe_byte_level());
    json_t *model = json_pack("{s:s, s:O, s:O}", "type", "BPE", "vocab", ids, "merges", merges);
    return json_pack("{s:s, s:[o], s:n, s:o, s:o, s:o, s:o}", "version", "1.0", "added_tokens", end,
                     "normalizer", "pre_tokenizer", pre_tokenizer, "post_processor",
                     describe_byte_level(), "decoder", describe_byte_level(), "model", model);
}

static json_t *describe_config(void) {
    return json_pack("{s:s, s:s, s:b, s:[s, s]}", "tokenizer_class", "PreTrainedTokenizerFast",
                     "eos_token", END_TOKEN, "clean_up_tokenization_spaces", false,
                     "model_input_names", "input_ids", "attention_mask");
}

/* Takes `json`. */
static weft_status add_file(wf_tokenizer_files *files, const char *name, json_t *json) {
    wf_buffer *contents;
    weft_status status;
    WF_CHECK(wf_tokenizer_files_add(&contents, files, name));
    if (!json)
        WF_CHECK(out_of_memory());
    WF_CHECK(wf_json_format(contents, json, JSON_INDENT(2)));
    status = wf_buffer_append(contents, "\n", 1);
done:
    json_decref(json);
    return status;
}

/* By way of its files, so that the tokenizer is the very one that they will later give. */
static weft_status make_tokenizer(weft_tokenizer **out, const wf_learner *learner, size_t size) {
    vocabulary v = {0};
    wf_tokenizer_files files = {0};
    json_t *ids = json_object();
    weft_status status;
    WF_CHECK(add_base_tokens(&v));
    WF_CHECK(learn_merges(&v, learner, size));
    WF_CHECK(list_ids(ids, &v));
    WF_CHECK(add_file(&files, "tokenizer.json", describe_tokenizer(ids, v.merges)));
    WF_CHECK(add_file(&files, "tokenizer_config.json", describe_config()));
    status = wf_tokenizer_from_files(out, &files, "the learned tokenizer");
done:
    json_decref(ids);
    wf_tokenizer_files_release(&files);
    wf_strings_release(&v.tokens);
    json_decref(v.merges);
    wf_buffer_release(&v.scratch);
    return status;
}

static weft_status count_word(void *user, const wf_piece *word) {
    wf_learner *learner = user;
    for (size_t at = 0; at < word->text.length; at += LONGEST_WORD) {
        size_t length = (size_t)wf_min(LONGEST_WORD, (int64_t)(word->text.length - at));
        size_t known = learner->words.count;
        int32_t index;
        WF_TRY(WF_RESERVE(learner->frequencies, learner->frequency_capacity, known + 1));
        learner->frequencies[known] = 0;
        WF_TRY(wf_strings_add(&index, &learner->words, (wf_bytes){word->text.data + at, length}));
        learner->frequencies[index]++;
    }
    return WEFT_OK;
}

weft_status wf_learner_open(wf_learner **out) {
    *out = NULL;
    wf_learner *learner;
    WF_TRY(WF_NEW(learner, 1));
    weft_status status = make_tokenizer(&learner->blank, learner, 0);
    if (status != WEFT_OK) {
        wf_learner_close(learner);
        return status;
    }
    const wf_pipeline *pipeline = &learner->blank->pipeline;
    learner->run = (wf_run){pipeline->steps, pipeline->steps + pipeline->step_count, count_word,
                            .user = learner};
    *out = learner;
    return WEFT_OK;
}

void wf_learner_close(wf_learner *learner) {
    if (!learner)
        return;
    wf_run_release(&learner->run);
    weft_tokenizer_close(learner->blank);
    wf_strings_release(&learner->words);
    wf_free(learner->frequencies);
    wf_free(learner);
}

weft_status wf_learner_feed(wf_learner *learner, const char *text, size_t length) {
    return wf_run_text(&learner->run, (wf_bytes){text, length}, true, false);
}

weft_status wf_learner_finish(weft_tokenizer **out, wf_learner *learner, int64_t vocab_size) {
    *out = NULL;
    if (vocab_size <= END_ID || vocab_size > WF_MOST_TOKENS)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a learned vocabulary needs a size from %d (the bytes and an end token) to "
                       "%s, not %s",
                       END_ID + 1, wf_label_count(WF_MOST_TOKENS).text,
                       wf_label_count(vocab_size).text);
    return make_tokenizer(out, learner, (size_t)vocab_size);
}
