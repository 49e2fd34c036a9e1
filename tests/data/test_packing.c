#include "fixture.h"

#include "base/random.h"
#include "data/best_fit.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const packings[] = {"concat", "best_fit", "none"};

static void documents_of_three_and_two_give_three_targets(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){3, 2}, 2);
    assert_rows("data.path=a.jsonl data.seq_len=6", "1>2 2>3 3 | 4>5 5 _");
    assert_rows("data.path=a.jsonl data.seq_len=4", "1>2 2>3 3 | 4>5 / 5 _ _ _");
    assert_rows("data.path=a.jsonl data.seq_len=4 data.packing=best_fit",
                "1>2 2>3 3 _ / 4>5 5 _ _");
    assert_rows("data.path=a.jsonl data.seq_len=6 data.packing=none",
                "1>2 2>3 3 _ _ _ / 4>5 5 _ _ _ _");
    assert_rows("data.path=a.jsonl data.seq_len=1", "1>2 / 2>3 / 3 / 4>5 / 5");
}

static void best_fit_cuts_long_text_and_shares_its_tail(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){1, 10, 3, 2}, 4);
    assert_rows("data.path=a.jsonl data.seq_len=4 data.packing=best_fit",
                "1 | 12>13 13>14 14 / 2>3 3>4 4>5 5>6 / 6>7 7>8 8>9 9>10 / 10>11 11 | 15>16 16");
}

static void boundaries_come_from_lengths(void **state) {
    (void)state;
    weft_tokenizer *tokenizer = byte_tokenizer();
    test_write("a.jsonl", "{\"text\": \"ab\"}\n{\"input_ids\": [1, 2, 3, 256, 0, 5, 6]}\n");
    epoch rows = read_epoch("data.path=a.jsonl data.seq_len=10",
                            (weft_loader_options){.tokenizer = tokenizer}, 0);
    const int32_t segments[] = {1, 1, 1, 2, 2, 2, 2, 2, 2, 2};
    const int32_t targets[] = {WEFT_NO_TARGET, 2, 3, 256, 0, 5, 6, WEFT_NO_TARGET};
    assert_memory_equal(rows.segment_ids, segments, sizeof segments);
    assert_memory_equal(rows.targets + 2, targets, sizeof targets);
    release_epoch(&rows);
    weft_tokenizer_close(tokenizer);
}

/* Ids count up through the file, so each tells where it belongs. */
static void assert_every_token_once(const epoch *rows, const int *lengths, size_t count) {
    int32_t *expected; /* [id]: its target, or 0 once it has been seen */
    int32_t total = 0;
    assert_ok(WF_NEW(expected, rows->info.tokens + 1));
    for (size_t i = 0; i < count; i++)
        for (int j = 1; j <= lengths[i]; j++, total++)
            expected[total + 1] = j < lengths[i] ? total + 2 : WEFT_NO_TARGET;
    assert_int_equal(rows->info.tokens, total);
    assert_int_equal(rows->info.documents, count);
    for (int64_t i = 0; i < rows->info.rows * rows->info.row_length; i++) {
        if (rows->segment_ids[i] == 0)
            continue;
        int32_t id = rows->input_ids[i];
        assert_int_equal(rows->targets[i], expected[id]);
        expected[id] = 0;
        if (i % rows->info.row_length > 0)
            assert_int_equal(rows->segment_ids[i] == rows->segment_ids[i - 1],
                             rows->targets[i - 1] == id);
    }
    wf_free(expected);
}

static void check_every_packing(const int *lengths, size_t count, int row_length) {
    write_counting("a.jsonl", lengths, count);
    for (size_t i = 0; i < WF_COUNT(packings); i++) {
        char assignments[128];
        snprintf(assignments, sizeof assignments,
                 "data.path=a.jsonl data.seq_len=%d data.packing=%s", row_length, packings[i]);
        epoch rows = read_epoch(assignments, PLAIN, 1);
        assert_every_token_once(&rows, lengths, count);
        if (i == 0)
            assert_int_equal(rows.info.rows, wf_divide_up(rows.info.tokens, row_length));
        release_epoch(&rows);
    }
}

static void every_target_comes_once_an_epoch(void **state) {
    (void)state;
    check_every_packing((int[]){19, 8, 2}, 3, 8);
    static int lengths[3000];
    for (uint64_t seed = 0; seed < 6; seed++) {
        for (size_t i = 0; i < WF_COUNT(lengths); i++)
            lengths[i] = 1 + (int)(wf_random_bits(seed, i) % (i % 97 ? 4 + 10 * seed : 900));
        check_every_packing(lengths, WF_COUNT(lengths), 7 + 13 * (int)seed);
    }
}

static void labels_are_shifted_as_in_transformers(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 3, 4], \"labels\": [9, -100, 0, 7]}\n"
                          "{\"input_ids\": [5, 6], \"labels\": null}\n");
    assert_rows("data.path=a.jsonl data.seq_len=6", "1 2>0 3>7 4 | 5>6 6");
}

static void a_record_with_labels_is_never_split(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 3]}\n"
                          "{\"input_ids\": [4, 5, 6], \"labels\": [-100, -100, 6]}\n"
                          "{\"input_ids\": [7, 8]}\n");
    assert_rows("data.path=a.jsonl data.seq_len=4 data.packing=concat",
                "1>2 2>3 3 _ / 4 5>6 6 | 7>8 / 8 _ _ _");
    assert_rows("data.path=a.jsonl data.seq_len=4", "1>2 2>3 3 _ / 4 5>6 6 _ / 7>8 8 _ _");
}

