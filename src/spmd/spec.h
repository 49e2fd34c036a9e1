/* Layouts as people write and read them. */
#ifndef WF_SPMD_SPEC_H
#define WF_SPMD_SPEC_H

#include "base/text.h"
#include "spmd/tensor.h"

#include <weft/tensor.h>

/* From the arguments of a public function, which it checks. */
weft_status wf_layout_parse(wf_layout *out, const wf_mesh *mesh, size_t dimensions,
                            const int64_t *shape, const weft_spec *spec);

/* These append. After the first two, `out->data` is a string even if there are no axes. */
weft_status wf_layout_write_split(wf_buffer *out, const wf_layout *layout, int dim); /* "x,y" */
weft_status wf_layout_write_partial(wf_buffer *out, const wf_layout *layout);
weft_status wf_mesh_write(wf_buffer *out, const wf_mesh *mesh); /* "x=2, y=3" */

/* One line, such as "[5, 6] on (x=2, y=3), split (x, -), partial over y". */
weft_status wf_layout_write(wf_buffer *out, const wf_layout *layout);

/* That line, then a grid of the shards: the last dimension across, and the others down. */
weft_status wf_layout_draw(wf_buffer *out, const wf_layout *layout);

#endif
