/* Moving a bucket's gradients to their owners, and the directions back.
 *
 * Ranks that differ only along the table's shard axes hold every gradient between them, so the
 * gradients travel among those alone, in one all-to-all. The directions return in another, and an
 * all-gather along the copy axes then shares them. A collective of one rank sends nothing. */
#ifndef WF_OPTIM_BLOCK_EXCHANGE_H
#define WF_OPTIM_BLOCK_EXCHANGE_H

#include "optim/block_table.h"

typedef struct wf_block_exchange wf_block_exchange;

typedef enum wf_exchange_leg {
    WF_GRADIENTS_TO_OWNERS,
    WF_DIRECTIONS_TO_SHARDS,
    WF_DIRECTIONS_TO_COPIES,
    WF_EXCHANGE_LEGS
} wf_exchange_leg;

/* What one rank needs for a step's exchanges. */
typedef struct wf_exchange_needs {
    int64_t buffer_bytes, buckets;
    int64_t bytes_sent[WF_EXCHANGE_LEGS];
} wf_exchange_needs;

/* It allocates nothing on a device, and the mesh need not be connected. */
weft_status wf_block_exchange_measure(wf_exchange_needs *out, const wf_block_table *table,
                                      int owner);

/* The groups are along the table's shard axes and its copy axes. Not collective. */
weft_status wf_block_exchange_open(wf_block_exchange **out, const wf_block_table *table,
                                   wf_group *shard_ranks, wf_group *copy_ranks, wf_device *device);
void wf_block_exchange_close(wf_block_exchange *exchange);

/* Collective. `*blocks` then holds the gradients of the bucket's blocks that this rank owns, each
 * dense, end to end. `gradients` is by parameter. */
weft_status wf_block_exchange_collect(float **blocks, wf_block_exchange *exchange,
                                      wf_block_range bucket, const wf_tensor *gradients);

/* Collective. Whatever the owners have left there replaces those gradients, on every rank. */
weft_status wf_block_exchange_return(wf_block_exchange *exchange, wf_block_range bucket,
                                     const wf_tensor *gradients);

#endif
