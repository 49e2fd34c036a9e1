#include "fixture.h"

#include <stdio.h>
#include <string.h>

#define EVAL ((weft_loader_options){.split = WEFT_SPLIT_EVAL})

static bool same_rows(const char *first, int64_t first_epoch, const char *second,
                      int64_t second_epoch, weft_loader_options options) {
    epoch a = read_epoch(first, options, first_epoch),
          b = read_epoch(second, options, second_epoch);
    bool same = a.info.rows == b.info.rows &&
                memcmp(a.input_ids, b.input_ids,
                       (size_t)(a.info.rows * a.info.row_length) * sizeof(int32_t)) == 0;
    release_epoch(&a);
    release_epoch(&b);
    return same;
}

static void order_depends_on_the_seed_and_the_epoch_alone(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){400}, 1);
#define BASE "data.path=a.jsonl data.seq_len=4 "
    assert_true(same_rows(BASE "train.batch_size=3", 1, BASE "train.batch_size=7", 1, PLAIN));
    assert_false(same_rows(BASE, 0, BASE, 1, PLAIN));
    assert_false(same_rows(BASE "train.seed=1", 0, BASE "train.seed=2", 0, PLAIN));
    assert_false(same_rows(BASE, 0, BASE "data.shuffle=false", 0, PLAIN));
    assert_true(
        same_rows(BASE "data.shuffle=false", 0, BASE "data.shuffle=false train.seed=9", 3, PLAIN));
}

static void any_division_of_a_batch_gives_the_same_rows(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){30, 9, 12}, 3);
    const char *assignments = BASE "train.batch_size=5";
    epoch whole = read_epoch(assignments, PLAIN, 2);
    assert_int_equal(whole.info.rows, 13);
    assert_int_equal(whole.info.steps_per_epoch, 3);
    weft_loader *loader;
    assert_ok(open_loader(&loader, assignments, PLAIN));
    const int32_t *arrays = NULL;
    for (int64_t step = 9; step >= 7; step--) {
        for (int64_t first = 6; first >= 0; first -= 2) {
            weft_batch batch = WEFT_INIT(weft_batch);
            assert_ok(weft_loader_read(&batch, loader, step, first, 2));
            assert_int_equal(batch.rows, wf_max(wf_min((step == 9 ? 3 : 5) - first, 2), 0));
            int64_t at = ((step - 7) * 5 + first) * 4;
            for (int64_t i = 0; i < batch.rows * 4; i++)
                assert_true(batch.input_ids[i] == whole.input_ids[at + i] &&
                            batch.targets[i] == whole.targets[at + i] &&
                            batch.segment_ids[i] == whole.segment_ids[at + i]);
            assert_true(!arrays || arrays == batch.input_ids);
            arrays = batch.input_ids;
        }
    }
    weft_loader_close(loader);
    release_epoch(&whole);
}

static void a_fraction_divides_even_one_document(void **state) {
    (void)state;
    static const struct {
        const char *fraction;
        int length, held_rows;
    } cases[] = {
        {"0.1", 400, 10}, {"0.37", 399, 37}, {"0.001", 400, 1}, {"0.999", 400, 99}, {"0.5", 6, 1}};
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        char assignments[128], seen[401] = {0};
        write_counting("a.jsonl", &cases[i].length, 1);
        snprintf(assignments, sizeof assignments, BASE "eval.fraction=%s", cases[i].fraction);
        epoch splits[] = {read_epoch(assignments, PLAIN, 0), read_epoch(assignments, EVAL, 0)};
        assert_int_equal(splits[1].info.rows, cases[i].held_rows);
        assert_int_equal(splits[0].info.targets + splits[1].info.targets, cases[i].length - 1);
        assert_int_not_equal(splits[0].info.fingerprint, splits[1].info.fingerprint);
        for (int side = 0; side < 2; side++) {
            assert_int_equal(splits[side].info.documents, 1);
            for (int64_t at = 0; at < splits[side].info.rows * 4; at++)
                seen[splits[side].input_ids[at]]++;
            release_epoch(&splits[side]);
        }
        for (int id = 1; id <= cases[i].length; id++)
            assert_int_equal(seen[id], 1);
    }
    write_counting("a.jsonl", (int[]){400}, 1);
    assert_true(same_rows(BASE "eval.fraction=0.2 train.seed=1", 0,
                          BASE "eval.fraction=0.2 train.seed=2", 1, EVAL));
    write_counting("a.jsonl", (int[]){4}, 1);
    assert_fails(try_loader(BASE "eval.fraction=0.5", NULL), WEFT_ERROR_SETTINGS, "only one row");
}

