/* Parameters and gradients by name, as Hugging Face names and shapes them. */
#include "engine/engine.h"

#include "base/abi.h"
#include "base/memory.h"
#include "engine/terms.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

size_t weft_engine_parameter_count(const weft_engine *engine) {
    return engine ? engine->model->stored.count : 0;
}

weft_status weft_engine_parameter_at(weft_parameter_info *out, const weft_engine *engine,
                                     size_t index) {
    WF_REQUIRE(engine);
    const wf_stored_tensors *stored = &engine->model->stored;
    if (index >= stored->count)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no parameter %zu: the model has %zu", index,
                       stored->count);
    const wf_shape *shape = &stored->items[index].shape;
    weft_parameter_info info = {.name = stored->items[index].name,
                                .elements = wf_shape_elements(shape),
                                .dimensions = (size_t)shape->rank,
                                .shape = shape->dims,
                                .frozen = stored->items[index].is_frozen};
    return WF_STRUCT_OUT(out, info);
}

weft_status weft_engine_parameter_find(weft_parameter_info *out, const weft_engine *engine,
                                       const char *name) {
    WF_REQUIRE(engine);
    WF_REQUIRE(name);
    size_t index;
    WF_TRY(wf_model_find_tensor(&index, engine->model, name));
    return weft_engine_parameter_at(out, engine, index);
}

typedef struct request {
    weft_engine *engine;
    size_t index, elements;
    float *out;
    const float *values;
} request;

static const wf_stored_tensor *requested(const request *a) {
    return &a->engine->model->stored.items[a->index];
}

static weft_status look_up(request *a, const char *name) {
    if (!name || (!a->out && !a->values))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the parameter's name or array is NULL");
    WF_TRY(wf_model_find_tensor(&a->index, a->engine->model, name));
    const wf_shape *shape = &requested(a)->shape;
    if (a->elements != (size_t)wf_shape_elements(shape))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is %s, which is %" PRId64 " elements and not %zu",
                       name, wf_shape_describe(shape).text, wf_shape_elements(shape), a->elements);
    return WEFT_OK;
}

/* Checks the caller's arguments, then runs `job` on the engine's thread. */
static weft_status run_access(request a, const char *name, wf_job_fn job) {
    WF_TRY(wf_engine_enter(a.engine));
    WF_TRY(wf_engine_check_whole(a.engine));
    WF_TRY(wf_engine_share_refusal(a.engine, look_up(&a, name)));
    return wf_engine_call(a.engine, job, &a);
}

static weft_status gather(const request *a, const wf_tensor *tensors) {
    WF_TRY(wf_executor_check_same(&a->engine->executor, &a->index, sizeof a->index, "parameter"));
    return wf_stored_gather(a->out, requested(a), tensors);
}

static weft_status check_trained(const request *a) {
    if (!requested(a)->is_frozen)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_STATE,
                   "%s is frozen under model.lora: it has no gradient, and a checkpoint would not "
                   "keep a change to it",
                   requested(a)->name);
}

static weft_status read_parameter(void *context) {
    const request *a = context;
    WF_TRY(wf_islands_use_merged(a->engine));
    return gather(a, a->engine->executor.weights.tensors);
}

weft_status weft_engine_read_parameter(float *out, size_t elements, weft_engine *engine,
                                       const char *name) {
    return run_access((request){engine, .elements = elements, .out = out}, name, read_parameter);
}

static weft_status check_same_everywhere(const request *a, const void *bytes, size_t size,
                                         const char *what) {
    WF_TRY(wf_executor_check_same(&a->engine->executor, bytes, size, what));
    return wf_islands_check_same(a->engine, bytes, size, what);
}

static weft_status write_parameter(void *context) {
    const request *a = context;
    wf_executor *executor = &a->engine->executor;
    WF_TRY(check_trained(a));
    WF_TRY(wf_islands_check_together(a->engine));
    for (size_t i = 0; i < a->elements; i++)
        if (!isfinite(a->values[i]))
            return wf_fail(WEFT_ERROR_ARGUMENT, "element %zu for %s is not finite", i,
                           requested(a)->name);
    /* Taken before the ranks agree, so that all of them write or none does. */
    float *scratch;
    WF_TRY(WF_NEW(scratch, requested(a)->transposed ? a->elements : 0));
    weft_status status;
    WF_CHECK(check_same_everywhere(a, &a->index, sizeof a->index, "parameter"));
    WF_CHECK(
        check_same_everywhere(a, a->values, a->elements * sizeof(float), "parameter's values"));
    wf_executor_end_loans(executor);
    wf_stored_write(requested(a), executor->weights.tensors, a->values, scratch);
done:
    wf_free(scratch);
    return status;
}

weft_status weft_engine_write_parameter(weft_engine *engine, const char *name, const float *values,
                                        size_t elements) {
    return run_access((request){engine, .elements = elements, .values = values}, name,
                      write_parameter);
}

static weft_status read_gradient(void *context) {
    const request *a = context;
    const wf_totals *totals = &a->engine->step_totals;
    WF_TRY(check_trained(a));
    if (totals->batches == 0)
        return wf_fail(WEFT_ERROR_STATE,
                       "there is no gradient now: read it after fwd_bwd and before update");
    if (!totals->has_gradient || totals->sums.weight == 0) {
        memset(a->out, 0, a->elements * sizeof(float));
        return WEFT_OK;
    }
    const wf_executor *executor = &a->engine->executor;
    wf_tensor *terms = NULL;
    if (totals->has_terms)
        WF_TRY(wf_terms_view_partial(&terms, executor));
    weft_status status = gather(a, terms ? terms : executor->gradients.tensors);
    wf_free(terms);
    WF_TRY(status);
    for (size_t i = 0; i < a->elements; i++)
        a->out[i] = (float)(a->out[i] / totals->sums.weight);
    return WEFT_OK;
}

weft_status weft_engine_read_gradient(float *out, size_t elements, weft_engine *engine,
                                      const char *name) {
    return run_access((request){engine, .elements = elements, .out = out}, name, read_gradient);
}
