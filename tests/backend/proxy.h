/* Lets the kernel cases, which work in the host's memory and in fp32, run on a GPU or in bf16.
 *
 * For each call it copies the trial's buffers that the call names to the device, narrowing those
 * that take the call's type, and afterwards copies them back. */
#ifndef WF_TESTS_BACKEND_PROXY_H
#define WF_TESTS_BACKEND_PROXY_H

#include "backend/cases.h"

typedef struct proxy {
    wf_device device;
    wf_device *target;
    wf_dtype type;
    bool wide_products; /* in bf16, matmuls give fp32 */
    trial *trial;
} proxy;

/* Two tests, whose state points to the type. */
#define test_in(test, name, type)                                                                  \
    {                                                                                              \
#test " in " name, test, NULL, NULL, &(wf_dtype) {                                         \
            type                                                                                   \
        }                                                                                          \
    }
#define test_in_both_types(test)                                                                   \
    test_in(test, "fp32", WF_DTYPE_F32), test_in(test, "bf16", WF_DTYPE_BF16)

/* Takes the device. */
void proxy_open(proxy *out, wf_device *target, wf_dtype type);
void proxy_close(proxy *p);

/* Runs a case in `*t`, whose other fields say how. */
void proxy_run(proxy *p, trial *t, const kernel_case *c);

/* Runs a small case with a NaN in each of its inputs in turn. */
void proxy_check_nans(proxy *p, const kernel_case *c);

#endif
