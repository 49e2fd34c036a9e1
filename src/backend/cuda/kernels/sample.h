/* Drawing tokens, with a block for each. It takes the contract's struct, with draws on the device.
 */
#ifndef WF_BACKEND_CUDA_KERNELS_SAMPLE_H
#define WF_BACKEND_CUDA_KERNELS_SAMPLE_H

#include "backend/cuda/kernels/kernel.h"

WF_CUDA_DECLARE wf_sample_kernel;

#endif
