/* Saving, choosing the newest, damage and pruning. */
#include "support/test.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"
#include "saved_model.h"
#include "support/faults.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEP(n) SAVED_FOLDER "/step-0000000" #n
#define WEIGHTS "/model.safetensors"
#define MANIFEST "/manifest.json"

static saved_model model;
static wf_checkpoint_writer *writer;

/* As a new process would. */
static void restart(int64_t keep) {
    wf_checkpoint_writer_close(writer);
    assert_ok(wf_checkpoint_writer_open(&writer, keep));
}

static int enter(void **state) {
    saved_model_open(&model, 2);
    restart(0);
    test_capture_log();
    return test_enter(state);
}

static int leave(void **state) {
    wf_checkpoint_writer_close(writer);
    writer = NULL;
    saved_model_close(&model);
    return test_leave(state);
}

static void save(int64_t step) {
    assert_ok(saved_model_save(&model, writer, step, false));
    assert_ok(wf_checkpoint_wait(writer));
}

static void damage(const char *path) {
    test_flip_bits(path, test_file_size(path) - 2, 1);
}

static void everything_comes_back_though_the_caller_moved_on(void **state) {
    (void)state;
    assert_ok(wf_folder_make("elsewhere"));
    for (int direct = 0; direct <= 1; direct++) {
        char metadata[] = "caf\xc3\xa9\n\"x\"", name[] = "bias";
        json_t *saved = json_pack("{s:f, s:I}", "rate", 0.1, "count", (json_int_t)INT64_MAX);
        json_t *expected = json_deep_copy(saved);
        wf_checkpoint_tensor named[] = {
            model.named[0], model.named[2], {"model", name, &model.tensors[1]}};
        wf_checkpoint_contents contents = {12, 3, saved, metadata, named, SAVED_TENSORS};
        saved_model_fill(&model, 12);
        assert_ok(wf_checkpoint_save(writer, SAVED_FOLDER, &contents, direct));
        saved_model_fill(&model, 0);
        metadata[0] = name[0] = '?';
        json_object_clear(saved);
        json_decref(saved);
        assert_int_equal(chdir("elsewhere"), 0);
        assert_ok(wf_checkpoint_wait(writer));
        assert_int_equal(chdir(".."), 0);

        assert_saved("12-micro-0003");
        wf_checkpoint *checkpoint;
        assert_ok(wf_checkpoint_open(&checkpoint, SAVED_FOLDER "/step-00000012-micro-0003", NULL));
        const wf_checkpoint_contents *found = wf_checkpoint_describe(checkpoint);
        assert_int_equal(found->micro_step, 3);
        assert_int_equal(found->tensor_count, SAVED_TENSORS);
        assert_string_equal(found->metadata, "caf\xc3\xa9\n\"x\"");
        assert_true(json_equal(found->state, expected));
        json_decref(expected);
        assert_int_equal(saved_model_resume(&model), 12);

        /* An open checkpoint outlives its files. */
        assert_ok(wf_path_remove(SAVED_FOLDER));
        saved_model_fill(&model, 0);
        assert_ok(wf_checkpoint_read(checkpoint, model.named, SAVED_TENSORS));
        assert_true(saved_model_holds(&model, 12));
        wf_checkpoint_close(checkpoint);
    }
}

static void bad_contents_and_absent_checkpoints_are_refused(void **state) {
    (void)state;
    wf_checkpoint *checkpoint;
    assert_fails(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL), WEFT_ERROR_NOT_FOUND,
                 "no checkpoint");
    test_write(STEP(1) ".partial" MANIFEST, "{");
    assert_fails(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL), WEFT_ERROR_NOT_FOUND,
                 "no checkpoint");
    assert_null(checkpoint);
    wf_checkpoint_tensor named[] = {model.named[0], model.named[0]};
    wf_checkpoint_contents contents = {.metadata = "\xff", .tensors = named, .tensor_count = 2};
    assert_fails(wf_checkpoint_save(writer, SAVED_FOLDER, &contents, false), WEFT_ERROR_ARGUMENT,
                 "UTF-8");
    contents.metadata = NULL;
    assert_fails(wf_checkpoint_save(writer, SAVED_FOLDER, &contents, true), WEFT_ERROR_ARGUMENT,
                 "name of its own");
    named[1].group = "../up";
    assert_fails(wf_checkpoint_save(writer, SAVED_FOLDER, &contents, false), WEFT_ERROR_ARGUMENT,
                 "cannot name a file");
    assert_saved("");
}

