/* This program forks, which OpenMP's threads do not survive, so it builds on one thread. */
#include "fixture.h"

#include "data/cache.h"
#include "data/reader.h"
#include "io/path.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DATA "run.threads=1 data.path=a.jsonl data.seq_len=4"

/* The one path that matches, to wf_free. */
static char *only_match(const char *pattern) {
    glob_t matches;
    char *path;
    assert_int_equal(glob(pattern, 0, NULL, &matches), 0);
    assert_int_equal(matches.gl_pathc, 1);
    assert_ok(wf_text_copy(&path, matches.gl_pathv[0]));
    globfree(&matches);
    return path;
}

static bool is_built(const char *assignments, const weft_tokenizer *tokenizer) {
    test_capture_log();
    assert_ok(try_loader(assignments, tokenizer));
    return test_logged("Tokenized");
}

static void the_key_is_the_content(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 3]}");
    test_write("copy.jsonl", "{\"input_ids\": [1, 2, 3]}");
    assert_true(is_built(DATA, NULL));
    assert_false(is_built(DATA " data.path=copy.jsonl data.seq_len=2 data.packing=none", NULL));

    struct stat before;
    assert_int_equal(stat("a.jsonl", &before), 0);
    test_write("a.jsonl", "{\"input_ids\": [1, 2, 4]}");
    assert_int_equal(
        utimensat(AT_FDCWD, "a.jsonl", (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    assert_rows(DATA, "1>2 2>4 4 _");
}

static void a_tokenizer_replaced_in_place_rebuilds(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"text\": \"abab abab abab\"}");
    weft_settings *settings = make_settings(DATA);
    weft_loader_info infos[2];
    for (int i = 0; i < 2; i++) {
        weft_tokenizer *tokenizer;
        assert_ok(weft_tokenizer_learn(&tokenizer, settings, 257 + i));
        assert_ok(weft_tokenizer_save(tokenizer, "tokenizer"));
        weft_tokenizer_close(tokenizer);
        assert_ok(weft_tokenizer_open(&tokenizer, "tokenizer"));
        infos[i] = info_of(DATA, tokenizer);
        weft_tokenizer_close(tokenizer);
    }
    assert_int_equal(infos[0].tokens, 15);
    assert_int_equal(infos[1].tokens, 9);
    assert_int_not_equal(infos[0].fingerprint, infos[1].fingerprint);
    weft_settings_free(settings);
}

static void the_fingerprint_follows_tokens_and_targets(void **state) {
    (void)state;
    static const char *const files[] = {
        "{\"input_ids\": [1, 2]}\n{\"input_ids\": [3, 4, 5]}",
        "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5]}",
        "{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 6]}",
        "{\"input_ids\": [1, 2, 3], \"labels\": [1, -100, 3]}",
        "{\"input_ids\": [1, 2, 3], \"labels\": [1, 2, -100]}",
    };
    uint64_t fingerprints[WF_COUNT(files)];
    for (size_t i = 0; i < WF_COUNT(files); i++) {
        test_write("a.jsonl", files[i]);
        fingerprints[i] = info_of(DATA, NULL).fingerprint;
        assert_int_equal(info_of(DATA " train.seed=5", NULL).fingerprint, fingerprints[i]);
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(fingerprints[i], fingerprints[j]);
    }
}

static void ids_are_checked_whether_cached_or_not(void **state) {
    (void)state;
    test_write("a.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 2], \"labels\": [1, 50]}");
    for (int cached = 0; cached < 2; cached++) {
        weft_loader *loader;
        assert_fails(open_loader(&loader, DATA, (weft_loader_options){.vocab_size = 50}),
                     WEFT_ERROR_FORMAT,
                     "a.jsonl, line 2: token id 50 is outside the vocabulary of 50");
        assert_ok(open_loader(&loader, DATA, (weft_loader_options){.vocab_size = 51}));
        weft_loader_close(loader);
    }
}

static void any_damage_is_noticed_and_repaired(void **state) {
    (void)state;
    static const char *const patterns[] = {"weft/*/files/tokens", "weft/*/files/index",
                                           "weft/*/files/summary", "weft/*/files/checksum"};
    write_counting("a.jsonl", (int[]){3, 2}, 2);
    assert_true(is_built(DATA, NULL));
    for (size_t i = 0; i < 3 * WF_COUNT(patterns); i++) {
        char *path = only_match(patterns[i / 3]);
        wf_buffer bytes = {0};
        assert_ok(wf_file_load(&bytes, path, 1000));
        bytes.data[2] = (char)(bytes.data[2] ^ (i % 3 == 0));
        write_bytes(path, bytes.data, bytes.length - (i % 3 == 1));
        if (i % 3 == 2)
            assert_ok(wf_path_remove(path));
        test_capture_log();
        assert_rows(DATA, "1>2 2>3 3 | 4>5 / 5 _ _ _");
        assert_true(test_logged("The cache is damaged"));
        assert_false(is_built(DATA, NULL));
        wf_buffer_release(&bytes);
        wf_free(path);
    }
}

/* A limit on the size of files stands in for a full disk, or with its signal for a kill. */
static weft_status build_within(rlim_t size, void (*on_signal)(int)) {
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, on_signal);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, before.rlim_max}), 0);
    weft_status status = try_loader(DATA, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    return status;
}

