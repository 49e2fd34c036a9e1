#include "support/test.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/publish.h"
#include "io/safetensors.h"
#include "support/faults.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* Whole numbers below 251, which all three types hold exactly. */
static float value_at(size_t index, int64_t place) {
    return (float)(((int64_t)index * 7 + place) % 251);
}

static weft_status give(float *out, size_t index, int64_t first, int64_t count, void *user) {
    for (int64_t i = 0; i < count; i++)
        out[i] = user ? *(const float *)user : value_at(index, first + i);
    return WEFT_OK;
}

/* Writes a header, in which ' stands for ", and `data_size` zeros. */
static void write_raw(const char *path, const char *header, size_t data_size) {
    char bytes[1024] = {0};
    uint64_t length = strlen(header);
    memcpy(bytes, &length, sizeof length);
    for (size_t i = 0; i < length; i++)
        bytes[sizeof length + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    assert_ok(wf_publish_file(path, bytes, sizeof length + length + data_size));
}

static void every_type_and_size_round_trips(void **state) {
    (void)state;
    const wf_tensor_entry entries[] = {{"large", WF_DTYPE_F32, {2, {3, 100003}}},
                                       {"scalar", WF_DTYPE_F32, {0, {0}}},
                                       {"empty", WF_DTYPE_F32, {2, {0, 4}}},
                                       {"brain", WF_DTYPE_BF16, {1, {140001}}},
                                       {"h\xc3\xa9\"", WF_DTYPE_F16, {1, {17001}}}};
    uint64_t checksums[WF_COUNT(entries)], checksum;
    assert_ok(wf_safetensors_write(checksums, "t", entries, WF_COUNT(entries), give, NULL));
    wf_safetensors *tensors;
    assert_ok(wf_safetensors_open(&tensors, "t"));
    assert_int_equal(wf_safetensors_count(tensors), WF_COUNT(entries));
    assert_null(wf_safetensors_find(tensors, "__metadata__"));
    static float values[3 * 100003];
    for (size_t i = 0; i < WF_COUNT(entries); i++) {
        const wf_tensor_entry *entry = wf_safetensors_find(tensors, entries[i].name);
        assert_ptr_equal(entry, wf_safetensors_at(tensors, i));
        assert_true(entry->dtype == entries[i].dtype &&
                    wf_shape_equal(&entry->shape, &entries[i].shape));
        int64_t count = wf_shape_elements(&entry->shape);
        assert_ok(wf_safetensors_read(values, tensors, entry, NULL, 0, count));
        for (int64_t place = 0; place < count; place++)
            assert_true(values[place] == value_at(i, place));
        assert_ok(wf_safetensors_checksum(&checksum, tensors, entry));
        assert_int_equal(checksum, checksums[i]);
        if (entry->dtype == WF_DTYPE_F32)
            assert_int_equal(checksum, XXH3_64bits(values, (size_t)count * sizeof *values));
    }
    wf_safetensors_close(tensors);
    const char *bytes = test_read("t");
    assert_int_equal(bytes[0] % 8, 0);
    assert_true(wf_text_starts_with(bytes + 8, "{\"__metadata__\":{\"format\":\"pt\"},"));
}

static void a_box_is_read_from_any_point(void **state) {
    (void)state;
    const wf_tensor_entry cube = {"cube", WF_DTYPE_BF16, {3, {4, 5, 6}}};
    assert_ok(wf_safetensors_write(NULL, "t", &cube, 1, give, NULL));
    wf_safetensors *tensors;
    assert_ok(wf_safetensors_open(&tensors, "t"));
    const wf_tensor_entry *entry = wf_safetensors_at(tensors, 0);
    wf_box box = {{1, 2, 1}, {3, {2, 3, 4}}};
    float values[24];
    for (int64_t first = 0; first <= 24; first++) {
        assert_ok(wf_safetensors_read(values, tensors, entry, &box, first, 24 - first));
        for (int64_t i = first; i < 24; i++)
            assert_true(values[i - first] ==
                        value_at(0, (1 + i / 12) * 30 + (2 + i / 4 % 3) * 6 + 1 + i % 4));
    }
    assert_fails(wf_safetensors_read(values, tensors, entry, &box, 1, 24), WEFT_ERROR_ARGUMENT,
                 "outside");
    box.offsets[2] = 3;
    assert_fails(wf_safetensors_read(values, tensors, entry, &box, 0, 1), WEFT_ERROR_ARGUMENT,
                 "outside");
    assert_int_equal(truncate("t", 100), 0);
    assert_fails(wf_safetensors_read(values, tensors, entry, NULL, 90, 24), WEFT_ERROR_FORMAT,
                 "cut short");
    wf_safetensors_close(tensors);
}

static void what_cannot_be_written_is_refused(void **state) {
    (void)state;
    const wf_tensor_entry twice[] = {{"w", WF_DTYPE_F16, {1, {300}}},
                                     {"w", WF_DTYPE_F16, {1, {1}}}};
    float value = 65519;
    assert_ok(wf_safetensors_write(NULL, "t", twice, 1, give, &value));
    value = -65520;
    assert_fails(wf_safetensors_write(NULL, "t", twice, 1, give, &value), WEFT_ERROR_UNSUPPORTED,
                 "too large for fp16");
    assert_fails(wf_safetensors_write(NULL, "t", twice, 2, give, NULL), WEFT_ERROR_ARGUMENT,
                 "name of its own");
    test_fill_disk(200);
    weft_status status = wf_safetensors_write(NULL, "t", twice, 1, give, NULL);
    test_free_disk();
    assert_fails(status, WEFT_ERROR_IO, "make room");
}

#define ENTRY(name, shape, range)                                                                  \
    "'" name "':{'dtype':'F32','shape':" shape ",'data_offsets':" range "}"

static void a_malformed_header_is_explained(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t data_size;
        const char *words;
    } cases[] = {
        {"", 0, "is empty"},
        {"[]", 0, "JSON object"},
        {"{'a':", 0, "not valid JSON"},
        {"{'a':1}", 0, "tensor a has no valid"},
        {"{'a':{'shape':[1],'data_offsets':[0,4]}}", 4, "dtype"},
        {"{" ENTRY("a", "[-1]", "[0,4]") "}", 4, "shape"},
        {"{" ENTRY("a", "[1.0]", "[0,4]") "}", 4, "shape"},
        {"{" ENTRY("a", "[1]", "[4,0]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[1]", "[-4,0]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[1]", "[0,4,8]") "}", 4, "data_offsets"},
        {"{" ENTRY("a", "[2]", "[0,4]") "}", 4, "do not fit"},
        {"{" ENTRY("a", "[4294967296,4294967296]", "[0,0]") "}", 0, "do not fit"},
        {"{" ENTRY("a", "[4611686018427387904]", "[0,0]") "}", 0, "do not fit"},
        {"{" ENTRY("a", "[0]", "[9223372036854775807,9223372036854775807]") "}", 0, "past its end"},
        {"{" ENTRY("a", "[2]", "[0,8]") "}", 4, "past its end"},
        {"{" ENTRY("a", "[1]", "[0,4]") "}", 5, "belong to no tensor"},
        {"{" ENTRY("a", "[1]", "[4,8]") "}", 8, "gap"},
        {"{" ENTRY("a", "[2]", "[0,8]") "," ENTRY("b", "[1]", "[4,8]") "}", 8, "b overlaps"},
        {"{" ENTRY("a", "[1]", "[0,4]") "," ENTRY("a", "[1]", "[4,8]") "}", 8, "duplicate"},
    };
    wf_safetensors *tensors;
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        write_raw("bad", cases[i].header, cases[i].data_size);
        assert_fails(wf_safetensors_open(&tensors, "bad"), WEFT_ERROR_FORMAT, cases[i].words);
        assert_true(wf_text_starts_with(weft_last_error(), "bad"));
        assert_null(tensors);
    }
    write_raw("bad", "{" ENTRY("a", "[1,1,1,1,1,1,1]", "[0,4]") "}", 4);
    assert_fails(wf_safetensors_open(&tensors, "bad"), WEFT_ERROR_UNSUPPORTED, "7 dimensions");
    test_write("bad", "\xff\xff\xff\xff\xff\xff\xff\xff{}");
    assert_fails(wf_safetensors_open(&tensors, "bad"), WEFT_ERROR_FORMAT, "not a safetensors file");
    test_write("bad", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    assert_fails(wf_safetensors_open(&tensors, "bad"), WEFT_ERROR_FORMAT, "git lfs pull");

    write_raw("cut", "{" ENTRY("a", "[2]", "[0,8]") "}", 8);
    for (int64_t size = test_file_size("cut") - 1; size >= 0; size--) {
        assert_int_equal(truncate("cut", size), 0);
        assert_fails(wf_safetensors_open(&tensors, "cut"), WEFT_ERROR_FORMAT,
                     size ? "cut short" : "empty");
    }
}

