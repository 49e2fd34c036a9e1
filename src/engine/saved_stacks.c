#include "engine/saved_stacks.h"

#include "base/memory.h"
#include "engine/terms.h"

typedef struct stack_reader {
    const wf_checkpoint *checkpoint;
    const char *group;
    wf_device *device;
    wf_device_buffer addend;
} stack_reader;

/* Adds up `count` of the `height` tensors that are stored under this name, from `first`. */
static weft_status read_sum(const wf_tensor *sum, stack_reader *in, const char *name, int height,
                            int first, int count) {
    WF_TRY(wf_device_buffer_reserve(&in->addend, in->device, wf_tensor_set_bytes(&sum->layout, 1)));
    for (int i = first; i < first + count; i++) {
        wf_mesh wide = wf_islands_mesh(sum->layout.mesh, height, i);
        wf_tensor one = {wf_layout_stacked(&sum->layout, &wide), in->device, in->addend.data};
        WF_TRY(
            wf_checkpoint_read(in->checkpoint, &(wf_checkpoint_tensor){in->group, name, &one}, 1));
        in->device->kernels->copy(in->device,
                                  &(wf_copy_args){sum->data, one.data, 1,
                                                  wf_layout_local_elements(&sum->layout),
                                                  .accumulate = i > first});
    }
    return WEFT_OK;
}

const char *wf_terms_group(const weft_engine *engine) {
    return engine->islands ? WF_ISLAND_PREFIX WF_TERMS_GROUP : WF_TERMS_GROUP;
}

/* Of a parameter that is trained. One that is not stored is refused when it is read. */
static int saved_terms(const stack_reader *in, const weft_engine *engine, size_t p) {
    const wf_parameter *parameter = &engine->model->outline.parameters[p];
    int64_t rows = wf_checkpoint_rows(in->checkpoint, in->group, parameter->name);
    return (int)wf_max(rows / parameter->layout.shape.dims[0] / wf_island_count(engine), 1);
}

weft_status wf_read_terms(wf_totals *saved, const wf_checkpoint *checkpoint,
                          const weft_engine *engine) {
    const wf_tensor_set *gradients = &engine->executor.gradients;
    const wf_parameter *parameters = engine->model->outline.parameters;
    stack_reader in = {checkpoint, wf_terms_group(engine), gradients->device};
    /* An island that had summed its gradients saved copies of the sum. */
    bool were_terms = saved->has_terms;
    for (size_t p = 0; p < gradients->count; p++)
        if (!parameters[p].is_frozen &&
            saved_terms(&in, engine, p) != wf_term_count(&gradients->tensors[p].layout))
            saved->has_terms = false;
    weft_status status = WEFT_OK;
    for (size_t p = 0; status == WEFT_OK && p < gradients->count; p++) {
        if (parameters[p].is_frozen)
            continue;
        const wf_tensor *gradient = &gradients->tensors[p];
        int terms = saved_terms(&in, engine, p);
        int first =
            wf_own_island(engine) * terms + (saved->has_terms ? wf_own_term(&gradient->layout) : 0);
        status = read_sum(gradient, &in, parameters[p].name, wf_island_count(engine) * terms, first,
                          were_terms && !saved->has_terms ? terms : 1);
    }
    wf_device_buffer_release(&in.addend, in.device);
    return status;
}

weft_status wf_read_mean(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                         size_t count, int islands) {
    stack_reader in = {checkpoint, WF_ISLAND_PREFIX WF_MODEL_GROUP, tensors->tensor->device};
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < count; i++) {
        const wf_tensor *mean = tensors[i].tensor;
        WF_CHECK(read_sum(mean, &in, tensors[i].name, islands, 0, islands));
        in.device->kernels->scale(in.device,
                                  &(wf_scale_args){mean->data, mean->data,
                                                   wf_layout_local_elements(&mean->layout),
                                                   (float)(1.0 / islands)});
    }
done:
    wf_device_buffer_release(&in.addend, in.device);
    return status;
}
