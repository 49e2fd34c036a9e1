/* Parameters and gradients by name. */
#include "engine/engine.h"

#include "base/abi.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

size_t weft_engine_parameter_count(const weft_engine *engine) {
    return engine ? engine->model->outline.parameter_count : 0;
}

weft_status weft_engine_parameter_at(weft_parameter_info *out, const weft_engine *engine,
                                     size_t index) {
    WF_REQUIRE(engine);
    const wf_graph *outline = &engine->model->outline;
    if (index >= outline->parameter_count)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no parameter %zu: the model has %zu", index,
                       outline->parameter_count);
    const wf_shape *shape = &outline->parameters[index].layout.shape;
    weft_parameter_info info = {.name = outline->parameters[index].name,
                                .elements = wf_shape_elements(shape),
                                .rank = (size_t)shape->rank,
                                .shape = shape->dims};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_engine_parameter_find(weft_parameter_info *out, const weft_engine *engine,
                                       const char *name) {
    WF_REQUIRE(engine);
    WF_REQUIRE(name);
    size_t index;
    WF_TRY(wf_model_find_parameter(&index, engine->model, name));
    return weft_engine_parameter_at(out, engine, index);
}

/* Also drains the queue, so that the tensor is the caller's to use. */
static weft_status find_for_access(size_t *out, weft_engine *engine, const char *name,
                                   const float *values, size_t elements) {
    WF_TRY(wf_engine_drain(engine));
    if (!name || !values)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the parameter's name or array is NULL");
    WF_TRY(wf_engine_check_whole(engine));
    WF_TRY(wf_model_find_parameter(out, engine->model, name));
    const wf_shape *shape = &engine->model->layouts[*out].shape;
    if (elements != (size_t)wf_shape_elements(shape))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is %s, which is %" PRId64 " elements and not %zu",
                       name, wf_shape_describe(shape).text, wf_shape_elements(shape), elements);
    return WEFT_OK;
}

weft_status weft_engine_read_parameter(float *out, size_t elements, weft_engine *engine,
                                       const char *name) {
    size_t index;
    WF_TRY(find_for_access(&index, engine, name, out, elements));
    wf_tensor_read_local(out, &engine->executor.weights.tensors[index], 0, (int64_t)elements);
    return WEFT_OK;
}

weft_status weft_engine_write_parameter(weft_engine *engine, const char *name, const float *values,
                                        size_t elements) {
    size_t index;
    WF_TRY(find_for_access(&index, engine, name, values, elements));
    for (size_t i = 0; i < elements; i++)
        if (!isfinite(values[i]))
            return wf_fail(WEFT_ERROR_ARGUMENT, "element %zu for %s is not finite", i, name);
    wf_tensor_write_local(&engine->executor.weights.tensors[index], values, 0, (int64_t)elements);
    return WEFT_OK;
}

weft_status weft_engine_read_gradient(float *out, size_t elements, weft_engine *engine,
                                      const char *name) {
    size_t index;
    WF_TRY(find_for_access(&index, engine, name, out, elements));
    const wf_totals *totals = &engine->step_totals;
    if (totals->batches == 0)
        return wf_fail(WEFT_ERROR_STATE,
                       "there is no gradient now: read it after fwd_bwd and before update");
    if (!totals->has_gradient || totals->sums.weight == 0) {
        memset(out, 0, elements * sizeof(float));
        return WEFT_OK;
    }
    wf_tensor_read_local(out, &engine->executor.gradients.tensors[index], 0, (int64_t)elements);
    for (size_t i = 0; i < elements; i++)
        out[i] = (float)(out[i] / totals->sums.weight);
    return WEFT_OK;
}
