/* Moving a tensor from one layout to any other on the same mesh. */
#ifndef WF_SPMD_RESHARD_H
#define WF_SPMD_RESHARD_H

#include "spmd/tensor.h"

/* Whether any rank needs anything from another. Every rank finds the same, without talking. */
bool wf_reshard_communicates(const wf_layout *to, const wf_layout *from);

/* Collective over the mesh if it communicates, and then ranks agree on failures. `to` must hold
 * zeros. No way sends fewer bytes, given that the terms of a sum that stays partial stay apart. */
weft_status wf_reshard(const wf_tensor *to, const wf_tensor *from);

#endif
