/* The manifest of a version of the weights. No search finds a checksum, so one that lacks nothing
 * else is sealed afresh, as whoever made it up could have done. */
#include "fuzz.h"

#include "sync/weights.h"

#include <string.h>

static weft_status look_in(const char *folder, void *user) {
    (void)folder;
    (void)user;
    return WEFT_OK;
}

/* Fills what a download would, which may be as large as the manifest says. */
static weft_status receive(const wf_buffer *text, const wf_sync_contents *contents) {
    for (size_t i = 0; i < contents->file_count; i++)
        if (contents->files[i].bytes > 1 << 16)
            return WEFT_OK;
    weft_weights *weights;
    assert_ok(wf_weights_allocate(&weights, text->data, text->length));
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const wf_sync_tensor *t =
            wf_sync_find_tensor(weights->read, contents->tensors[i].entry.name);
        assert_non_null(t);
        assert_in_range(t->offset + t->bytes, 1, contents->files[t->file].bytes);
        memset(wf_weights_at(weights, t), 1, (size_t)t->bytes);
    }
    (void)wf_weights_verify(weights, 1);
    weft_status status = wf_weights_with_folder(weights, look_in, NULL);
    weft_weights_free(weights);
    return status;
}

static weft_status run(wf_bytes input) {
    wf_sync_manifest manifest;
    wf_buffer sealed = {0};
    weft_status status = wf_sync_manifest_parse(&manifest, input.data, input.length);
    if (manifest.digest[0]) {
        assert_ok(wf_sync_manifest_format(&sealed, &manifest.contents));
        status = receive(&sealed, &manifest.contents);
    }
    wf_buffer_release(&sealed);
    wf_sync_manifest_release(&manifest);
    return status;
}

const fuzz_target fuzz_sync = {"sync", run};
