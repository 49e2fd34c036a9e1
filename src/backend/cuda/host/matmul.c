/* Matmuls, through cuBLASLt. It sees a row-major matrix as its transpose, so out = a b is asked for
 * as out^T = b^T a^T: its A is our b, and its B our a. Sums are always fp32, and never TF32. */
#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/elementwise.h"
#include "backend/gram.h"

static bool check(wf_cuda *cuda, cublasStatus_t result, const char *what) {
    if (result != CUBLAS_STATUS_SUCCESS)
        wf_cuda_fail(cuda,
                     result == CUBLAS_STATUS_ALLOC_FAILED ? WEFT_ERROR_MEMORY : WEFT_ERROR_DEVICE,
                     "GPU %d failed in cuBLASLt, %s: %s", cuda->index, what,
                     cublasLtGetStatusString(result));
    return cuda->failure.status == WEFT_OK;
}

void wf_cuda_blas_open(wf_cuda *cuda) {
    if (wf_cuda_enter(cuda) && !check(cuda, cublasLtCreate(&cuda->blas), "starting"))
        cuda->blas = NULL;
}

void wf_cuda_blas_close(wf_cuda *cuda) {
    if (cuda->blas)
        check(cuda, cublasLtDestroy(cuda->blas), "ending");
}

/* As it lies in memory, row-major. */
typedef struct operand {
    const void *data;
    int64_t rows, width, stride;
    wf_dtype type;
} operand;

static operand operand_of(const void *data, int64_t rows, int64_t width, bool is_transposed,
                          int64_t stride, wf_dtype type) {
    if (is_transposed)
        WF_SWAP(rows, width);
    return (operand){data, rows, width, stride ? stride : width, type};
}

/* Of every row. cuBLASLt assumes 256 bytes unless it is told. */
static uint32_t alignment_of(const operand *matrix) {
    uint64_t bits = (uintptr_t)matrix->data |
                    (uint64_t)wf_cuda_bytes(matrix->stride, matrix->type) | WF_CUDA_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

enum {
    A,
    B,
    C,
    D,
    OPERANDS
};

typedef struct problem {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[OPERANDS];
    cublasLtMatmulPreferenceOpaque_t preference;
} problem;

static bool prefer(wf_cuda *cuda, problem *p, cublasLtMatmulPreferenceAttributes_t attribute,
                   const void *value, size_t size) {
    return check(cuda, cublasLtMatmulPreferenceSetAttribute(&p->preference, attribute, value, size),
                 "setting a preference");
}

static bool transpose(wf_cuda *cuda, problem *p, cublasLtMatmulDescAttributes_t attribute,
                      bool is_transposed) {
    int32_t operation = is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return check(
        cuda,
        cublasLtMatmulDescSetAttribute(&p->operation, attribute, &operation, sizeof operation),
        "describing a matmul");
}

static bool describe(problem *out, wf_cuda *cuda, const wf_matmul_args *args,
                     const operand operands[OPERANDS]) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[OPERANDS] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint64_t workspace = WF_CUDA_SCRATCH_BYTES;
    /* The other ways to split a sum round its parts to the output's type. */
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    bool sound =
        check(cuda, cublasLtMatmulDescInit(&out->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              "describing a matmul") &&
        transpose(cuda, out, CUBLASLT_MATMUL_DESC_TRANSA, args->transpose_b) &&
        transpose(cuda, out, CUBLASLT_MATMUL_DESC_TRANSB, args->transpose_a) &&
        check(cuda, cublasLtMatmulPreferenceInit(&out->preference), "setting a preference") &&
        prefer(cuda, out, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace) &&
        prefer(cuda, out, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reductions,
               sizeof reductions);
    for (int i = 0; sound && i < OPERANDS; i++) {
        const operand *matrix = &operands[i];
        uint32_t alignment = alignment_of(matrix);
        cudaDataType type = matrix->type == WF_DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F;
        sound = check(cuda,
                      cublasLtMatrixLayoutInit(&out->layouts[i], type, (uint64_t)matrix->width,
                                               (uint64_t)matrix->rows, matrix->stride),
                      "describing a matrix") &&
                prefer(cuda, out, alignments[i], &alignment, sizeof alignment);
    }
    return sound;
}

/* An empty sum, which cuBLASLt refuses. `out` is dense. */
static void keep_addend(wf_cuda *cuda, const wf_matmul_args *args) {
    if (!args->addend)
        wf_cuda_zero(cuda, args->out, wf_cuda_bytes(args->m * args->n, args->out_type));
    else if (args->addend != args->out)
        wf_cuda_copy(&cuda->device, &(wf_copy_args){.to = args->out,
                                                    .from = args->addend,
                                                    .rows = 1,
                                                    .width = args->m * args->n,
                                                    .to_type = args->out_type,
                                                    .from_type = args->out_type});
}

void wf_cuda_multiply(wf_cuda *cuda, const wf_matmul_args *args, int64_t a_stride,
                      int64_t out_stride) {
    int64_t m = args->m, n = args->n, k = args->k;
    if (m == 0 || n == 0 || !wf_cuda_enter(cuda))
        return;
    if (k == 0) {
        keep_addend(cuda, args);
        return;
    }
    const void *addend = args->addend ? args->addend : args->out;
    const operand operands[OPERANDS] = {
        [A] = operand_of(args->b, k, n, args->transpose_b, 0, args->type),
        [B] = operand_of(args->a, m, k, args->transpose_a, a_stride, args->type),
        [C] = operand_of(addend, m, n, false, out_stride, args->out_type),
        [D] = operand_of(args->out, m, n, false, out_stride, args->out_type)};
    problem p;
    cublasLtMatrixLayoutOpaque_t *layouts = p.layouts;
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;
    /* cuBLASLt remembers its answers, so asking each time costs microseconds. */
    if (!describe(&p, cuda, args, operands) ||
        !check(cuda,
               cublasLtMatmulAlgoGetHeuristic(cuda->blas, &p.operation, &layouts[A], &layouts[B],
                                              &layouts[C], &layouts[D], &p.preference, 1, &choice,
                                              &found),
               "choosing a matmul") ||
        !check(cuda, found ? choice.state : CUBLAS_STATUS_NOT_SUPPORTED, "choosing a matmul"))
        return;
    const float alpha = 1, beta = args->addend ? 1 : 0;
    check(cuda,
          cublasLtMatmul(cuda->blas, &p.operation, &alpha, args->b, &layouts[A], args->a,
                         &layouts[B], &beta, addend, &layouts[C], args->out, &layouts[D],
                         &choice.algo, cuda->scratch, WF_CUDA_SCRATCH_BYTES, cuda->stream),
          "at or before a matmul");
}

void wf_cuda_matmul(wf_device *device, const wf_matmul_args *args) {
    wf_cuda_multiply(wf_cuda_of(device), args, 0, 0);
}

void wf_cuda_gram(wf_device *device, const wf_gram_args *args) {
    wf_matmul_args product = wf_gram_as_matmul(args);
    wf_cuda_matmul(device, &product);
    wf_mirror_parameters mirror = {args->out, args->size};
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_mirror_kernel, WF_DTYPE_F32, mirror,
                   wf_divide_up(args->size * args->size, WF_BLOCK));
}