static void another_type_is_listed_but_not_read(void **state) {
    (void)state;
    write_raw("t", "{'ids':{'dtype':'I64','shape':[2],'data_offsets':[0,16]}}", 16);
    wf_safetensors *tensors;
    float values[2];
    assert_ok(wf_safetensors_open(&tensors, "t"));
    const wf_tensor_entry *entry = wf_safetensors_find(tensors, "ids");
    assert_int_equal(entry->dtype, WF_DTYPE_OTHER);
    assert_fails(wf_safetensors_read(values, tensors, entry, NULL, 0, 2), WEFT_ERROR_UNSUPPORTED,
                 "ids has the type I64");
    wf_safetensors_close(tensors);
}

static weft_status open_with_map(wf_safetensors **out, const char *weight_map) {
    char *text;
    assert_ok(wf_text_format(&text, "{\"weight_map\": {%s}}", weight_map));
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    test_write("m/model.safetensors.index.json", text);
    wf_free(text);
    return wf_safetensors_open_folder(out, "m");
}

static void shards_and_their_index_must_agree(void **state) {
    (void)state;
    const wf_tensor_entry entries[] = {{"a", WF_DTYPE_F32, {1, {2}}},
                                       {"b", WF_DTYPE_F16, {1, {2}}},
                                       {"c", WF_DTYPE_F32, {1, {2}}}};
    float value = 9;
    assert_ok(wf_folder_make("m"));
    assert_ok(wf_safetensors_write(NULL, "m/one", entries, 2, give, NULL));
    assert_ok(wf_safetensors_write(NULL, "m/two", entries + 2, 1, give, &value));
    assert_ok(wf_safetensors_write(NULL, "m/both", entries + 1, 2, give, NULL));
    assert_ok(wf_safetensors_write(NULL, "outside", entries, 1, give, NULL));
    wf_safetensors *tensors;
    assert_ok(open_with_map(&tensors, "'a':'one', 'c':'two', 'b':'one'"));
    assert_int_equal(wf_safetensors_count(tensors), 3);
    assert_ok(wf_safetensors_read(&value, tensors, wf_safetensors_find(tensors, "b"), NULL, 1, 1));
    assert_true(value == value_at(1, 1));
    assert_ok(wf_safetensors_read(&value, tensors, wf_safetensors_find(tensors, "c"), NULL, 1, 1));
    assert_true(value == 9);
    wf_safetensors_close(tensors);

    static const char *const cases[][2] = {
        {"", "weight_map"},
        {"'a':'../outside'", "in its own folder"},
        {"'a':'/outside'", "in its own folder"},
        {"'a':3", "in its own folder"},
        {"'a':'one'", "holds tensor b, but the index puts it in no file"},
        {"'a':'one', 'b':'two'", "holds tensor b, but the index puts it in two"},
        {"'a':'one', 'b':'one', 'c':'both'", "both holds tensor b"},
        {"'c':'two', 'd':'two'", "tensor d in two, which does not hold it"},
        {"'c':'two', 'c':'two'", "duplicate"},
    };
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        assert_fails(open_with_map(&tensors, cases[i][0]), WEFT_ERROR_FORMAT, cases[i][1]);
        assert_null(tensors);
    }
    assert_fails(open_with_map(&tensors, "'a':'three'"), WEFT_ERROR_NOT_FOUND, "lacks three");
}

static void a_folder_without_safetensors_is_explained(void **state) {
    (void)state;
    wf_safetensors *tensors;
    assert_fails(wf_safetensors_open_folder(&tensors, "m"), WEFT_ERROR_NOT_FOUND, "m");
    test_write("m/training_args.bin", "x");
    assert_fails(wf_safetensors_open_folder(&tensors, "m"), WEFT_ERROR_NOT_FOUND, "has no weights");
    test_write("m/pytorch_model.bin", "x");
    assert_fails(wf_safetensors_open_folder(&tensors, "m"), WEFT_ERROR_UNSUPPORTED,
                 "save_pretrained");
    write_raw("m/model.safetensors", "{}", 0);
    assert_ok(wf_safetensors_open_folder(&tensors, "m"));
    assert_int_equal(wf_safetensors_count(tensors), 0);
    wf_safetensors_close(tensors);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(every_type_and_size_round_trips),
        test_in_scratch(a_box_is_read_from_any_point),
        test_in_scratch(what_cannot_be_written_is_refused),
        test_in_scratch(a_malformed_header_is_explained),
        test_in_scratch(another_type_is_listed_but_not_read),
        test_in_scratch(shards_and_their_index_must_agree),
        test_in_scratch(a_folder_without_safetensors_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
