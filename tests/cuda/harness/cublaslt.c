/* cuBLASLt: column-major matmuls with fp32 sums, and the manual's rules for them. */
#include "cuda/harness/harness.h"

#include "io/dtype.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum {
    A,
    B,
    C,
    D,
    OPERANDS,
    WORKSPACE_ALIGNMENT = 256
};

/* These live in the caller's opaque structs. */
typedef struct layout {
    cudaDataType type;
    int64_t rows, columns, lead;
} layout;

typedef struct operation {
    int32_t transposed[2];
} operation;

/* An algorithm is allowed all that the preference promised. */
typedef struct preference {
    uint32_t alignments[OPERANDS];
    uint64_t workspace_bytes;
} preference;

struct cublasLtContext {
    int device;
};

#define READ(type, opaque) (*(type *)memcpy(&(type){0}, opaque, sizeof(type)))

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "the GPU program failed to execute";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    HARNESS_CALL(CUBLAS_STATUS_NOT_INITIALIZED);
    *lightHandle = malloc(sizeof **lightHandle);
    HARNESS_REQUIRE(*lightHandle, "out of memory");
    (*lightHandle)->device = harness_device();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    HARNESS_REQUIRE(size >= sizeof(layout) && (type == CUDA_R_32F || type == CUDA_R_16BF),
                    "an unknown type");
    HARNESS_REQUIRE(rows - 1 < INT32_MAX && cols - 1 < INT32_MAX, "a size is 0, or beyond an int");
    HARNESS_REQUIRE(ld >= (int64_t)rows, "the leading dimension is less than the rows");
    memcpy(matLayout, &(layout){type, (int64_t)rows, (int64_t)cols, ld}, sizeof(layout));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    HARNESS_REQUIRE(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
                    "sums and scales must be fp32");
    memset(matmulDesc, 0, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    HARNESS_REQUIRE(attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB,
                    "an unknown attribute");
    HARNESS_REQUIRE(sizeInBytes == sizeof(int32_t), "the attribute is an int32_t");
    operation op = READ(operation, matmulDesc);
    op.transposed[attr == CUBLASLT_MATMUL_DESC_TRANSB] = READ(int32_t, buf) != CUBLAS_OP_N;
    memcpy(matmulDesc, &op, sizeof op);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    HARNESS_REQUIRE(size >= sizeof(preference), "the struct is too small");
    memcpy(pref, &(preference){{256, 256, 256, 256}, 0}, sizeof(preference));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    preference p = READ(preference, pref);
    bool is_workspace = attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    unsigned operand = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    HARNESS_REQUIRE(sizeInBytes == (is_workspace ? 8 : 4), "the attribute has another size");
    if (is_workspace)
        p.workspace_bytes = READ(uint64_t, buf);
    else if (operand < OPERANDS)
        p.alignments[operand] = READ(uint32_t, buf);
    else
        HARNESS_REQUIRE(attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, "an unknown attribute");
    memcpy(pref, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct product {
    operation op;
    layout layouts[OPERANDS];
    const void *data[OPERANDS];
    float alpha, beta;
} product;

static int64_t depth_of(const product *p) {
    return p->op.transposed[A] ? p->layouts[A].rows : p->layouts[A].columns;
}

static product product_of(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                          const cublasLtMatrixLayout_t layouts[OPERANDS]) {
    HARNESS_REQUIRE(handle->device == harness_device(), "the handle is another device's");
    product p = {.alpha = 1};
    p.op = READ(operation, description);
    for (int i = 0; i < OPERANDS; i++)
        p.layouts[i] = READ(layout, layouts[i]);
    layout a = p.layouts[A], b = p.layouts[B], c = p.layouts[C], d = p.layouts[D];
    HARNESS_REQUIRE(d.rows == (p.op.transposed[A] ? a.columns : a.rows) &&
                        d.columns == (p.op.transposed[B] ? b.rows : b.columns) &&
                        depth_of(&p) == (p.op.transposed[B] ? b.columns : b.rows) &&
                        c.rows == d.rows && c.columns == d.columns,
                    "the shapes do not fit together");
    HARNESS_REQUIRE(a.type == b.type && c.type == d.type &&
                        (d.type == a.type || d.type == CUDA_R_32F),
                    "the types are not a supported combination");
    return p;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t pref, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    HARNESS_CALL(CUBLAS_STATUS_EXECUTION_FAILED);
    HARNESS_REQUIRE(requestedAlgoCount > 0, "no algorithm is asked for");
    product_of(lightHandle, operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    memset(heuristicResultsArray, 0, sizeof *heuristicResultsArray);
    heuristicResultsArray[0].workspaceSize = READ(preference, pref).workspace_bytes;
    memcpy(&heuristicResultsArray[0].algo, pref, sizeof(preference));
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static size_t element_bytes(const layout *l) {
    return l->type == CUDA_R_32F ? 4 : 2;
}

static size_t extent(const layout *l) {
    return (size_t)((l->columns - 1) * l->lead + l->rows) * element_bytes(l);
}

static float element(const product *p, int operand, int64_t row, int64_t column) {
    int64_t at = row + column * p->layouts[operand].lead;
    if (p->layouts[operand].type == CUDA_R_32F)
        return ((const float *)p->data[operand])[at];
    return READ(float, &(uint32_t){(uint32_t)((const uint16_t *)p->data[operand])[at] << 16});
}

/* `count` vectors along the sum, for the caller to free. */
static float *vectors_of(const product *p, int operand, int64_t count) {
    int64_t depth = depth_of(p);
    bool are_rows = p->op.transposed[operand] == (operand == B);
    float *vectors = calloc((size_t)(count * depth), sizeof(float));
    HARNESS_REQUIRE(vectors, "out of memory");
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = 0; k < depth; k++)
            vectors[i * depth + k] =
                are_rows ? element(p, operand, i, k) : element(p, operand, k, i);
    return vectors;
}

static void multiply(const void *context) {
    const product *p = context;
    const layout *d = &p->layouts[D];
    int64_t depth = depth_of(p);
    float *left = vectors_of(p, A, d->rows), *right = vectors_of(p, B, d->columns);
    for (int64_t column = 0; column < d->columns; column++) {
        for (int64_t row = 0; row < d->rows; row++) {
            float sums[4] = {0};
            for (int64_t k = 0; k < depth; k++)
                sums[k % 4] += left[row * depth + k] * right[column * depth + k];
            float value = p->alpha * (sums[0] + sums[1] + sums[2] + sums[3]) +
                          (p->beta != 0 ? p->beta * element(p, C, row, column) : 0);
            if (d->type == CUDA_R_32F)
                ((float *)p->data[D])[row + column * d->lead] = value;
            else
                wf_dtype_narrow((uint16_t *)p->data[D] + row + column * d->lead, &value, 1,
                                WF_DTYPE_BF16);
        }
    }
    free(left);
    free(right);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t Adesc,
                              const void *b, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    HARNESS_CALL(CUBLAS_STATUS_EXECUTION_FAILED);
    product p = product_of(lightHandle, computeDesc,
                           (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    memcpy(p.data, (const void *[]){a, b, c, d}, sizeof p.data);
    p.alpha = READ(float, alpha) * (harness_option("HARNESS_WRONG", 0) ? 1.1F : 1);
    p.beta = READ(float, beta);
    preference promised = READ(preference, algo);
    HARNESS_REQUIRE(workspaceSizeInBytes >= promised.workspace_bytes &&
                        (uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0 &&
                        harness_is_device_memory(workspace, workspaceSizeInBytes),
                    "the workspace is too small, misaligned, or not on the device");
    for (int i = 0; i < OPERANDS; i++) {
        const layout *l = &p.layouts[i];
        HARNESS_REQUIRE(harness_is_device_memory(p.data[i], extent(l)),
                        "a matrix is not on the device");
        HARNESS_REQUIRE(((uintptr_t)p.data[i] | (size_t)l->lead * element_bytes(l)) %
                                promised.alignments[i] ==
                            0,
                        "a matrix is less aligned than the heuristic was told");
        bool is_d = i == D || (i == C && c == d && l->lead == p.layouts[D].lead);
        HARNESS_REQUIRE(
            (is_d || !harness_overlap(p.data[i], extent(l), d, extent(&p.layouts[D]))) &&
                !harness_overlap(p.data[i], extent(l), workspace, workspaceSizeInBytes),
            "a matrix overlaps D or the workspace");
    }
    harness_enqueue(stream, "matmul", multiply, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
