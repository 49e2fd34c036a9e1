#include "saved_model.h"

#include "support/test.h"

#include "base/memory.h"
#include "io/path.h"

#include <string.h>

static int64_t elements_of(const wf_tensor *tensor) {
    return wf_layout_local_elements(&tensor->layout);
}

void saved_model_open(saved_model *model, int64_t rows) {
    static const char *const names[][2] = {
        {"model", "weight"}, {"model", "bias"}, {"momentum", "weight"}};
    assert_ok(wf_cpu_open(&model->device, 1, NULL));
    model->mesh = (wf_mesh){1, {{"only", 1}}};
    for (size_t i = 0; i < SAVED_TENSORS; i++) {
        wf_tensor *tensor = &model->tensors[i];
        wf_shape shape = i == 1 ? (wf_shape){1, {3}} : (wf_shape){2, {rows, 3}};
        *tensor = (wf_tensor){.layout = {&model->mesh, shape}, .device = model->device};
        void *data;
        assert_ok(model->device->methods->allocate(&data, model->device, 4 * elements_of(tensor)));
        tensor->data = data;
        model->named[i] = (wf_checkpoint_tensor){names[i][0], names[i][1], tensor};
    }
}

void saved_model_close(saved_model *model) {
    for (size_t i = 0; i < SAVED_TENSORS; i++)
        model->device->methods->release(model->device, model->tensors[i].data,
                                        4 * elements_of(&model->tensors[i]));
    model->device->methods->close(model->device);
}

static float value_at(int64_t seed, size_t tensor, int64_t place) {
    return (float)((seed * 1009 + (int64_t)tensor * 101 + place) % 1000003);
}

void saved_model_fill(const saved_model *model, int64_t seed) {
    for (size_t i = 0; i < SAVED_TENSORS; i++)
        for (int64_t place = 0, count = elements_of(&model->tensors[i]); place < count; place++)
            ((float *)model->tensors[i].data)[place] = value_at(seed, i, place);
}

bool saved_model_holds(const saved_model *model, int64_t seed) {
    for (size_t i = 0; i < SAVED_TENSORS; i++)
        for (int64_t place = 0, count = elements_of(&model->tensors[i]); place < count; place++)
            if (((float *)model->tensors[i].data)[place] != value_at(seed, i, place))
                return false;
    return true;
}

weft_status saved_model_save(const saved_model *model, wf_checkpoint_writer *writer, int64_t step,
                             bool direct) {
    saved_model_fill(model, step);
    wf_checkpoint_contents contents = {
        .step = step, .tensors = model->named, .tensor_count = SAVED_TENSORS};
    return wf_checkpoint_save(writer, SAVED_FOLDER, &contents, direct);
}

int64_t saved_model_resume(const saved_model *model) {
    wf_checkpoint *checkpoint;
    saved_model_fill(model, -1);
    assert_ok(wf_checkpoint_open(&checkpoint, SAVED_FOLDER, NULL));
    assert_ok(wf_checkpoint_read(checkpoint, model->named, SAVED_TENSORS));
    int64_t step = wf_checkpoint_describe(checkpoint)->step;
    wf_checkpoint_close(checkpoint);
    assert_true(saved_model_holds(model, step));
    return step;
}

void assert_saved(const char *expected) {
    wf_names names;
    wf_buffer listing = {0};
    assert_ok(wf_folder_list(&names, SAVED_FOLDER));
    assert_ok(wf_buffer_append(&listing, "", 0));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (wf_text_starts_with(name, "step-"))
            name += strspn(name, "step-0");
        assert_ok(wf_buffer_format(&listing, "%s%s", i > 0 ? " " : "", name));
    }
    assert_string_equal(listing.data, expected);
    wf_buffer_release(&listing);
    wf_names_release(&names);
}
