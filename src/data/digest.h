/* 128-bit digests of content, which name and guard what the cache holds. */
#ifndef WF_DATA_DIGEST_H
#define WF_DATA_DIGEST_H

#include "base/error.h"

typedef struct wf_digest {
    uint64_t high;
    uint64_t low;
} wf_digest;

typedef struct XXH3_state_s wf_hasher;

weft_status wf_hasher_open(wf_hasher **out);
void wf_hasher_close(wf_hasher *hasher);

void wf_hasher_add(wf_hasher *hasher, const void *bytes, size_t size);
void wf_hasher_add_number(wf_hasher *hasher, uint64_t number);
void wf_hasher_add_text(wf_hasher *hasher, const char *text);
void wf_hasher_add_digest(wf_hasher *hasher, wf_digest digest);

/* Of all that has been added so far. */
wf_digest wf_hasher_digest(const wf_hasher *hasher);

/* Reads the file in constant memory, with a progress line if it is large. */
weft_status wf_digest_file(wf_digest *out, const char *path);

bool wf_digest_equal(wf_digest a, wf_digest b);

#endif