static void eval_path_is_other_data_in_order(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){9}, 1);
    write_counting("b.jsonl", (int[]){80}, 1);
    epoch rows = read_epoch(BASE "eval.path=b.jsonl", EVAL, 1);
    assert_int_equal(rows.info.tokens, 80);
    for (int i = 0; i < 80; i++)
        assert_int_equal(rows.input_ids[i], i + 1);
    release_epoch(&rows);
    assert_int_equal(info_of(BASE "eval.path=b.jsonl", NULL).tokens, 9);
    weft_loader *loader;
    assert_fails(open_loader(&loader, BASE, EVAL), WEFT_ERROR_SETTINGS,
                 "eval.path or eval.fraction");
}

static void read_first_row(int32_t out[8], const char *assignments, weft_split split) {
    weft_loader *loader;
    weft_batch batch = WEFT_INIT(weft_batch);
    assert_ok(open_loader(&loader, assignments,
                          (weft_loader_options){.split = split, .vocab_size = 70001}));
    assert_ok(weft_loader_read(&batch, loader, 1, 0, 1));
    for (int i = 0; i < 8; i++) {
        assert_in_range(batch.input_ids[i], 0, 70000);
        assert_int_equal(batch.targets[i], i < 7 ? batch.input_ids[i + 1] : WEFT_NO_TARGET);
        assert_int_equal(batch.segment_ids[i], 1);
        out[i] = batch.input_ids[i];
    }
    weft_loader_close(loader);
}

static void synthetic_rows_are_seeded_documents(void **state) {
    (void)state;
#define SYNTHETIC "data.path=synthetic data.seq_len=8 data.shuffle=false "
    int32_t first[8], other[8];
    read_first_row(first, SYNTHETIC, WEFT_SPLIT_TRAIN);
    read_first_row(other, SYNTHETIC "eval.fraction=0.01", WEFT_SPLIT_TRAIN);
    assert_memory_equal(first, other, sizeof first);
    read_first_row(other, SYNTHETIC "train.seed=77", WEFT_SPLIT_TRAIN);
    assert_memory_not_equal(first, other, sizeof first);
    read_first_row(other, SYNTHETIC "eval.fraction=0.01", WEFT_SPLIT_EVAL);
    assert_memory_not_equal(first, other, sizeof first);

    epoch held = read_epoch("data.path=synthetic eval.fraction=0.01",
                            (weft_loader_options){.split = WEFT_SPLIT_EVAL, .vocab_size = 5}, 0);
    assert_int_equal(held.info.rows, 10);
    assert_int_equal(held.info.row_length, 256);
    release_epoch(&held);
    assert_fails(try_loader(SYNTHETIC, NULL), WEFT_ERROR_SETTINGS, "vocabulary");
}

static void bad_arguments_leave_the_loader_usable(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){9}, 1);
    weft_loader *loader;
    weft_batch batch = WEFT_INIT(weft_batch), uninitialised = {0};
    assert_fails(weft_loader_open(&loader, NULL, NULL), WEFT_ERROR_ARGUMENT, "settings");
    assert_fails(try_loader("", NULL), WEFT_ERROR_SETTINGS, "data.path");
    assert_fails(open_loader(&loader, BASE, (weft_loader_options){.vocab_size = -1}),
                 WEFT_ERROR_ARGUMENT, "vocabulary");
    assert_ok(open_loader(&loader, BASE, PLAIN));
    assert_fails(weft_loader_read(&batch, NULL, 1, 0, 1), WEFT_ERROR_ARGUMENT, "loader");
    assert_fails(weft_loader_read(&batch, loader, 0, 0, 1), WEFT_ERROR_ARGUMENT, "from 1");
    assert_fails(weft_loader_read(&batch, loader, 1, -1, 1), WEFT_ERROR_ARGUMENT, "row -1");
    assert_fails(weft_loader_read(&uninitialised, loader, 1, 0, 1), WEFT_ERROR_ARGUMENT,
                 "WEFT_INIT");
    assert_ok(weft_loader_read(&batch, loader, INT64_MAX, INT64_MAX, INT64_MAX));
    assert_int_equal(batch.rows, 0);
    assert_ok(weft_loader_read(&batch, loader, 1, 0, 1));
    assert_int_equal(batch.rows, 1);
    weft_loader_close(loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(order_depends_on_the_seed_and_the_epoch_alone),
        test_in_scratch(any_division_of_a_batch_gives_the_same_rows),
        test_in_scratch(a_fraction_divides_even_one_document),
        test_in_scratch(eval_path_is_other_data_in_order),
        test_in_scratch(synthetic_rows_are_seeded_documents),
        test_in_scratch(bad_arguments_leave_the_loader_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
