/* TFRecord framing, and the search by step. */
#include "support/test.h"

#include "io/step_file.h"
#include "io/tfrecord.h"
#include "support/faults.h"

#include <string.h>

static void crc32c_has_its_published_values(void **state) {
    (void)state;
    const char zeros[32] = {0};
    assert_int_equal(wf_crc32c("123456789", 9), 0xe3069283);
    assert_int_equal(wf_crc32c(zeros, sizeof zeros), 0x8a9136aa);
}

static void only_whole_records_are_found(void **state) {
    (void)state;
    static const char long_payload[5000] = "first";
    wf_buffer bytes = {0}, payload = {0};
    assert_ok(wf_tfrecord_append(&bytes, long_payload, sizeof long_payload));
    int64_t second = (int64_t)bytes.length, begin;
    assert_ok(wf_tfrecord_append(&bytes, "second", 6));
    int64_t size = (int64_t)bytes.length;
    wf_file file;
    assert_ok(wf_file_store("f", bytes.data, bytes.length));
    assert_ok(wf_file_open(&file, "f", WF_FILE_READ));
    for (int64_t from = 0; from < size; from++) {
        assert_ok(wf_tfrecord_find(&begin, &payload, &file, size, from, size));
        assert_int_equal(begin, from == 0 ? 0 : from <= second ? second : -1);
    }
    assert_string_equal(payload.data, "second");
    assert_ok(wf_tfrecord_find(&begin, &payload, &file, size, 1, second));
    assert_int_equal(begin, -1);
    assert_ok(wf_tfrecord_find(&begin, &payload, &file, size - 1, 1, size));
    assert_int_equal(begin, -1);
    test_flip_bits("f", 100, 1);
    assert_ok(wf_tfrecord_find(&begin, &payload, &file, size, 0, size));
    assert_int_equal(begin, second);
    wf_file_close(&file);
    wf_buffer_release(&bytes);
    wf_buffer_release(&payload);
}

enum {
    RECORD_SIZE = 100,
    STEPS = 1000000
};

static int probes;

/* As if the file held two records for each step from 1. */
static weft_status find_imagined(wf_step_record *out, const wf_file *file, int64_t size,
                                 int64_t from, int64_t before) {
    (void)file;
    probes++;
    int64_t index = (from + RECORD_SIZE - 1) / RECORD_SIZE, begin = index * RECORD_SIZE;
    if (begin < before && begin + RECORD_SIZE <= size)
        *out = (wf_step_record){begin, begin + RECORD_SIZE, index / 2 + 1};
    return WEFT_OK;
}

static void a_million_steps_take_a_few_probes(void **state) {
    (void)state;
    wf_file file;
    assert_ok(wf_file_open(&file, "sparse", WF_FILE_CREATE));
    assert_ok(wf_file_truncate(&file, 2 * STEPS * RECORD_SIZE + 7));
    static const int64_t steps[] = {0, 1, 2, 333333, STEPS - 1, STEPS, INT64_MAX};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        wf_step_record last;
        int64_t expected = steps[i] < STEPS ? steps[i] : STEPS;
        probes = 0;
        assert_ok(wf_step_file_search(&last, &file, steps[i], find_imagined));
        assert_int_equal(last.step, expected);
        assert_int_equal(last.end, 2 * expected * RECORD_SIZE);
        assert_in_range(probes, 1, 30);
    }
    wf_file_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32c_has_its_published_values),
        test_in_scratch(only_whole_records_are_found),
        test_in_scratch(a_million_steps_take_a_few_probes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
