/* A group of ranks, and the collectives among them. A group of one needs no MPI, and behaves like
 * any other.
 *
 * One thread uses a group at a time, and its ranks start their collectives in the same order. The
 * wait for an all-reduce starts its second half, so it too has its place in that order.
 * Different groups may be used from different threads. */
#ifndef WF_SPMD_GROUP_H
#define WF_SPMD_GROUP_H

#include "backend/device.h"

#include <weft/world.h>

typedef struct wf_group wf_group;

int wf_group_rank(const wf_group *group);
int wf_group_size(const wf_group *group);

/* Collective. The same ranks on a new communicator, for another thread or purpose. */
weft_status wf_group_duplicate(wf_group **out, wf_group *group);
void wf_group_close(wf_group *group);

/* The world's own group, for the thread that calls the public functions. `world` may be NULL. */
wf_group *wf_world_group(weft_world *world);

/* Among the world's ranks that share this host's memory. */
int wf_world_local_rank(const weft_world *world);
int wf_world_local_size(const weft_world *world);

/* As wf_system_threads, but by default only this rank's share of the host's cores. Warns when they
 * are badly used. */
int wf_world_threads(const weft_world *world, int64_t requested);

/* ---- Tensors in device memory, without blocking ---- */

/* Both read only the kind and the counts, so they also serve a plan. */
int64_t wf_collective_scratch(const wf_collective *collective, int rank, int size);
int64_t wf_collective_bytes_sent(const wf_collective *collective, int rank, int size);

/* Refuses a buffer of more elements than a collective among `size` ranks can take. */
weft_status wf_collective_check_size(int64_t elements, int size);

/* One collective at a time, on one group; reusable, and it allocates nothing once open.
 * Opening is not collective. Closing waits for what is in flight, unless a rank is lost. */
typedef struct wf_request wf_request;

weft_status wf_request_open(wf_request **out, wf_group *group, wf_device *device);
void wf_request_close(wf_request *request);

/* The counts are copied. The buffers are the request's until the wait returns. Sums are taken in
 * one order: that of the ranks, unless the device has links of its own. A failure to start comes
 * back from the wait. With nothing started, the wait returns WEFT_OK. */
void wf_request_start(wf_request *request, const wf_collective *collective);
weft_status wf_request_wait(wf_request *request);

/* Starts and waits. */
weft_status wf_request_run(wf_request *request, const wf_collective *collective);

/* Gathers a pass's or a step's results where they are. `parts` is [size, floats], with this rank's
 * filled in. The floats are only moved, so they may hold other bits. It counts as a small thing. */
weft_status wf_request_gather_results(wf_request *request, void *parts, int64_t floats);

/* Lets every outstanding collective advance. It costs next to nothing when there is none. */
void wf_collectives_progress(void);

/* The device's status. Other ranks' devices that are linked to a failed one would wait for it in
 * vain, and their hosts for them, so there a failure ends the job as a lost rank does. */
weft_status wf_group_check_device(const wf_group *group, wf_device *device);

/* ---- Small things on the host, blocking ---- */

/* `sizes` is [size], in bytes, and `out` takes the parts end to end. NULL: all have `size` bytes.
 */
weft_status wf_group_gather_bytes(void *out, wf_group *group, const void *mine, int64_t size,
                                  const int64_t *sizes);
weft_status wf_group_broadcast(wf_group *group, void *bytes, int64_t size, int root);

/* In place, in the order of the ranks. A NaN on any rank is the result. */
weft_status wf_group_sum(wf_group *group, double *values, int count);
weft_status wf_group_max(wf_group *group, double *values, int count);

/* As weft_world_agree. Once a rank is lost it returns that failure at once. */
weft_status wf_group_agree(wf_group *group, weft_status status);

/* Whether every rank has these same bytes; if not, `*other` is the lowest whose differ from rank
 * 0's, and else -1. */
weft_status wf_group_compare(int *other, wf_group *group, const void *bytes, size_t size);

#endif
