/* The head, a chunk of targets at a time: their rows, their logits, the scores, and back. */
#include "backend/cuda/host/entries.h"

#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/softmax.h"

/* Each chunk reads and writes all of the weight's gradient, so chunks should be long. */
enum {
    MOST_CHUNK_ROWS = 4096,
    SHARE_OF_MEMORY = 32 /* the logits take at most one part in this many */
};

typedef struct chunking {
    int64_t rows;   /* at most, in a chunk */
    int64_t stride; /* of the logits: rows are 16-byte aligned whatever the vocabulary */
    int64_t logit_bytes;
} chunking;

static chunking chunking_of(const wf_cuda *cuda, const wf_head_args *args) {
    int64_t stride = wf_round_up(args->vocab, WF_GROUP);
    int64_t row_bytes = wf_cuda_bytes(wf_max(stride, 1), args->type);
    int64_t room = wf_max(cuda->total_memory / SHARE_OF_MEMORY / row_bytes, 1);
    int64_t rows = wf_min(wf_max(args->count, 1), wf_min(room, MOST_CHUNK_ROWS));
    return (chunking){rows, stride, wf_round_up(rows * row_bytes, WF_CUDA_ALIGNMENT)};
}

int64_t wf_cuda_head_workspace(const wf_device *device, const wf_head_args *args) {
    chunking chunks = chunking_of((const wf_cuda *)device, args);
    return chunks.logit_bytes + wf_cuda_bytes(chunks.rows * args->width, args->type);
}

static void run_chunk(wf_cuda *cuda, const wf_head_args *args, const chunking *chunks,
                      int64_t first, int64_t count) {
    wf_dtype type = args->type;
    int64_t width = args->width, vocab = args->vocab, stride = chunks->stride;
    void *logits = args->workspace, *rows = (char *)logits + chunks->logit_bytes;
    wf_gather_args pick = {rows, args->x, args->rows + first, count, width, args->tokens, 0, type};
    wf_cuda_gather(&cuda->device, &pick);
    wf_cuda_multiply(cuda,
                     &(wf_matmul_args){logits, rows, args->weight, NULL, count, vocab, width,
                                       .transpose_b = true, .type = type, .out_type = type},
                     0, stride);
    wf_score_parameters score = {*args, logits, first, stride};
    WF_CUDA_LAUNCH(cuda, wf_score_kernel, type, score, count);
    if (!args->d_x)
        return;
    const float *so_far = args->accumulate || first > 0 ? args->d_weight : NULL;
    if (args->d_weight)
        wf_cuda_multiply(cuda,
                         &(wf_matmul_args){args->d_weight, logits, rows, so_far, vocab, width,
                                           count, .transpose_a = true, .type = type},
                         stride, 0);
    wf_cuda_multiply(cuda,
                     &(wf_matmul_args){rows, logits, args->weight, NULL, count, width, vocab,
                                       .type = type, .out_type = type},
                     stride, 0);
    pick.out = args->d_x;
    pick.table = rows;
    WF_CUDA_LAUNCH(cuda, wf_scatter_kernel, type, pick, wf_blocks_of_groups(count, width));
}

void wf_cuda_head(wf_device *device, const wf_head_args *args) {
    wf_cuda *cuda = wf_cuda_of(device);
    if (args->d_x)
        wf_cuda_zero(cuda, args->d_x, wf_cuda_bytes(args->tokens * args->width, args->type));
    if (args->d_x && args->d_weight && args->count == 0 && !args->accumulate)
        wf_cuda_zero(cuda, args->d_weight, wf_cuda_bytes(args->vocab * args->width, WF_DTYPE_F32));
    chunking chunks = chunking_of(cuda, args);
    int64_t chunk_count = wf_max(wf_divide_up(args->count, chunks.rows), 1);
    int64_t rows = wf_min(wf_round_up(wf_divide_up(args->count, chunk_count), 128), chunks.rows);
    for (int64_t first = 0; first < args->count; first += rows)
        run_chunk(cuda, args, &chunks, first, wf_min(rows, args->count - first));
}

void wf_cuda_log_softmax(wf_device *device, const wf_log_softmax_args *args) {
    WF_CUDA_LAUNCH(wf_cuda_of(device), wf_log_softmax_kernel, args->type, *args, args->rows);
}
