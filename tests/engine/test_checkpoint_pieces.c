/* Checkpoints in several pieces, made here from the documented format and read on many meshes. */
#include "support/test.h"

#include "base/memory.h"
#include "engine/checkpoint.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <xxhash.h>

enum {
    ROWS = 7,
    COLUMNS = 5
};

#define BOX(row, column, rows, columns)                                                            \
    {                                                                                              \
        {row, column}, {                                                                           \
            2, {                                                                                   \
                rows, columns                                                                      \
            }                                                                                      \
        }                                                                                          \
    }

/* No mesh cuts like this: four pieces that wind around a fifth, and one that is empty. */
static const wf_box pinwheel[] = {BOX(0, 0, 2, 3), BOX(0, 3, 4, 2), BOX(4, 1, 3, 4),
                                  BOX(2, 0, 5, 1), BOX(2, 1, 2, 2), BOX(7, 0, 0, 5)};

/* An element's value is its place in the whole tensor. */
static float value_in(const wf_box *box, int64_t index) {
    int64_t width = box->shape.dims[1];
    int64_t place = (box->offsets[0] + index / width) * COLUMNS + box->offsets[1] + index % width;
    return (float)place;
}

static weft_status give(float *out, size_t index, int64_t first, int64_t count, void *box) {
    (void)index;
    for (int64_t i = 0; i < count; i++)
        out[i] = value_in(box, first + i);
    return WEFT_OK;
}

static void make_piece(wf_buffer *files, wf_buffer *pieces, size_t index, wf_box box) {
    char path[32];
    snprintf(path, sizeof path, "made/part-%zu", index);
    wf_tensor_entry entry = {"w", WF_DTYPE_BF16, box.shape};
    uint64_t checksum;
    wf_safetensors *file;
    assert_ok(wf_safetensors_write(&checksum, path, &entry, 1, give, &box));
    assert_ok(wf_safetensors_open(&file, path));
    const char *comma = index > 0 ? "," : "";
    assert_ok(wf_buffer_format(files, "%s\"part-%zu\": {\"header_checksum\": \"%016" PRIx64 "\"}",
                               comma, index, wf_safetensors_header_checksum(file)));
    assert_ok(wf_buffer_format(pieces,
                               "%s{\"file\": \"part-%zu\", \"offsets\": [%" PRId64 ", %" PRId64
                               "], \"shape\": %s, \"checksum\": \"%016" PRIx64 "\"}",
                               comma, index, box.offsets[0], box.offsets[1],
                               wf_shape_describe(&box.shape).text, checksum));
    wf_safetensors_close(file);
}

/* The manifest has `to` in place of the first `from`, and a checksum that is right all the same. */
static void make_checkpoint(const wf_box *boxes, size_t count, const char *from, const char *to) {
    wf_buffer files = {0}, pieces = {0};
    assert_ok(wf_folder_make("made"));
    for (size_t i = 0; i < count; i++)
        make_piece(&files, &pieces, i, boxes[i]);
    char *plain, *body, *text;
    assert_ok(wf_text_format(&plain,
                             "  \"sequence\": 1, \"step\": 4, \"micro_step\": 0, \"files\": {%s}, "
                             "\"tensors\": [{\"group\": \"model\", \"name\": \"w\", \"dtype\": "
                             "\"BF16\", \"shape\": [7, 5], \"pieces\": [%s]}]}",
                             files.data, pieces.data));
    const char *place = strstr(plain, from);
    assert_non_null(place);
    assert_ok(
        wf_text_format(&body, "%.*s%s%s", (int)(place - plain), plain, to, place + strlen(from)));
    assert_ok(wf_text_format(&text, "{\n  \"version\": 1,\n  \"checksum\": \"%016" PRIx64 "\",\n%s",
                             XXH3_64bits_withSeed(body, strlen(body), 1), body));
    test_write("made/manifest.json", text);
    wf_free(text);
    wf_free(body);
    wf_free(plain);
    wf_buffer_release(&files);
    wf_buffer_release(&pieces);
}

