/* A collective on device memory, and the links of a device that does them itself. */
#ifndef WF_BACKEND_COLLECTIVE_H
#define WF_BACKEND_COLLECTIVE_H

#include "backend/kernels.h"

typedef enum wf_collective_kind {
    WF_ALL_REDUCE,     /* sums `count` elements of `receive`, in place; all get the same bits */
    WF_ALL_GATHER,     /* this rank's `send` goes to every rank's `receive` */
    WF_REDUCE_SCATTER, /* `receive` gets the sum of every rank's part of `send` for this rank */
    WF_ALL_TO_ALL,     /* part i of `send` goes to rank i */
    WF_COLLECTIVE_KINDS
} wf_collective_kind;

/* A buffer of parts has one for each rank, end to end. Counts may be 0 and may differ, and a
 * buffer may hold up to INT_MAX elements. Buffers do not overlap, except that an all-gather's
 * `send` and a reduce-scatter's `receive` may be this rank's part of the other, which saves a copy.
 */
typedef struct wf_collective {
    wf_collective_kind kind;
    const void *send;
    void *receive;
    int64_t count;                 /* all-reduce */
    const int64_t *send_counts;    /* [size]: reduce-scatter, all-to-all */
    const int64_t *receive_counts; /* [size]: all-gather, all-to-all */
    float *scratch;                /* wf_collective_scratch floats, whatever the type */
    wf_dtype type;                 /* of `send` and `receive` */
} wf_collective;

/* This device's place in a group of them. It lasts until the device closes. */
typedef struct wf_link wf_link;

/* What one rank makes and every rank of the group joins with. */
typedef struct wf_invitation {
    unsigned char bytes[128];
} wf_invitation;

/* Failures stick in the device. `key` is the caller's name for a group. */
typedef struct wf_link_methods {
    wf_link *(*find)(wf_device *device, uint64_t key); /* NULL before it has been joined */
    void (*invite)(wf_invitation *out, wf_device *device);

    /* Collective. From then on, the device fails if the host has to wait `timeout` seconds for it.
     */
    wf_link *(*join)(wf_device *device, uint64_t key, const wf_invitation *invitation, int rank,
                     int size, double timeout);

    /* A collective runs after the kernels that came before `start`, and those after `follow` wait
     * for it. The host waits at neither. */
    int (*start)(wf_device *device, const wf_link *link, const wf_collective *collective);
    void (*follow)(wf_device *device, int ticket);
} wf_link_methods;

#endif
