/* A header, its data and optionally an index. An input of one part is the whole file. */
#include "fuzz.h"

#include "io/safetensors.h"

static void write_files(wf_bytes input) {
    wf_bytes header = fuzz_take_part(&input), data = fuzz_take_part(&input);
    wf_buffer file = {0};
    assert_ok(wf_buffer_append(&file, &(uint64_t){header.length}, data.data ? 8 : 0));
    assert_ok(wf_buffer_append(&file, header.data, header.length));
    assert_ok(wf_buffer_append(&file, data.data ? data.data : "", data.length));
    fuzz_write(input.data ? WF_WEIGHTS_FILE : "shard", (wf_bytes){0});
    fuzz_write(input.data ? "shard" : WF_WEIGHTS_FILE, (wf_bytes){file.data, file.length});
    fuzz_write(WF_WEIGHTS_INDEX, input);
    wf_buffer_release(&file);
}

static void read_tensor(const wf_safetensors *tensors, const wf_tensor_entry *entry) {
    uint64_t checksum;
    assert_ptr_equal(wf_safetensors_find(tensors, entry->name), entry);
    assert_ok(wf_safetensors_checksum(&checksum, tensors, entry));
    if (entry->dtype == WF_DTYPE_OTHER)
        return;
    float *values;
    assert_ok(WF_NEW(values, wf_shape_elements(&entry->shape)));
    assert_ok(
        wf_safetensors_read(values, tensors, entry, NULL, 0, wf_shape_elements(&entry->shape)));
    wf_box half = {.shape = entry->shape};
    for (int d = 0; d < half.shape.rank; d++) {
        half.offsets[d] = half.shape.dims[d] / 2;
        half.shape.dims[d] -= half.offsets[d];
    }
    assert_ok(
        wf_safetensors_read(values, tensors, entry, &half, 0, wf_shape_elements(&half.shape)));
    wf_free(values);
}

static weft_status run(wf_bytes input) {
    write_files(input);
    wf_safetensors *tensors;
    WF_TRY(wf_safetensors_open_folder(&tensors, "."));
    for (size_t i = 0; i < wf_safetensors_count(tensors); i++)
        read_tensor(tensors, wf_safetensors_at(tensors, i));
    wf_safetensors_close(tensors);
    return WEFT_OK;
}

const fuzz_target fuzz_safetensors = {"safetensors", run};
