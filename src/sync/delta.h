/* Lossless differences between two versions of the same tensors.
 *
 * After an 8-byte signature, a 4-byte format number and the two digests, each tensor of the target,
 * by name, follows in chunks of 2^18 elements. A chunk is the number of elements that changed and,
 * if any did, zstd frames that each follow their size: the gaps between those elements, then each
 * byte of their differences. A gap is a byte, where 255 adds that many and goes on. A difference is
 * that of the bit patterns, with its sign in the lowest bit. Numbers are 4 bytes, little-endian. */
#ifndef WF_SYNC_DELTA_H
#define WF_SYNC_DELTA_H

#include "sync/weights.h"

/* Whether the two have tensors of the same names, types and shapes. */
bool wf_delta_is_possible(const weft_weights *target, const weft_weights *base);

/* `*out` is left empty if there is no delta that is smaller than the target's tensors. */
weft_status wf_delta_make(wf_buffer *out, const weft_weights *target, const weft_weights *base,
                          int threads);

/* Fills the target's tensors. A delta can make them wrong, which their checksums then show, but it
 * cannot reach other memory, or take more than a fixed amount. */
weft_status wf_delta_apply(const weft_weights *target, const weft_weights *base,
                           const unsigned char *delta, int64_t size, int threads);

#endif
