/* Verifying one checkpoint, and filling shards from whatever pieces it was saved in. */
#include "engine/checkpoint_files.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/safetensors.h"

enum {
    BLOCK = 1 << 17 /* elements on their way from a file to a device */
};

/* The files stay open, so that what was verified is what is read, even if a run prunes it. */
struct wf_checkpoint {
    char *path;
    wf_manifest manifest;
    wf_safetensors **files; /* as in the manifest */
};

void wf_checkpoint_close(wf_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (size_t i = 0; checkpoint->files && i < checkpoint->manifest.file_count; i++)
        wf_safetensors_close(checkpoint->files[i]);
    wf_free(checkpoint->files);
    wf_manifest_release(&checkpoint->manifest);
    wf_free(checkpoint->path);
    wf_free(checkpoint);
}

const wf_checkpoint_contents *wf_checkpoint_describe(const wf_checkpoint *checkpoint) {
    return &checkpoint->manifest.contents;
}

const char *wf_checkpoint_path(const wf_checkpoint *checkpoint) {
    return checkpoint->path;
}

/* ---- Verifying ---- */

static weft_status open_file(wf_checkpoint *checkpoint, size_t index) {
    const wf_manifest_file *listed = &checkpoint->manifest.files[index];
    char *path;
    WF_TRY(wf_path_join(&path, checkpoint->path, listed->name));
    weft_status status = wf_safetensors_open(&checkpoint->files[index], path);
    wf_free(path);
    if (status == WEFT_ERROR_NOT_FOUND)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is missing", listed->name);
    /* The reader's own advice is for a model that can be fetched again. */
    if (status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is cut short, or its header is broken", listed->name);
    WF_TRY(status);
    if (wf_safetensors_header_checksum(checkpoint->files[index]) != listed->header_checksum)
        return wf_fail(WEFT_ERROR_FORMAT, "the header of %s does not match its checksum",
                       listed->name);
    return WEFT_OK;
}

static weft_status verify_piece(const wf_checkpoint *checkpoint, const wf_manifest_tensor *tensor,
                                const wf_manifest_piece *piece) {
    const wf_safetensors *file = checkpoint->files[piece->file];
    const char *file_name = checkpoint->manifest.files[piece->file].name;
    const wf_tensor_entry *entry = wf_safetensors_find(file, tensor->name);
    if (!entry || entry->dtype != tensor->dtype ||
        !wf_shape_equal(&entry->shape, &piece->box.shape))
        return wf_fail(WEFT_ERROR_FORMAT, "%s does not hold %s as the manifest describes it",
                       file_name, tensor->name);
    uint64_t checksum;
    WF_TRY(wf_safetensors_checksum(&checksum, file, entry));
    if (checksum != piece->checksum)
        return wf_fail(WEFT_ERROR_FORMAT, "%s in %s does not match its checksum", tensor->name,
                       file_name);
    return WEFT_OK;
}

static weft_status open_and_verify(wf_checkpoint *checkpoint, const char *path) {
    const wf_manifest *manifest = &checkpoint->manifest;
    WF_TRY(wf_text_copy(&checkpoint->path, path));
    WF_TRY(wf_manifest_load(&checkpoint->manifest, path));
    WF_TRY(WF_NEW(checkpoint->files, manifest->file_count));
    size_t entries = 0;
    for (size_t i = 0; i < manifest->file_count; i++) {
        WF_TRY(open_file(checkpoint, i));
        entries += wf_safetensors_count(checkpoint->files[i]);
    }
    if (entries != manifest->piece_count)
        return wf_fail(WEFT_ERROR_FORMAT, "its files hold %zu pieces, but its manifest lists %zu",
                       entries, manifest->piece_count);
    for (size_t i = 0; i < manifest->contents.tensor_count; i++) {
        const wf_manifest_tensor *tensor = &manifest->tensors[i];
        for (size_t p = 0; p < tensor->piece_count; p++)
            WF_TRY(verify_piece(checkpoint, tensor, &manifest->pieces[tensor->first_piece + p]));
    }
    return WEFT_OK;
}

weft_status wf_checkpoint_load(wf_checkpoint **out, const char *path) {
    WF_TRY(WF_NEW(*out, 1));
    weft_status status = open_and_verify(*out, path);
    if (status != WEFT_OK) {
        wf_checkpoint_close(*out);
        *out = NULL;
    }
    return status;
}

/* ---- Reading ---- */

static int64_t shared_elements(const wf_box *a, const wf_box *b) {
    wf_box overlap = wf_box_overlap(a, b);
    return wf_shape_elements(&overlap.shape);
}

static bool covers_once(const wf_manifest_piece *pieces, size_t count, const wf_box *shard) {
    int64_t covered = 0;
    for (size_t i = 0; i < count; i++) {
        wf_box part = wf_box_overlap(&pieces[i].box, shard);
        int64_t elements = wf_shape_elements(&part.shape);
        for (size_t earlier = 0; elements > 0 && earlier < i; earlier++)
            if (shared_elements(&pieces[earlier].box, &part) > 0)
                return false;
        covered += elements;
    }
    return covered == wf_shape_elements(&shard->shape);
}

static weft_status check_stored(const wf_checkpoint *checkpoint,
                                const wf_checkpoint_tensor *wanted) {
    WF_TRY(wf_checkpoint_check_placement(wanted));
    const wf_manifest *manifest = &checkpoint->manifest;
    const wf_layout *layout = &wanted->tensor->layout;
    const wf_manifest_tensor *stored = wf_manifest_find(manifest, wanted->group, wanted->name);
    if (!stored)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s has no tensor %s in group %s; it is of another model or optimizer",
                       checkpoint->path, wanted->name, wanted->group);
    if (!wf_shape_equal(&stored->shape, &layout->shape))
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s has %s of group %s with shape %s, not %s; it is of another model",
                       checkpoint->path, wanted->name, wanted->group,
                       wf_shape_describe(&stored->shape).text,
                       wf_shape_describe(&layout->shape).text);
    wf_box shard = wf_layout_local(layout);
    if (!covers_once(manifest->pieces + stored->first_piece, stored->piece_count, &shard))
        return wf_fail(WEFT_ERROR_FORMAT, "%s: the pieces of %s in group %s overlap or leave a gap",
                       checkpoint->path, wanted->name, wanted->group);
    return WEFT_OK;
}

