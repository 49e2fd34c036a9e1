/* The types in which numbers are stored, and exact conversion between them and fp32. */
#ifndef WF_IO_DTYPE_H
#define WF_IO_DTYPE_H

#include <stddef.h>
#include <stdint.h>

typedef enum wf_dtype {
    WF_DTYPE_F32,
    WF_DTYPE_BF16,
    WF_DTYPE_F16,
    WF_DTYPE_OTHER /* listed, but reading it is an error that names its type */
} wf_dtype;

/* Names are those of safetensors: "F32", "BF16", "F16". Neither takes WF_DTYPE_OTHER. */
const char *wf_dtype_name(wf_dtype dtype);
int64_t wf_dtype_size(wf_dtype dtype);

/* The address of an array's element. It is as constant as the array was. */
static inline void *wf_dtype_at(wf_dtype dtype, const void *array, int64_t index) {
    return (char *)array + index * (dtype == WF_DTYPE_F32 ? 4 : 2);
}

wf_dtype wf_dtype_from_name(const char *name);

/* For the two 16-bit types. Narrowing rounds to nearest even, keeps a NaN a NaN, and turns what is
 * too large into an infinity. */
void wf_dtype_widen(float *out, const uint16_t *values, size_t count, wf_dtype dtype);
void wf_dtype_narrow(uint16_t *out, const float *values, size_t count, wf_dtype dtype);

/* The same, on several threads where there is enough to share. */
void wf_dtype_widen_on(float *out, const uint16_t *values, int64_t count, wf_dtype dtype,
                       int threads);
void wf_dtype_narrow_on(uint16_t *out, const float *values, int64_t count, wf_dtype dtype,
                        int threads);

/* Stores values in any of the three types, for a copy far larger than the caches: where it can, it
 * writes past them, and so does not first read what it replaces. */
void wf_dtype_stream(void *out, const float *values, size_t count, wf_dtype dtype);

/* The least magnitude that fp16 rounds to an infinity. */
#define WF_F16_OVERFLOW 65520.0F

#endif
