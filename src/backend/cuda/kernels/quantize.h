/* Block-wise int8, with a thread for each group. Both take the contract's own structs. */
#ifndef WF_BACKEND_CUDA_KERNELS_QUANTIZE_H
#define WF_BACKEND_CUDA_KERNELS_QUANTIZE_H

#include "backend/cuda/kernels/kernel.h"

WF_CUDA_DECLARE wf_quantize_kernel, wf_dequantize_kernel;

#endif