static void another_model_is_refused_untouched(void **state) {
    (void)state;
    save(1);
    saved_model_fill(&model, 5);
    wf_checkpoint *checkpoint;
    assert_ok(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL));
    wf_checkpoint_tensor named[] = {model.named[0], {"variance", "weight", &model.tensors[2]}};
    assert_fails(wf_checkpoint_read(checkpoint, named, 2), WEFT_ERROR_FORMAT,
                 "no tensor weight in group variance");
    named[1] = (wf_checkpoint_tensor){"model", "bias", &model.tensors[2]};
    assert_fails(wf_checkpoint_read(checkpoint, named, 2), WEFT_ERROR_FORMAT, "[3], not [2, 3]");
    assert_true(saved_model_holds(&model, 5));
    assert_int_equal(truncate(STEP(1) WEIGHTS, 8), 0);
    assert_fails(wf_checkpoint_read(checkpoint, named, 1), WEFT_ERROR_IO, "cut short");
    wf_checkpoint_close(checkpoint);
}

static void assert_damaged(const char *path) {
    wf_checkpoint *checkpoint;
    assert_fails(wf_checkpoint_open(&checkpoint, path, NULL), WEFT_ERROR_FORMAT, "is damaged");
}

static void every_flipped_byte_and_every_cut_is_found(void **state) {
    (void)state;
    save(1);
    static const char *const paths[] = {STEP(1) MANIFEST, STEP(1) WEIGHTS,
                                        STEP(1) "/momentum.safetensors"};
    for (size_t i = 0; i < WF_COUNT(paths); i++) {
        wf_buffer original = {0};
        assert_ok(wf_file_load(&original, paths[i], SIZE_MAX));
        int64_t size = (int64_t)original.length;
        for (int64_t offset = 0; offset < size; offset++) {
            /* The second turns a space into a newline, which JSON does not mind, and 1 into 3. */
            const unsigned masks[] = {1U << offset % 8,
                                      original.data[offset] == ' ' ? ' ' ^ '\n' : 2};
            for (size_t m = 0; m < WF_COUNT(masks); m++) {
                test_flip_bits(paths[i], offset, masks[m]);
                assert_damaged(STEP(1));
                test_flip_bits(paths[i], offset, masks[m]);
            }
        }
        for (int64_t cut = size + 1; cut >= 0; cut -= cut == size + 1 ? 2 : 1) {
            assert_int_equal(truncate(paths[i], cut), 0);
            assert_damaged(STEP(1));
        }
        assert_ok(wf_path_remove(paths[i]));
        assert_damaged(STEP(1));
        assert_ok(wf_file_store(paths[i], original.data, original.length));
        wf_buffer_release(&original);
        assert_int_equal(saved_model_resume(&model), 1);
    }
}

static void damaged_ones_are_reported_and_passed_over(void **state) {
    (void)state;
    for (int64_t step = 1; step <= 3; step++)
        save(step);
    damage(STEP(3) WEIGHTS);
    damage(STEP(2) MANIFEST);
    assert_int_equal(saved_model_resume(&model), 1);
    assert_true(test_logged(STEP(3) " is damaged: bias in model.safetensors"));
    assert_true(test_logged(STEP(2) " is damaged"));
    damage(STEP(1) WEIGHTS);
    wf_checkpoint *checkpoint;
    assert_fails(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL), WEFT_ERROR_FORMAT,
                 "no checkpoint in saves is whole");
    assert_saved("1 2 3");
}

static void a_failure_to_read_is_not_damage(void **state) {
    (void)state;
    save(1);
    save(2);
    assert_ok(wf_path_remove(STEP(2) WEIGHTS));
    assert_int_equal(symlink("model.safetensors", STEP(2) WEIGHTS), 0); /* a loop */
    wf_checkpoint *checkpoint;
    assert_fails(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL), WEFT_ERROR_IO, "cannot read");
    restart(1);
    assert_fails(saved_model_save(&model, writer, 3, true), WEFT_ERROR_IO, "could not be pruned");
    assert_saved("1 2 3");
    assert_false(test_logged("damaged"));
}

static int64_t allocations_left;

static void *allocate_until_exhausted(size_t size) {
    if (allocations_left-- > 0)
        return malloc(size);
    errno = ENOMEM;
    return NULL;
}

static void a_lack_of_memory_is_not_damage(void **state) {
    (void)state;
    save(1);
    for (int64_t allowed = 0;; allowed++) {
        wf_checkpoint *checkpoint;
        allocations_left = allowed;
        json_set_alloc_funcs(allocate_until_exhausted, free);
        weft_status status = wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL);
        json_set_alloc_funcs(malloc, free);
        wf_checkpoint_close(checkpoint);
        if (status == WEFT_OK && allowed > 0)
            break;
        assert_fails(status, WEFT_ERROR_MEMORY, "");
    }
    assert_false(test_logged("damaged"));
}