static wf_device *device;
static float shard[ROWS * COLUMNS + 1];

static wf_tensor tensor_on(const wf_mesh *mesh, wf_placement first, wf_placement second) {
    return (wf_tensor){{mesh, {2, {ROWS, COLUMNS}}, {first, second}}, device, shard};
}

/* After a success the shard is right; either way nothing else was touched. */
static weft_status read_shard(const wf_checkpoint *checkpoint, const wf_tensor *tensor) {
    for (size_t i = 0; i < WF_COUNT(shard); i++)
        shard[i] = -1;
    weft_status status =
        wf_checkpoint_read(checkpoint, &(wf_checkpoint_tensor){"model", "w", tensor}, 1);
    wf_box box = wf_layout_local(&tensor->layout);
    int64_t filled = status == WEFT_OK ? wf_shape_elements(&box.shape) : 0;
    for (int64_t i = 0; i < (int64_t)WF_COUNT(shard); i++)
        assert_near(shard[i], i < filled ? value_in(&box, i) : -1, 0);
    return status;
}

static const wf_placement whole = {WF_REPLICATED, 0}, by_rows = {WF_SPLIT, 0},
                          by_columns = {WF_SPLIT, 1};

static void any_rank_of_any_mesh_reads_its_shard(void **state) {
    (void)state;
    make_checkpoint(pinwheel, WF_COUNT(pinwheel), "", "");
    wf_checkpoint *checkpoint;
    assert_ok(wf_checkpoint_open(&checkpoint, "made", NULL));
    const wf_placement placements[] = {whole, by_rows, by_columns};
    for (int first = 1; first <= 4; first++) {
        for (int second = 1; second <= 3; second++) {
            for (int rank = 0; rank < first * second; rank++) {
                wf_mesh mesh = {2, {{"a", first, rank % first}, {"b", second, rank / first}}};
                for (size_t p = 0; p < 9; p++) {
                    wf_tensor tensor = tensor_on(&mesh, placements[p % 3], placements[p / 3]);
                    assert_ok(read_shard(checkpoint, &tensor));
                }
            }
        }
    }
    wf_checkpoint_close(checkpoint);
}

static void a_checkpoint_may_have_more_files_than_a_process_can_open(void **state) {
    (void)state;
    wf_box boxes[200];
    for (int64_t i = 0; i < (int64_t)WF_COUNT(boxes); i++) {
        int64_t place = i / 5, size = i % 5 == 0 && place < (int64_t)ROWS * COLUMNS;
        boxes[i] = (wf_box)BOX(place / COLUMNS % ROWS, place % COLUMNS, size, size);
    }
    make_checkpoint(boxes, WF_COUNT(boxes), "", "");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, usual.rlim_max}), 0);
    wf_mesh mesh = (wf_mesh){1, {{"only", 1}}};
    wf_tensor tensor = tensor_on(&mesh, whole, whole);
    wf_checkpoint *checkpoint;
    assert_ok(wf_checkpoint_open(&checkpoint, "made", NULL));
    assert_ok(read_shard(checkpoint, &tensor));
    make_checkpoint(boxes, WF_COUNT(boxes), "\"step\": 4", "\"step\": 5");
    assert_fails(wf_checkpoint_read(checkpoint, &(wf_checkpoint_tensor){"model", "w", &tensor}, 1),
                 WEFT_ERROR_IO, "was replaced");
    wf_checkpoint_close(checkpoint);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

static void pieces_must_cover_a_shard_exactly_once(void **state) {
    (void)state;
    wf_mesh mesh = (wf_mesh){1, {{"only", 1}}};
    wf_tensor tensor = tensor_on(&mesh, whole, whole);
    /* In the second, what is stored twice makes up for the gap. */
    static const wf_box cases[][2] = {{BOX(0, 0, 3, 5), BOX(4, 0, 3, 5)},
                                      {BOX(0, 0, 4, 5), BOX(3, 0, 3, 5)}};
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        wf_checkpoint *checkpoint;
        make_checkpoint(cases[i], 2, "", "");
        assert_ok(wf_checkpoint_open(&checkpoint, "made", NULL));
        assert_fails(read_shard(checkpoint, &tensor), WEFT_ERROR_FORMAT, "overlap or leave a gap");
        wf_checkpoint_close(checkpoint);
    }
}

