/* A device: memory and the kernels that work on it. One thread uses it at a time. */
#ifndef WF_BACKEND_DEVICE_H
#define WF_BACKEND_DEVICE_H

#include "backend/collective.h"
#include "base/text.h"

typedef struct wf_device_methods {
    /* Zeroed and 64-byte aligned. The host must not read or write it directly. */
    weft_status (*allocate)(void **out, wf_device *device, int64_t bytes);
    void (*release)(wf_device *device, void *memory, int64_t bytes);
    int64_t (*available_memory)(const wf_device *device);

    /* Takes the pages of a tensor that has been allocated and not yet used, each near a thread that
     * will work on it. NULL where all memory is equally near. */
    void (*place)(wf_device *device, void *memory, int64_t bytes);

    /* Kernels and copies take effect in the order of their calls, perhaps after those return. The
     * host's memory is done with when these two return. */
    void (*upload)(wf_device *device, void *to, const void *host, int64_t bytes);
    void (*download)(wf_device *device, void *host, const void *from, int64_t bytes);

    /* A download that the host does not wait for. `host` is the device's until has_arrived says yes
     * to the ticket, and then everything that was queued before it has run. After a failure, it
     * says yes. */
    int64_t (*start_download)(wf_device *device, void *host, const void *from, int64_t bytes);
    bool (*has_arrived)(wf_device *device, int64_t ticket);

    /* Until every kernel has run. */
    void (*wait)(wf_device *device);

    /* The first failure that has shown so far. It is final: the device does nothing more, and its
     * downloads give zeros. So ask before acting on one. */
    weft_status (*status)(wf_device *device);

    void (*close)(wf_device *device);
} wf_device_methods;

/* A back end's own state follows this, its first member. */
struct wf_device {
    const wf_device_methods *methods;
    const wf_kernels *kernels;
    const wf_link_methods *links; /* NULL where MPI does the collectives */
    const char *kind;             /* devices of one kind round alike: "avx512" */
    int threads;                  /* of the host */
    bool is_host; /* the host may touch its memory after all, and its kernels read the host's */
    bool multiplies_by_tiles; /* as a GPU does; kernels.h says what that gives up */
    char description[64];     /* "cpu (avx512, 8 threads)" */
};

/* `isa` is "avx512", "avx2", "neon" or "c". NULL takes WEFT_ISA or else the best that the processor
 * has. One that is unknown or that the processor lacks is WEFT_ERROR_SETTINGS. */
weft_status wf_cpu_open(wf_device **out, int threads, const char *isa);

/* Appends those that are built in, and the one that NULL takes: "avx512 avx2 c (avx2 in use)". */
weft_status wf_cpu_describe_isas(wf_buffer *out);

/* WEFT_ERROR_NOT_FOUND says why the machine has no GPU; another failure, why Weft cannot use it. */
weft_status wf_cuda_count(int *out);
weft_status wf_cuda_open(wf_device **out, int index, int threads);

#endif
