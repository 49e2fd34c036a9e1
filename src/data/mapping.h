/* A file mapped for reading, of which only the parts read last stay resident. */
#ifndef WF_DATA_MAPPING_H
#define WF_DATA_MAPPING_H

#include "base/error.h"

enum {
    WF_RESIDENT_WINDOWS = 4
};

/* Zeroed, it is closed. */
typedef struct wf_mapping {
    const unsigned char *bytes;
    int64_t size;
    uintptr_t windows[WF_RESIDENT_WINDOWS]; /* the addresses of those in use, or 0 */
    int oldest;
} wf_mapping;

weft_status wf_mapping_open(wf_mapping *out, const char *folder, const char *name);
void wf_mapping_close(wf_mapping *mapping);

/* The bytes at [offset, offset + size), which must be inside the file, for reading at once. */
const unsigned char *wf_mapping_at(wf_mapping *mapping, int64_t offset, int64_t size);

#endif