static void die(int number) {
    (void)number;
    raise(SIGKILL);
}

static void a_full_disk_or_a_kill_publishes_nothing(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){2000}, 1);
    for (rlim_t size = 0; size < 4000; size += 1333)
        assert_fails(build_within(size, SIG_IGN), WEFT_ERROR_IO, "make room");
    assert_int_equal(glob("weft/*/files*", 0, NULL, &(glob_t){0}), GLOB_NOMATCH);

    pid_t child = fork();
    if (child == 0)
        _exit((int)build_within(1000, die));
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_true(WIFSIGNALED(outcome));
    assert_true(is_built(DATA, NULL));
    assert_true(test_logged("was interrupted"));
    assert_int_equal(info_of(DATA, NULL).tokens, 2000);
    wf_free(only_match("weft/*/files*"));
}

/* Lets the other process in, and waits until it says that it is waiting for the lock. */
static weft_status build_while_another_waits(const char *folder, void *pipes) {
    const int *ends = pipes;
    char byte = 0, *path;
    assert_int_equal(write(ends[1], &byte, 1), 1);
    assert_int_equal(read(ends[2], &byte, 1), 1);
    assert_ok(wf_path_join(&path, folder, "result"));
    test_write(path, "built");
    wf_free(path);
    return WEFT_OK;
}

static weft_status refuse_to_build(const char *folder, void *user) {
    (void)user;
    return wf_fail(WEFT_ERROR_INTERNAL, "%s is being built twice", folder);
}

static void tell_of_waiting(weft_log_level level, const char *message, void *end) {
    (void)level;
    if (wf_text_starts_with(message, "Waiting") && write(*(int *)end, "", 1) != 1)
        _exit(1);
}

static void a_second_process_waits_for_the_first(void **state) {
    (void)state;
    int ends[4];
    char byte, *folder = NULL;
    assert_true(pipe(ends) == 0 && pipe(ends + 2) == 0);
    wf_cache_entry entry = {.kind = "test", .build = refuse_to_build, .user = ends};
    pid_t child = fork();
    if (child == 0) {
        weft_log_set(tell_of_waiting, &ends[3]);
        bool fetched = read(ends[0], &byte, 1) == 1 && wf_cache_fetch(&folder, &entry) == WEFT_OK;
        _exit(fetched && wf_folder_has(folder, "result") ? 0 : 1);
    }
    close(ends[3]);
    entry.build = build_while_another_waits;
    assert_ok(wf_cache_fetch(&folder, &entry));
    int outcome;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    wf_free(folder);
}

static void a_file_that_changes_after_its_digest_is_refused(void **state) {
    (void)state;
    wf_sources sources;
    wf_hasher *key;
    test_write("a.txt", "before");
    assert_ok(wf_sources_find(&sources, "a.txt", &(weft_settings){0}));
    assert_ok(wf_hasher_open(&key));
    assert_ok(wf_sources_digest(&sources, key));
    test_write("a.txt", "after!");
    wf_reader reader = {.sources = &sources};
    assert_ok(wf_reader_next(&reader));
    assert_fails(wf_reader_next(&reader), WEFT_ERROR_IO, "a.txt changed");
    wf_reader_close(&reader);
    wf_hasher_close(key);
    wf_sources_release(&sources);
}

static void the_cache_goes_where_it_is_told(void **state) {
    (void)state;
    write_counting("a.jsonl", (int[]){3}, 1);
    assert_true(is_built(DATA " data.cache_dir=my/cache", NULL));
    wf_free(only_match("my/cache/*/files"));
    assert_fails(try_loader(DATA " data.cache_dir=a.jsonl/cache", NULL), WEFT_ERROR_IO,
                 "data.cache_dir");
    assert_true(unsetenv("XDG_CACHE_HOME") == 0 && setenv("HOME", "home", 1) == 0);
    assert_true(is_built(DATA, NULL));
    wf_free(only_match("home/.cache/weft/*/files"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(the_key_is_the_content),
        test_in_scratch(a_tokenizer_replaced_in_place_rebuilds),
        test_in_scratch(the_fingerprint_follows_tokens_and_targets),
        test_in_scratch(ids_are_checked_whether_cached_or_not),
        test_in_scratch(any_damage_is_noticed_and_repaired),
        test_in_scratch(a_full_disk_or_a_kill_publishes_nothing),
        test_in_scratch(a_second_process_waits_for_the_first),
        test_in_scratch(a_file_that_changes_after_its_digest_is_refused),
        test_in_scratch(the_cache_goes_where_it_is_told),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