static void a_wrong_manifest_is_refused_despite_its_checksum(void **state) {
    (void)state;
    static const char *const edits[][3] = {
        {"\"step\": 4", "\"step\": -4", "malformed step"},
        {"\"part-0\"", "\"../made/part-0\"", "list of files"},
        {"\"file\": \"part-0\"", "\"file\": \"other\"", "list of tensors"},
        {"[7, 5]", "[7, 4]", "list of tensors"},
        {"[0, 0]", "[0]", "list of tensors"},
        {"[0, 0]", "[9223372036854775807, 0]", "list of tensors"},
        {"\"BF16\"", "\"I8\"", "list of tensors"},
        {"\"name\"", "\"nome\"", "list of tensors"},
        {"\"tensors\": [", "\"tensors\": [3, ", "list of tensors"},
        {"\"tensors\": [", "\"tensors\": [], \"other\": [", "manifest lists 0"},
        {"\"BF16\"", "\"F16\"", "as the manifest describes"},
        {"[2, 3]", "[3, 2]", "as the manifest describes"},
    };
    for (size_t i = 0; i < WF_COUNT(edits); i++) {
        wf_checkpoint *checkpoint;
        make_checkpoint(pinwheel, WF_COUNT(pinwheel), edits[i][0], edits[i][1]);
        assert_fails(wf_checkpoint_open(&checkpoint, "made", NULL), WEFT_ERROR_FORMAT, edits[i][2]);
    }
}

static void a_rank_saves_its_shard_at_its_global_place(void **state) {
    (void)state;
    wf_mesh mesh = {2, {{"a", 2, 1}, {"b", 2, 1}}}, finer = {2, {{"a", 7, 5}, {"b", 2, 1}}};
    wf_tensor tensor = tensor_on(&mesh, by_rows, by_columns);
    wf_box box = wf_layout_local(&tensor.layout);
    assert_ok(give(shard, 0, 0, wf_shape_elements(&box.shape), &box));
    wf_checkpoint_contents contents = {.tensors = &(wf_checkpoint_tensor){"model", "w", &tensor},
                                       .tensor_count = 1};
    wf_checkpoint_writer *writer;
    assert_ok(wf_checkpoint_writer_open(&writer, 0));
    assert_ok(wf_checkpoint_save(writer, "saves", &contents, false));
    tensor.layout.placements[0].kind = WF_PARTIAL;
    assert_fails(wf_checkpoint_save(writer, "saves", &contents, false), WEFT_ERROR_ARGUMENT,
                 "not yet taken");
    wf_checkpoint_writer_close(writer);

    wf_checkpoint *checkpoint;
    assert_ok(wf_checkpoint_open(&checkpoint, "saves", NULL));
    tensor = tensor_on(&finer, by_rows, by_columns);
    assert_ok(read_shard(checkpoint, &tensor));
    tensor = tensor_on(&finer, by_rows, whole);
    assert_fails(read_shard(checkpoint, &tensor), WEFT_ERROR_FORMAT, "gap");
    wf_checkpoint_close(checkpoint);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(any_rank_of_any_mesh_reads_its_shard),
        test_in_scratch(a_checkpoint_may_have_more_files_than_a_process_can_open),
        test_in_scratch(pieces_must_cover_a_shard_exactly_once),
        test_in_scratch(a_wrong_manifest_is_refused_despite_its_checksum),
        test_in_scratch(a_rank_saves_its_shard_at_its_global_place),
    };
    assert_ok(wf_cpu_open(&device, 1, NULL));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    device->methods->close(device);
    return failed;
}
