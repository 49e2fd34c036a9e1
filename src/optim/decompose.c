#include "optim/decompose.h"

#include "base/memory.h"
#include "base/module.h"
#include "base/system.h"
#include "optim/lapack/module.h"

#include <math.h>

enum {
    /* Some BLAS kernels order a sum by its address, so every array starts alike. */
    ALIGNMENT = 64
};

static const wf_module lapack_module = {
    .name = "LAPACKE",
    .file_name = "libweft-lapack.so",
    .symbol = WF_LAPACK_MODULE_SYMBOL,
    .if_absent = "this optimizer needs it, so install it and build Weft again, or choose "
                 "optimizer.name=muon",
    .if_broken = "build Weft again on this machine, or choose optimizer.name=muon"};

static int count_lanes(int threads, int64_t tasks) {
    return (int)wf_min(wf_min(threads, WF_LAPACK_MOST_THREADS), tasks);
}

/* A lane's memory holds a matrix with its values and LAPACK's workspace, then each side's. */
static int64_t matrix_elements(int64_t size) {
    return wf_round_up(size * size, ALIGNMENT);
}

static int64_t result_elements(int64_t size) {
    return matrix_elements(size) + wf_round_up(size, ALIGNMENT);
}

static int64_t double_bytes(int64_t size) {
    return (result_elements(size) + wf_round_up(wf_lapack_workspace(size), ALIGNMENT)) *
           (int64_t)sizeof(double);
}

static int64_t lane_bytes(int64_t size) {
    return double_bytes(size) + WF_SIDES * result_elements(size) * (int64_t)sizeof(float);
}

int64_t wf_decomposer_bytes(int threads, int64_t tasks, int64_t size) {
    return count_lanes(threads, tasks) * lane_bytes(size);
}

weft_status wf_decomposer_open(wf_decomposer *out, int threads, int64_t tasks, int64_t size) {
    *out =
        (wf_decomposer){.lane_count = count_lanes(threads, tasks), .lane_bytes = lane_bytes(size)};
    const void *functions;
    void *memory;
    weft_status status;
    WF_CHECK(wf_module_load(&functions, &lapack_module));
    out->lapack = functions;
    WF_CHECK(WF_NEW(out->lanes, out->lane_count));
    WF_CHECK(wf_system_map(&memory, out->lane_count * out->lane_bytes));
    out->memory = memory;
    for (int i = 0; i < out->lane_count; i++) {
        float *floats = (float *)(out->memory + i * out->lane_bytes + double_bytes(size));
        for (int side = 0; side < WF_SIDES; side++, floats += result_elements(size))
            out->lanes[i].sides[side] =
                (wf_decomposition){.matrix = floats, .values = floats + matrix_elements(size)};
    }
    return WEFT_OK;
done:
    wf_decomposer_close(out);
    return status;
}

void wf_decomposer_close(wf_decomposer *decomposer) {
    wf_system_unmap(decomposer->memory, decomposer->lane_count * decomposer->lane_bytes);
    wf_free(decomposer->lanes);
    *decomposer = (wf_decomposer){0};
}

/* Each of these says whether all were finite. */
static bool widen(double *out, const float *values, int64_t count) {
    bool is_finite = true;
    for (int64_t i = 0; i < count; i++)
        is_finite &= isfinite(out[i] = values[i]) != 0;
    return is_finite;
}

static bool narrow(float *out, const double *values, int64_t count) {
    bool is_finite = true;
    for (int64_t i = 0; i < count; i++)
        is_finite &= isfinite(out[i] = (float)values[i]) != 0;
    return is_finite;
}

static bool solve(const wf_lapack_module *lapack, const wf_decomposition *task, double *matrix) {
    int64_t size = task->size;
    double *values = matrix + matrix_elements(size), *workspace = matrix + result_elements(size);
    if (!widen(matrix, task->matrix, size * size))
        return false;
    if (task->kind == WF_ORTHONORMALIZE)
        return lapack->orthonormalize(matrix, (int)size, workspace) &&
               narrow(task->matrix, matrix, size * size);
    bool succeeded = lapack->eigenvectors(matrix, values, (int)size, workspace);
    for (int64_t row = 0, from = size - 1; succeeded && row < size; row++, from--)
        succeeded = narrow(task->values + row, values + from, 1) &&
                    narrow(task->matrix + row * size, matrix + from * size, size);
    return succeeded;
}

void wf_decomposer_run(const wf_decomposer *decomposer, int count, int threads) {
    /* All threads or one, as in the kernels, whose team this is. */
#pragma omp parallel for schedule(static, 1) num_threads(threads) if (count > 1)
    for (int i = 0; i < count; i++) {
        wf_lane *lane = &decomposer->lanes[i];
        double *memory = (double *)(decomposer->memory + i * decomposer->lane_bytes);
        lane->succeeded = solve(decomposer->lapack, &lane->sides[WF_LEFT], memory) &&
                          solve(decomposer->lapack, &lane->sides[WF_RIGHT], memory);
    }
}
