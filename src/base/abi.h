/* Crossing the public boundary with size-prefixed structs, whose size may be an older or a newer
 * header's. Inside Weft a struct always has the library's own size. */
#ifndef WF_BASE_ABI_H
#define WF_BASE_ABI_H

#include "base/error.h"

/* Copies the caller's struct into `local`, with zeros for what it lacks; NULL gives all zeros. A
 * larger struct is accepted only if it sets nothing that this library does not know. */
#define WF_STRUCT_IN(local, callers) wf_struct_in(&(local), sizeof(local), callers, #callers)
weft_status wf_struct_in(void *local, size_t local_size, const void *callers, const char *name);

/* Fills as much of the caller's struct as it has, and zeroes what this library does not know. */
#define WF_STRUCT_OUT(callers, local) wf_struct_out(callers, &(local), sizeof(local), #callers)
weft_status wf_struct_out(void *callers, const void *local, size_t local_size, const char *name);

#endif
