/* Islands in a checkpoint, whose groups and state docs/diloco.md sets out. Without islands, these
 * leave what they are given as it is. */
#ifndef WF_ENGINE_ISLANDS_SAVING_H
#define WF_ENGINE_ISLANDS_SAVING_H

#include "engine/snapshot.h"

/* Zeroed, it is empty. */
typedef struct wf_tensor_list {
    wf_checkpoint_tensor *items;
    size_t count;

    /* What items point to, where that is not the engine's own. */
    wf_tensor *views;
    wf_names groups;
} wf_tensor_list;

void wf_tensor_list_release(wf_tensor_list *list);

/* Turns the list of one island's tensors into that of all the islands', with the outer optimizer's.
 * `are_apart` says that they have weights of their own. */
weft_status wf_islands_widen_list(wf_tensor_list *list, const weft_engine *engine, bool are_apart);

/* Collective. Adds every island's state to this island's. */
weft_status wf_islands_write_state(json_t *state, weft_engine *engine);

/* Whether a key of a saved state is true for any island. All have the groups that one needs. */
bool wf_any_island_has(const json_t *state, const char *key);

/* As wf_snapshot_read, of this island's state. It refuses another number of islands. */
weft_status wf_islands_read_state(wf_snapshot *out, const json_t *state, const weft_engine *engine);

/* Once the tensors of that snapshot's checkpoint are in place. */
void wf_islands_adopt(weft_engine *engine, const wf_snapshot *snapshot);

/* If the checkpoint was saved between outer steps, replaces these tensors of group "model" by the
 * mean of the islands' own, bit for bit as the islands would have taken it. */
weft_status wf_islands_read_merged(const wf_checkpoint *checkpoint, const wf_tensor_list *weights);

#endif