static void overlong_records_are_counted_aloud(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 3, 4]}\n\n"
                          "{\"input_ids\": [5, 6, 7, 8, 9], \"labels\": [5, 6, 7, 8, 9]}\n");
    test_capture_log();
    assert_rows("data.path=a.jsonl data.seq_len=3", "1>2 2>3 3>4 / 4 _ _ / 5>6 6>7 7");
    assert_true(test_logged("truncated 1 of 2 records"));
    assert_rows("data.path=a.jsonl data.seq_len=3 data.overlong=drop", "1>2 2>3 3>4 / 4 _ _");
    assert_true(test_logged("dropped 1 of 2 records"));
    assert_fails(try_loader("data.path=a.jsonl data.seq_len=3 data.overlong=error", NULL),
                 WEFT_ERROR_FORMAT, "a.jsonl, line 3: the record has labels and 5 tokens");
    assert_ok(try_loader("data.path=a.jsonl data.seq_len=5 data.overlong=error", NULL));
    assert_int_not_equal(info_of("data.path=a.jsonl data.seq_len=3", NULL).fingerprint,
                         info_of("data.path=a.jsonl data.seq_len=5", NULL).fingerprint);
}

static void data_with_no_targets_is_refused(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){1, 1}, 2);
    assert_fails(try_loader("data.path=a.jsonl", NULL), WEFT_ERROR_FORMAT, "at least two tokens");
    test_write("a.jsonl", "{\"input_ids\": [1, 2], \"labels\": [1, -100]}");
    assert_fails(try_loader("data.path=a.jsonl", NULL), WEFT_ERROR_FORMAT, "is -100");
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, 3]}");
    assert_fails(try_loader("data.path=a.jsonl data.seq_len=2", NULL), WEFT_ERROR_FORMAT,
                 "raise data.seq_len");
    assert_fails(try_loader("data.path=a.jsonl data.seq_len=2 data.overlong=drop", NULL),
                 WEFT_ERROR_FORMAT, "no targets");
}

static int compare_falling(const void *a, const void *b) {
    return (int)(*(const int64_t *)b - *(const int64_t *)a);
}

/* The textbook algorithm, which leaves each bin's load in `loads`. It sorts `sizes`. */
static size_t slow_best_fit(int64_t *loads, int64_t *sizes, size_t count, int64_t capacity) {
    size_t bins = 0;
    qsort(sizes, count, sizeof *sizes, compare_falling);
    for (size_t i = 0; i < count; i++) {
        size_t best = bins;
        for (size_t bin = 0; bin < bins; bin++)
            if (loads[bin] + sizes[i] <= capacity && loads[bin] > loads[best])
                best = bin;
        loads[best] += sizes[i];
        bins += best == bins;
    }
    return bins;
}

static void best_fit_matches_the_textbook_algorithm(void **state) {
    (void)state;
    enum {
        COUNT = 400
    };
    for (uint64_t seed = 0; seed < 100; seed++) {
        int64_t capacity = 5 + (int64_t)seed * 3, sizes[COUNT], next[COUNT];
        int64_t loads[COUNT] = {0}, expected[COUNT] = {0};
        for (size_t i = 0; i < COUNT; i++)
            next[i] = sizes[i] =
                1 + (int64_t)(wf_random_bits(seed, i) % ((uint64_t)capacity / (1 + seed % 3)));
        assert_ok(wf_best_fit(next, COUNT, capacity));
        for (int64_t i = 0; i < COUNT; i++) {
            loads[i] += sizes[i];
            if (next[i] >= 0) {
                assert_in_range(next[i], i + 1, COUNT - 1);
                loads[next[i]] += loads[i];
                loads[i] = 0;
            }
        }
        assert_true(slow_best_fit(expected, sizes, COUNT, capacity) > 1);
        qsort(loads, COUNT, sizeof *loads, compare_falling);
        qsort(expected, COUNT, sizeof *expected, compare_falling);
        assert_memory_equal(loads, expected, sizeof loads);
    }
}

static void rows_fill_even_when_no_record_is_short(void **state) {
    (void)state;
    int lengths[900];
    int64_t tokens = 0;
    for (size_t i = 0; i < WF_COUNT(lengths); i++)
        tokens += lengths[i] = 20 + (int)(wf_random_bits(1, i) % 20 + wf_random_bits(2, i) % 30);
    write_counting("a.jsonl", lengths, WF_COUNT(lengths));
    epoch rows = read_epoch("data.path=a.jsonl data.seq_len=160 data.packing=best_fit", PLAIN, 0);
    assert_int_equal(rows.info.tokens, tokens);
    assert_int_equal(rows.info.targets, tokens - 900);
    assert_true(rows.info.fill_rate >= 0.98);
    release_epoch(&rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(documents_of_three_and_two_give_three_targets),
        test_in_scratch(best_fit_cuts_long_text_and_shares_its_tail),
        test_in_scratch(boundaries_come_from_lengths),
        test_in_scratch(every_target_comes_once_an_epoch),
        test_in_scratch(labels_are_shifted_as_in_transformers),
        test_in_scratch(a_record_with_labels_is_never_split),
        test_in_scratch(overlong_records_are_counted_aloud),
        test_in_scratch(data_with_no_targets_is_refused),
        test_in_scratch(rows_fill_even_when_no_record_is_short),
        cmocka_unit_test(best_fit_matches_the_textbook_algorithm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
