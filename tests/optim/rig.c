#include "optim/rig.h"

#include "base/memory.h"

#include <string.h>

wf_optimizer_settings rig_settings(const char *name) {
    int index = 0;
    while (strcmp(wf_optimizer_names[index], name) != 0)
        index++;
    return (wf_optimizer_settings){.name = index,
                                   .beta1 = 0.9,
                                   .beta2 = 0.95,
                                   .eps = 1e-8,
                                   .block_size = 8,
                                   .precondition_start = 2,
                                   .precondition_every = 3};
}

weft_status rig_open(rig *r) {
    static char name[] = "matrix";
    for (; r->count < RIG_MOST_MATRICES && r->layouts[r->count].shape.rank > 0; r->count++) {
        r->layouts[r->count].mesh = &r->mesh;
        r->parameters[r->count] = (wf_parameter){name, r->layouts[r->count]};
    }
    WF_TRY(wf_cpu_open(&r->device, (int)wf_max(r->threads, 1), NULL));
    WF_TRY(wf_tensor_set_allocate(&r->gradients, r->device, r->layouts, r->count));
    wf_block_plan plan = {r->parameters,
                          r->count,
                          &r->mesh,
                          wf_optimizer_for(&r->settings)->matrices,
                          r->settings.block_size,
                          r->bucket_elements ? r->bucket_elements : WF_BUCKET_ELEMENTS};
    WF_TRY(wf_preconditioner_open(&r->preconditioner, &plan, r->device));
    WF_TRY(wf_preconditioner_connect(&r->preconditioner));
    return wf_preconditioner_allocate(&r->preconditioner);
}

void rig_close(rig *r) {
    wf_preconditioner_close(&r->preconditioner);
    wf_tensor_set_release(&r->gradients);
    r->device->methods->close(r->device);
    wf_mesh_disconnect(&r->mesh);
}

int64_t rig_elements(const rig *r) {
    int64_t elements = 0;
    for (size_t i = 0; i < r->count; i++)
        elements += wf_shape_elements(&r->layouts[i].shape);
    return elements;
}

weft_status rig_step(rig *r, float *values) {
    float *next = values;
    for (size_t i = 0; i < r->count; next += wf_shape_elements(&r->layouts[i++].shape))
        wf_tensor_write_whole(&r->gradients.tensors[i], next);
    wf_update update = {.settings = &r->settings, .updates = ++r->updates, .gradient_scale = 1};
    int64_t failures;
    WF_TRY(wf_preconditioner_run(&failures, &r->preconditioner, r->gradients.tensors, &update));
    r->failures += failures;
    for (size_t i = 0; i < r->count; values += wf_shape_elements(&r->layouts[i++].shape))
        WF_TRY(wf_tensor_gather(values, &r->gradients.tensors[i]));
    return WEFT_OK;
}