static wf_box relative_to(wf_box box, const wf_box *frame) {
    for (int d = 0; d < box.shape.rank; d++)
        box.offsets[d] -= frame->offsets[d];
    return box;
}

/* Puts elements [first, first + count) of `box`, a box of the local shard, in their places. */
static void scatter(const wf_tensor *tensor, const wf_shape *shard, const wf_box *box,
                    const float *values, int64_t first, int64_t count) {
    int64_t run = wf_box_run(box, shard);
    for (int64_t done = 0; done < count;) {
        int64_t index = first + done, length = wf_min(count - done, run - index % run);
        wf_tensor_write_local(tensor, values + done, wf_box_locate(box, shard, index), length);
        done += length;
    }
}

static weft_status read_piece(const wf_checkpoint *checkpoint, const wf_manifest_piece *piece,
                              const wf_checkpoint_tensor *wanted, float *block) {
    const wf_safetensors *file = checkpoint->files[piece->file];
    const wf_tensor_entry *entry = wf_safetensors_find(file, wanted->name);
    wf_box shard = wf_layout_local(&wanted->tensor->layout);
    wf_box overlap = wf_box_overlap(&piece->box, &shard);
    wf_box in_piece = relative_to(overlap, &piece->box), in_shard = relative_to(overlap, &shard);
    int64_t elements = wf_shape_elements(&overlap.shape);
    for (int64_t first = 0; first < elements; first += BLOCK) {
        int64_t count = wf_min(BLOCK, elements - first);
        WF_TRY(wf_safetensors_read(block, file, entry, &in_piece, first, count));
        scatter(wanted->tensor, &shard.shape, &in_shard, block, first, count);
    }
    return WEFT_OK;
}

weft_status wf_checkpoint_read(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                               size_t count) {
    for (size_t i = 0; i < count; i++)
        WF_TRY(check_stored(checkpoint, &tensors[i]));
    const wf_manifest *manifest = &checkpoint->manifest;
    float *block;
    WF_TRY(WF_NEW(block, BLOCK));
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < count; i++) {
        const wf_manifest_tensor *stored =
            wf_manifest_find(manifest, tensors[i].group, tensors[i].name);
        for (size_t p = 0; p < stored->piece_count; p++)
            WF_CHECK(read_piece(checkpoint, &manifest->pieces[stored->first_piece + p], &tensors[i],
                                block));
    }
done:
    wf_free(block);
    /* A file that shrank since it was verified must not pass for a refusal that changed nothing. */
    return status == WEFT_OK ? WEFT_OK : WEFT_ERROR_IO;
}
