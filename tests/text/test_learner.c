#include "small.h"

#include "base/memory.h"
#include "base/random.h"
#include "text/learner.h"
#include "text/pair_counts.h"

#include <string.h>

static weft_tokenizer *learn(const char *text, int64_t size, int64_t expected_size) {
    wf_learner *learner;
    weft_tokenizer *tokenizer;
    assert_ok(wf_learner_open(&learner));
    assert_ok(wf_learner_feed(learner, text, strlen(text)));
    assert_ok(wf_learner_finish(&tokenizer, learner, size));
    wf_learner_close(learner);
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    assert_ok(weft_tokenizer_get_info(&info, tokenizer));
    assert_true(info.vocab_size == expected_size && info.start_id == -1 && info.end_id == 256);
    return tokenizer;
}

static void the_most_frequent_pairs_merge_first(void **state) {
    (void)state;
    const char *text = "hug\nhug\npug\nbun\n11\n11\n<|endoftext|><|endoftext|>";
    weft_tokenizer *tokenizer = learn(text, 258, 258);
    assert_ids(tokenizer, "hug<|endoftext|>é", "104 257 256 195 169");
    weft_tokenizer_close(tokenizer);
    tokenizer = learn(text, 1000, 259); /* no third pair occurs twice in words */
    assert_ids(tokenizer, "hug pug11", "258 32 112 257 49 49");
    weft_tokenizer_close(tokenizer);
    weft_tokenizer_close(learn("", 1000, 257));
}

static void count_progress(weft_log_level level, const char *message, void *count) {
    *(int *)count += level == WEFT_LOG_PROGRESS && strstr(message, "1,024 of 2,048 tokens");
}

static void the_same_text_gives_the_same_files(void **state) {
    (void)state;
    wf_buffer text = {0};
    for (uint64_t i = 0; i < 200000; i++)
        assert_ok(wf_buffer_append(&text, &"abcdefgh \n"[wf_random_bits(1, i) % 10], 1));
    int reports = 0;
    weft_log_set(count_progress, &reports);
    weft_tokenizer *first = learn(text.data, 2048, 2048), *second = learn(text.data, 2048, 2048);
    weft_tokenizer *saved;
    weft_log_set(NULL, NULL);
    assert_int_equal(reports, 2);
    assert_ok(weft_tokenizer_save(first, "saved"));
    assert_ok(weft_tokenizer_open(&saved, "saved"));
    assert_true(wf_tokenizer_fingerprint(saved) == wf_tokenizer_fingerprint(second));
    weft_tokenizer_close(first);
    weft_tokenizer_close(second);
    weft_tokenizer_close(saved);
    wf_buffer_release(&text);
}

static void a_long_run_gives_tokens_of_bounded_length(void **state) {
    (void)state;
    static char text[128 * 2000 + 1];
    memset(text, 'a', sizeof text - 1);
    weft_tokenizer_close(learn(text, 1000, 257 + 7));
}

static void bad_input_is_refused(void **state) {
    (void)state;
    wf_learner *learner;
    weft_tokenizer *tokenizer;
    assert_ok(wf_learner_open(&learner));
    assert_fails(wf_learner_feed(learner, "\xff", 1), WEFT_ERROR_FORMAT, "not valid UTF-8");
    assert_fails(wf_learner_finish(&tokenizer, learner, 256), WEFT_ERROR_SETTINGS, "from 257");
    wf_learner_close(learner);
}

enum {
    WORDS = 200,
    LENGTH = 12,
    SYMBOLS = 128
};

/* The plain way: words that end at -1, counted from scratch. */
typedef struct plain_words {
    int32_t symbols[WORDS][LENGTH + 1];
    int64_t frequencies[WORDS];
} plain_words;

static void assert_is_best(const plain_words *words, wf_counted_pair best) {
    static int64_t counts[SYMBOLS][SYMBOLS];
    int64_t most = 0;
    memset(counts, 0, sizeof counts);
    for (size_t i = 0; i < WORDS; i++)
        for (const int32_t *at = words->symbols[i]; at[1] >= 0; at++)
            most = wf_max(most, counts[at[0]][at[1]] += words->frequencies[i]);
    assert_true(best.count == most && counts[best.left][best.right] == most);
}

static void merge_plainly(plain_words *words, wf_counted_pair pair, int32_t merged) {
    for (size_t i = 0; i < WORDS; i++) {
        int32_t *to = words->symbols[i];
        for (const int32_t *at = to; *at >= 0; at++) {
            bool is_pair = at[0] == pair.left && at[1] == pair.right;
            *to++ = is_pair ? merged : *at;
            at += is_pair;
        }
        *to = -1;
    }
}

static void kept_counts_equal_fresh_ones(void **state) {
    (void)state;
    static plain_words plain;
    wf_strings words = {0};
    for (uint64_t draw = 0; words.count < WORDS;) {
        char word[LENGTH];
        int32_t index;
        for (size_t i = 0; i < LENGTH; i++)
            word[i] = (char)(wf_random_bits(2, draw++) % 3);
        assert_ok(wf_strings_add(&index, &words, (wf_bytes){word, LENGTH}));
        for (size_t i = 0; i <= LENGTH; i++)
            plain.symbols[index][i] = i < LENGTH ? word[i] : -1;
        plain.frequencies[index] = 1 + index % 7;
    }
    wf_pair_counts *counts;
    assert_ok(wf_pair_counts_open(&counts, &words, plain.frequencies));
    for (int32_t merged = 3; merged < SYMBOLS; merged++) {
        wf_counted_pair best;
        assert_ok(wf_pair_counts_best(&best, counts));
        assert_is_best(&plain, best);
        assert_ok(wf_pair_counts_merge(counts, best, merged));
        merge_plainly(&plain, best, merged);
    }
    wf_pair_counts_close(counts);
    wf_strings_release(&words);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_most_frequent_pairs_merge_first),
        test_in_scratch(the_same_text_gives_the_same_files),
        cmocka_unit_test(a_long_run_gives_tokens_of_bounded_length),
        cmocka_unit_test(bad_input_is_refused),
        cmocka_unit_test(kept_counts_equal_fresh_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
