/* The fuzz targets without a fuzzer: on their seeds, on seeded changes to those, and on each input
 * that once showed a fault. */
#include "mutate.h"

#include "base/random.h"
#include "io/file.h"
#include "io/path.h"

#include <stdio.h>
#include <string.h>

enum {
    CHANGES = 40 /* to each seed */
};

/* Each file in findings/<target>/, and words of its refusal; NULL if it is accepted. */
static const struct {
    const char *name, *words;
} findings[] = {
    {"step-with-a-point", NULL},          {"digest-with-zeros", "names no staged version"},
    {"distant-id", "without such gaps"},  {"backtracking-pattern", "match limit"},
    {"growing-decoder", "times as long"}, {"growing-normalizer", "times as long"},
    {"last-row", "malformed count"},      {"last-step", "malformed step"},
    {"last-update", "malformed count"},
};

typedef void (*input_check)(const fuzz_target *target, const char *name, wf_buffer *input);

static void check_seed(const fuzz_target *target, const char *name, wf_buffer *input) {
    if (fuzz_run(target, (wf_bytes){input->data, input->length}) != WEFT_OK)
        fail_msg("the seed %s is refused: %s", name, weft_last_error());
    size_t capacity = 2 * input->length;
    char *changed;
    assert_ok(WF_NEW(changed, capacity));
    for (uint64_t seed = 0; seed < CHANGES; seed++) {
        memcpy(changed, input->data, input->length);
        size_t size = fuzz_mutate_json(changed, input->length, capacity, seed, NULL);
        if (size == 0) {
            size_t at = wf_random_bits(seed, 0) % input->length;
            changed[at] = input->data[wf_random_bits(seed, 1) % input->length];
            size = seed % 4 ? input->length : at;
        }
        fuzz_run(target, (wf_bytes){changed, size});
    }
    wf_free(changed);
}

static void check_finding(const fuzz_target *target, const char *name, wf_buffer *input) {
    size_t row = 0;
    while (row < WF_COUNT(findings) && strcmp(findings[row].name, name) != 0)
        row++;
    assert_in_range(row, 0, WF_COUNT(findings) - 1);
    const char *words = findings[row].words;
    bool is_accepted = fuzz_run(target, (wf_bytes){input->data, input->length}) == WEFT_OK;
    if (words ? is_accepted || !strstr(weft_last_error(), words) : !is_accepted)
        fail_msg("%s: %s", name, is_accepted ? "it is accepted" : weft_last_error());
}

/* Returns how many there were. */
static size_t check_each(const fuzz_target *target, const char *kind, input_check check) {
    char folder[4096];
    snprintf(folder, sizeof folder, "%s/%s/%s", FUZZ_FOLDER, kind, target->name);
    wf_names names = {0};
    if (wf_path_exists(folder))
        assert_ok(wf_folder_list(&names, folder));
    for (size_t i = 0; i < names.count; i++) {
        char *path;
        wf_buffer input = {0};
        assert_ok(wf_path_join(&path, folder, names.items[i]));
        assert_ok(wf_file_load(&input, path, SIZE_MAX));
        check(target, names.items[i], &input);
        wf_buffer_release(&input);
        wf_free(path);
    }
    size_t count = names.count;
    wf_names_release(&names);
    return count;
}

static void replay(void **state) {
    const fuzz_target *target = *state;
    if (target->open)
        target->open();
    assert_true(check_each(target, "seeds", check_seed) > 0);
    check_each(target, "findings", check_finding);
    if (target->close)
        target->close();
}

int main(void) {
    int failed = 0;
    for (size_t i = 0; i < fuzz_target_count; i++) {
        const struct CMUnitTest tests[] = {
            {fuzz_targets[i]->name, replay, test_enter, test_leave, (void *)fuzz_targets[i]}};
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failed;
}
