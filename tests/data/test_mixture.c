/* Lists of sources, with and without weights. */
#include "fixture.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    SOURCES = 3,
    ROWS = 60,
    EPOCHS = 5,
    SOURCE_IDS = 100 /* a row's first id is this times its source, plus its place there */
};

static const int sizes[SOURCES] = {7, 40, 13};
static const double shares[SOURCES] = {0.5, 0.15, 0.35};

#define WEIGHTED                                                                                   \
    "data.path=[{\"path\":\"0.jsonl\",\"weight\":10},{\"path\":\"1.jsonl\",\"weight\":3},"         \
    "{\"path\":\"2.jsonl\",\"weight\":7}] data.seq_len=2 "

static void write_sources(void) {
    for (int source = 0; source < SOURCES; source++) {
        wf_buffer text = {0};
        char name[32];
        for (int i = 0; i < sizes[source]; i++)
            assert_ok(
                wf_buffer_format(&text, "{\"input_ids\": [%d, 1]}\n", source * SOURCE_IDS + i));
        snprintf(name, sizeof name, "%d.jsonl", source);
        test_write(name, text.data);
        wf_buffer_release(&text);
    }
}

/* Each epoch comes from a loader of its own, as after a resume. */
static void read_draws(int out[EPOCHS * ROWS], const char *assignments) {
    for (int64_t number = 0; number < EPOCHS; number++) {
        epoch rows = read_epoch(assignments, PLAIN, number);
        assert_int_equal(rows.info.rows, ROWS);
        for (int64_t i = 0; i < ROWS; i++)
            out[number * ROWS + i] = rows.input_ids[2 * i];
        release_epoch(&rows);
    }
}

static void every_window_follows_the_weights(void **state) {
    (void)state;
    int draws[EPOCHS * ROWS];
    write_sources();
    test_capture_log();
    read_draws(draws, WEIGHTED);
    assert_true(test_logged("50% from 0.jsonl: 4.286 passes an epoch over its 7 rows"));
    for (int start = 0; start < EPOCHS * ROWS; start++) {
        int counts[SOURCES] = {0};
        for (int end = start; end < EPOCHS * ROWS; end++) {
            counts[draws[end] / SOURCE_IDS]++;
            for (int source = 0; source < SOURCES; source++)
                assert_true(fabs(counts[source] - shares[source] * (end + 1 - start)) < 2);
        }
    }
}

static void a_source_finishes_each_pass_before_the_next(void **state) {
    (void)state;
    int draws[EPOCHS * ROWS], uses[SOURCES * SOURCE_IDS] = {0}, counts[SOURCES] = {0};
    write_sources();
    read_draws(draws, WEIGHTED);
    for (int i = 0; i < EPOCHS * ROWS; i++) {
        int source = draws[i] / SOURCE_IDS;
        assert_int_equal(uses[draws[i]]++, counts[source]++ / sizes[source]);
    }
}

static void the_order_depends_on_the_seed_and_not_the_batch(void **state) {
    (void)state;
    int draws[EPOCHS * ROWS], other[EPOCHS * ROWS], counts[SOURCES] = {0};
    write_sources();
    read_draws(draws, WEIGHTED "train.batch_size=7");
    read_draws(other, WEIGHTED "train.batch_size=16");
    assert_memory_equal(draws, other, sizeof draws);
    read_draws(other, WEIGHTED "train.seed=5");
    assert_memory_not_equal(draws, other, sizeof draws);
    read_draws(other, WEIGHTED "data.shuffle=false");
    for (int i = 0; i < EPOCHS * ROWS; i++) {
        int source = other[i] / SOURCE_IDS;
        assert_int_equal(other[i] % SOURCE_IDS, counts[source]++ % sizes[source]);
    }
}

static void validation_takes_its_share_of_each_source_once(void **state) {
    (void)state;
    write_sources();
    const char *assignments = WEIGHTED "eval.fraction=0.25";
    epoch held = read_epoch(assignments, (weft_loader_options){.split = WEFT_SPLIT_EVAL}, 0);
    int is_held[SOURCES * SOURCE_IDS] = {0}, counts[SOURCES] = {0};
    for (int64_t i = 0; i < held.info.rows; i++) {
        assert_int_equal(is_held[held.input_ids[2 * i]]++, 0);
        counts[held.input_ids[2 * i] / SOURCE_IDS]++;
    }
    assert_memory_equal(counts, ((int[]){2, 10, 3}), sizeof counts);
    for (int number = 0; number < EPOCHS; number++) {
        epoch rows = read_epoch(assignments, PLAIN, number);
        for (int64_t i = 0; i < rows.info.rows; i++)
            assert_false(is_held[rows.input_ids[2 * i]]);
        release_epoch(&rows);
    }
    release_epoch(&held);
}

static void a_list_without_weights_is_the_union(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2]}");
    test_write("d/b.csv", "input_ids\n\"[3, 4]\"");
    assert_rows("data.path=[d,a.jsonl] data.seq_len=4", "3>4 4 | 1>2 2");
    test_write("empty.txt", "");
    assert_refused("[a.jsonl,empty.txt]", WEFT_ERROR_FORMAT, "empty.txt is empty");
    assert_refused("[a.jsonl,'*.md']", WEFT_ERROR_NOT_FOUND, "no file matches *.md");
}

static void a_path_with_commas_or_brackets_stays_a_path(void **state) {
    (void)state;
    test_write("a,b.txt", "1");
    test_write("[a,b]", "2");
    test_write("x/1", "3");
    assert_texts("data.path=a,b.txt", "1|");
    assert_texts("data.path=[a,b]", "2|");
    assert_texts("data.path=[xy]/[0-9]", "3|");
    assert_texts("data.path=['[a,b]','a,b.txt']", "2|1|");
}

static void a_malformed_list_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "the list is empty"},
        {"[a, {path: b, weight: 1}]", "a has no weight"},
        {"[{path: a, weight: 0}]", "a weight cannot be \"0\""},
        {"[{path: a, weight: .nan}]", "a weight cannot be"},
        {"[{path: a, wieght: 1}]", "as in [{path: a.jsonl, weight: 3}"},
        {"[{path:a, weight:1}]", "data.path: "},
        {"[{weight: 1}]", "each item"},
        {"[a, [b]]", "each item"},
        {"[a, {path: b]", "not valid YAML"},
        {"[a, synthetic]", "synthetic cannot be part of a list"},
    };
    weft_settings *settings = make_settings("");
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(weft_settings_set(settings, "data.path", cases[i][0]), WEFT_ERROR_SETTINGS,
                     cases[i][1]);
    weft_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(every_window_follows_the_weights),
        test_in_scratch(a_source_finishes_each_pass_before_the_next),
        test_in_scratch(the_order_depends_on_the_seed_and_not_the_batch),
        test_in_scratch(validation_takes_its_share_of_each_source_once),
        test_in_scratch(a_list_without_weights_is_the_union),
        test_in_scratch(a_path_with_commas_or_brackets_stays_a_path),
        test_in_scratch(a_malformed_list_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