static void a_later_format_is_refused_and_kept(void **state) {
    (void)state;
    restart(1);
    save(1);
    test_write(STEP(2) MANIFEST, "{\"version\": 2, \"sequence\": 2}");
    wf_checkpoint *checkpoint;
    assert_fails(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL), WEFT_ERROR_UNSUPPORTED,
                 "format version 2");
    assert_fails(saved_model_save(&model, writer, 2, true), WEFT_ERROR_UNSUPPORTED, "upgrade");
    save(3);
    assert_saved("2 3");
    assert_int_equal(saved_model_resume(&model), 3);
}

static void pruning_keeps_the_newest_and_what_is_not_its_own(void **state) {
    (void)state;
    test_write(STEP(1) "-best/file", "x");
    test_write(SAVED_FOLDER "/notes.partial", "x");
    test_write(STEP(9) ".partial/file", "x");
    restart(2);
    for (int64_t step = 1; step <= 4; step++)
        assert_ok(saved_model_save(&model, writer, step, false));
    restart(3);
    assert_saved("notes.partial 1-best 3 4");
    save(5);
    save(6);
    assert_saved("notes.partial 1-best 4 5 6");
}

static void the_newest_is_the_last_saved_whatever_its_step(void **state) {
    (void)state;
    save(8);
    save(9);
    restart(2);
    save(3);
    assert_saved("3 9");
    assert_int_equal(saved_model_resume(&model), 3);
    save(4);
    assert_saved("3 4");
}

static void saving_a_step_again_replaces_it(void **state) {
    (void)state;
    restart(2);
    save(1);
    save(2);
    wf_checkpoint_contents contents = {.step = 1, .metadata = "again"};
    assert_ok(wf_checkpoint_save(writer, SAVED_FOLDER, &contents, true));
    assert_saved("1 2");
    wf_checkpoint *checkpoint;
    assert_ok(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL));
    assert_string_equal(wf_checkpoint_path(checkpoint), STEP(1));
    assert_string_equal(wf_checkpoint_describe(checkpoint)->metadata, "again");
    wf_checkpoint_close(checkpoint);

    /* What a kill between the two renames leaves. */
    save(3);
    assert_ok(wf_path_move(STEP(3), STEP(3) ".replaced"));
    assert_int_equal(saved_model_resume(&model), 3);
    save(4);
    save(5);
    assert_saved("4 5");
}

static void a_damaged_one_is_never_deleted_counted_or_overwritten(void **state) {
    (void)state;
    for (int64_t step = 1; step <= 3; step++)
        save(step);
    damage(STEP(3) WEIGHTS);
    damage(STEP(1) MANIFEST);
    restart(2);
    save(4);
    assert_saved("1 2 3 4");
    assert_true(test_logged("step-00000003 is damaged"));
    save(5);
    assert_saved("1 3 4 5");
    save(3);
    damage(STEP(3) WEIGHTS);
    save(3);
    assert_saved("1 3 3.damaged 3.damaged-2 5");
    damage(STEP(3) ".damaged" WEIGHTS);
    wf_checkpoint *repaired;
    assert_ok(wf_checkpoint_open(&repaired, STEP(3) ".damaged", NULL));
    wf_checkpoint_close(repaired);
}

static void damage_that_a_reader_finds_reaches_the_writer(void **state) {
    (void)state;
    restart(2);
    save(1);
    save(2);
    damage(STEP(2) WEIGHTS);
    assert_int_equal(saved_model_resume(&model), 1);
    save(3);
    assert_saved("1 2 3");
    save(4);
    assert_saved("2 3 4");
}

#define test_with_writer(test) cmocka_unit_test_setup_teardown(test, enter, leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        test_with_writer(everything_comes_back_though_the_caller_moved_on),
        test_with_writer(bad_contents_and_absent_checkpoints_are_refused),
        test_with_writer(another_model_is_refused_untouched),
        test_with_writer(every_flipped_byte_and_every_cut_is_found),
        test_with_writer(damaged_ones_are_reported_and_passed_over),
        test_with_writer(a_failure_to_read_is_not_damage),
        test_with_writer(a_lack_of_memory_is_not_damage),
        test_with_writer(a_later_format_is_refused_and_kept),
        test_with_writer(pruning_keeps_the_newest_and_what_is_not_its_own),
        test_with_writer(the_newest_is_the_last_saved_whatever_its_step),
        test_with_writer(saving_a_step_again_replaces_it),
        test_with_writer(a_damaged_one_is_never_deleted_counted_or_overwritten),
        test_with_writer(damage_that_a_reader_finds_reaches_the_writer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
