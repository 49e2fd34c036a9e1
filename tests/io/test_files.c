/* Files, paths and publishing. */
#include "support/test.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"
#include "support/faults.h"

#include <string.h>
#include <unistd.h>

static void files_are_read_and_written_at_any_place(void **state) {
    (void)state;
    wf_file file;
    assert_fails(wf_file_open(&file, "absent", WF_FILE_READ), WEFT_ERROR_NOT_FOUND, "absent");
    assert_ok(wf_file_store("f", "abcdef", 6));
    assert_ok(wf_file_open(&file, "f", WF_FILE_UPDATE));
    assert_ok(wf_file_write_at(&file, "XY", 2, 1));
    assert_ok(wf_file_truncate(&file, 5));
    wf_file_close(&file);
    assert_ok(wf_file_open(&file, "f", WF_FILE_APPEND));
    assert_ok(wf_file_write(&file, "!", 1));
    char bytes[8] = {0};
    assert_ok(wf_file_read_at(bytes, 3, &file, 3));
    assert_string_equal(bytes, "de!");
    assert_fails(wf_file_read_at(bytes, 4, &file, 3), WEFT_ERROR_FORMAT, "f is cut short");
    wf_file_close(&file);
    assert_string_equal(test_read("f"), "aXYde!");

    wf_buffer text = {0};
    assert_fails(wf_file_load(&text, "f", 5), WEFT_ERROR_FORMAT, "larger than");
    assert_fails(wf_file_load(&text, ".", 5), WEFT_ERROR_IO, "cannot read .");
    wf_buffer_release(&text);
}

static void offsets_pass_four_gibibytes(void **state) {
    (void)state;
    wf_file file;
    int64_t far = (INT64_C(1) << 32) + 5, size = 0;
    char byte = 0;
    assert_ok(wf_file_open(&file, "sparse", WF_FILE_CREATE));
    assert_ok(wf_file_write_at(&file, "z", 1, far));
    assert_ok(wf_file_size(&size, &file));
    assert_ok(wf_file_read_at(&byte, 1, &file, far));
    wf_file_close(&file);
    assert_int_equal(size, far + 1);
    assert_int_equal(byte, 'z');
}

static void paths_are_joined_and_split(void **state) {
    (void)state;
    static const char *const parents[][2] = {{"a/b", "a"}, {"a//b//", "a"}, {"a", "."},
                                             {"/a", "/"},  {"/", "/"},      {"", "."}};
    char *path;
    for (size_t i = 0; i < WF_COUNT(parents); i++) {
        assert_ok(wf_path_parent(&path, parents[i][0]));
        assert_string_equal(path, parents[i][1]);
        wf_free(path);
    }
    assert_ok(wf_path_join(&path, "a/", "b"));
    assert_string_equal(path, "a/b");
    wf_free(path);

    test_write("here/file", "found");
    assert_ok(wf_path_absolute(&path, "here/file"));
    assert_int_equal(chdir("here"), 0);
    assert_string_equal(test_read(path), "found");
    wf_free(path);

    assert_true(wf_path_is_plain_name("..a"));
    static const char *const leaving[] = {"", ".", "..", "../a", "/a", "a/b"};
    for (size_t i = 0; i < WF_COUNT(leaving); i++)
        assert_false(wf_path_is_plain_name(leaving[i]));
}

static void folders_are_made_listed_and_removed_without_following_links(void **state) {
    (void)state;
    test_write("kept/file", "x");
    test_write("top/b/deep/file", "x");
    test_write("top/a", "x");
    assert_int_equal(symlink("../kept", "top/link"), 0);
    assert_fails(wf_folder_make("top/a"), WEFT_ERROR_IO, "top/a");
    wf_names names;
    assert_ok(wf_folder_list(&names, "top"));
    assert_int_equal(names.count, 3);
    assert_string_equal(names.items[0], "a");
    assert_string_equal(names.items[2], "link");
    wf_names_release(&names);
    assert_ok(wf_path_remove("top"));
    assert_ok(wf_path_remove("top"));
    assert_false(wf_path_exists("top"));
    assert_true(wf_folder_has("kept", "file"));
    assert_fails(wf_folder_list(&names, "top"), WEFT_ERROR_NOT_FOUND, "top");
}

static void a_draft_replaces_a_folder_only_when_published(void **state) {
    (void)state;
    test_write("out/old", "old");
    test_write("out.partial/abandoned", "x");
    wf_draft draft;
    assert_ok(wf_draft_begin(&draft, "out/", true));
    assert_false(wf_folder_has(draft.path, "abandoned"));
    test_write("out.partial/new", "new");
    wf_error_set("the first cause");
    wf_draft_end(&draft);
    assert_string_equal(weft_last_error(), "the first cause");
    assert_true(wf_folder_has("out", "old"));
    assert_false(wf_path_exists("out.partial"));

    assert_ok(wf_draft_begin(&draft, "out", true));
    test_write("out.partial/new", "new");
    assert_ok(wf_draft_publish(&draft));
    wf_draft_end(&draft);
    assert_true(wf_folder_has("out", "new"));
    assert_false(wf_folder_has("out", "old"));
    assert_false(wf_path_exists("out.partial"));
    assert_ok(wf_unpublish("out"));
    assert_false(wf_path_exists("out") || wf_path_exists("out.partial"));
}

static void a_full_disk_leaves_the_published_file(void **state) {
    (void)state;
    test_write("file", "old");
    test_fill_disk(4);
    weft_status status = wf_publish_file("file", "longer text", 11);
    test_free_disk();
    assert_fails(status, WEFT_ERROR_IO, "make room");
    assert_string_equal(test_read("file"), "old");
    assert_false(wf_path_exists("file.partial"));
}

static void a_folder_has_one_holder(void **state) {
    (void)state;
    wf_file first, second;
    assert_ok(wf_folder_lock(&first, "run", false));
    assert_fails(wf_folder_lock(&second, "run", false), WEFT_ERROR_BUSY, "run is in use");
    wf_file_close(&first);
    assert_ok(wf_folder_lock(&second, "run", false));
    wf_file_close(&second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(files_are_read_and_written_at_any_place),
        test_in_scratch(offsets_pass_four_gibibytes),
        test_in_scratch(paths_are_joined_and_split),
        test_in_scratch(folders_are_made_listed_and_removed_without_following_links),
        test_in_scratch(a_draft_replaces_a_folder_only_when_published),
        test_in_scratch(a_full_disk_leaves_the_published_file),
        test_in_scratch(a_folder_has_one_holder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
