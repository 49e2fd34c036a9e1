/* What a tokenizer is made of, for this folder alone. */
#ifndef WF_TEXT_PARTS_H
#define WF_TEXT_PARTS_H

#include "text/decoder.h"
#include "text/files.h"
#include "text/pipeline.h"

#include <stdatomic.h>

/* What the post-processor puts around a document. Zeroed, nothing. */
typedef struct wf_frame {
    wf_ids before;
    wf_ids after;
    bool has_template;
} wf_frame;

weft_status wf_frame_read(wf_frame *out, const json_t *root);

struct weft_tokenizer {
    wf_tokenizer_files files;
    wf_bpe bpe;
    wf_added_tokens added;
    wf_pipeline pipeline;
    wf_frame frame;
    wf_decoder decoder;
    weft_tokenizer_info info;
    uint64_t fingerprint;
    atomic_bool *has_warned_of_loss; /* apart, as the one thing that changes */
};

/* Takes `files`, even on failure. `origin` names their tokenizer.json in messages. */
weft_status wf_tokenizer_from_files(weft_tokenizer **out, wf_tokenizer_files *files,
                                    const char *origin);

#endif
