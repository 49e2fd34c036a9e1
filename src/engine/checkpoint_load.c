/* Verifying one checkpoint, and filling shards from whatever pieces it was saved in. */
#include "engine/checkpoint_files.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <stdlib.h>
#include <string.h>

enum {
    BLOCK = 1 << 17, /* elements on their way from a file to a device */
    MOST_OPEN_FILES = 32
};

/* The first files that it verifies stay open, so that a small checkpoint can still be read after a
 * run has pruned it. Others are opened one at a time. */
struct wf_checkpoint {
    char *path;
    wf_manifest manifest;
    wf_safetensors **files; /* as in the manifest; NULL where not open */
    size_t open_count;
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

size_t wf_checkpoint_group_size(const wf_checkpoint *checkpoint, const char *group) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->manifest.contents.tensor_count; i++)
        count += strcmp(checkpoint->manifest.tensors[i].group, group) == 0;
    return count;
}

int64_t wf_checkpoint_rows(const wf_checkpoint *checkpoint, const char *group, const char *name) {
    const wf_manifest_tensor *stored = wf_manifest_find(&checkpoint->manifest, group, name);
    return stored && stored->shape.rank > 0 ? stored->shape.dims[0] : 0;
}

/* ---- Going through pieces, a file at a time ---- */

typedef struct visit {
    const wf_manifest_piece *piece;
    size_t tensor; /* an index, into whichever list is being gone through */
} visit;

static int compare_visits(const void *left, const void *right) {
    const wf_manifest_piece *a = ((const visit *)left)->piece, *b = ((const visit *)right)->piece;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a > b) - (a < b);
}

/* How many of these sorted visits, from the first, are to `file`. */
static size_t visits_to(size_t file, const visit *visits, size_t count) {
    size_t found = 0;
    while (found < count && visits[found].piece->file == file)
        found++;
    return found;
}

/* Close `*out` even after a failure. */
static weft_status open_file(wf_safetensors **out, const wf_checkpoint *checkpoint, size_t index) {
    const wf_manifest_file *listed = &checkpoint->manifest.files[index];
    *out = NULL;
    char *path;
    WF_TRY(wf_path_join(&path, checkpoint->path, listed->name));
    weft_status status = wf_safetensors_open(out, path);
    wf_free(path);
    if (status == WEFT_ERROR_NOT_FOUND)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is missing", listed->name);
    /* The reader's own advice is for a model that can be fetched again. */
    if (status == WEFT_ERROR_FORMAT || status == WEFT_ERROR_UNSUPPORTED)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is cut short, or its header is broken", listed->name);
    WF_TRY(status);
    if (wf_safetensors_header_checksum(*out) != listed->header_checksum)
        return wf_fail(WEFT_ERROR_FORMAT, "the header of %s does not match its checksum",
                       listed->name);
    return WEFT_OK;
}

/* ---- Verifying ---- */

static weft_status verify_piece(const wf_checkpoint *checkpoint, const wf_safetensors *file,
                                const visit *visited) {
    const wf_manifest_tensor *tensor = &checkpoint->manifest.tensors[visited->tensor];
    const wf_manifest_piece *piece = visited->piece;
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

/* `listed` is how many pieces the manifest puts in the file, and `visits` are this rank's share. */
static weft_status verify_file(wf_checkpoint *checkpoint, size_t index, size_t listed,
                               const visit *visits, size_t count) {
    wf_safetensors *file;
    weft_status status;
    WF_CHECK(open_file(&file, checkpoint, index));
    if (wf_safetensors_count(file) != listed)
        WF_CHECK(wf_fail(WEFT_ERROR_FORMAT, "%s holds %zu pieces, but the manifest lists %zu",
                         checkpoint->manifest.files[index].name, wf_safetensors_count(file),
                         listed));
    for (size_t i = 0; i < count; i++)
        WF_CHECK(verify_piece(checkpoint, file, &visits[i]));
    if (checkpoint->open_count < MOST_OPEN_FILES) {
        checkpoint->open_count++;
        checkpoint->files[index] = file;
        file = NULL;
    }
done:
    wf_safetensors_close(file);
    return status;
}

/* The first visit of a rank's share. Shares are of about equal size, and lie end to end. */
static size_t share_start(const visit *visits, size_t count, int rank, int ranks) {
    int64_t total = 0, before = 0;
    for (size_t i = 0; i < count; i++)
        total = wf_size_add(total, wf_shape_elements(&visits[i].piece->box.shape));
    size_t start = 0;
    for (; start < count && (rank == ranks || before < total / ranks * rank); start++)
        before = wf_size_add(before, wf_shape_elements(&visits[start].piece->box.shape));
    return start;
}

static weft_status verify_share(wf_checkpoint *checkpoint, visit *visits, int rank, int ranks) {
    const wf_manifest *manifest = &checkpoint->manifest;
    size_t count = 0;
    for (size_t i = 0; i < manifest->contents.tensor_count; i++)
        for (size_t p = 0; p < manifest->tensors[i].piece_count; p++)
            visits[count++] = (visit){&manifest->pieces[manifest->tensors[i].first_piece + p], i};
    qsort(visits, count, sizeof *visits, compare_visits);
    size_t share = share_start(visits, count, rank, ranks);
    size_t share_end = share_start(visits, count, rank + 1, ranks);
    for (size_t file = 0, at = 0; file < manifest->file_count; file++) {
        size_t listed = visits_to(file, visits + at, count - at), first = at < share ? share : at;
        at += listed;
        size_t end = at < share_end ? at : share_end;
        if (first < end || (listed == 0 && rank == 0))
            WF_TRY(verify_file(checkpoint, file, listed, visits + first, listed ? end - first : 0));
    }
    return WEFT_OK;
}

static weft_status open_and_verify(wf_checkpoint **out, const wf_group *ranks, const char *path) {
    WF_TRY(WF_NEW(*out, 1));
    wf_checkpoint *checkpoint = *out;
    WF_TRY(wf_text_copy(&checkpoint->path, path));
    WF_TRY(wf_manifest_load(&checkpoint->manifest, path));
    WF_TRY(WF_NEW(checkpoint->files, checkpoint->manifest.file_count));
    visit *visits;
    WF_TRY(WF_NEW(visits, checkpoint->manifest.piece_count));
    weft_status status =
        verify_share(checkpoint, visits, wf_group_rank(ranks), wf_group_size(ranks));
    wf_free(visits);
    return status;
}

weft_status wf_checkpoint_load(wf_checkpoint **out, wf_group *ranks, const char *path) {
    int other;
    weft_status status;
    WF_CHECK(wf_group_agree(ranks, open_and_verify(out, ranks, path)));
    WF_CHECK(wf_group_compare(&other, ranks, &(*out)->manifest.stamp, sizeof(wf_manifest_stamp)));
    if (other < 0)
        return WEFT_OK;
    status = wf_fail(WEFT_ERROR_IO,
                     "ranks 0 and %d find different checkpoints at %s; keep checkpoints on storage "
                     "that all hosts share",
                     other, path);
done:
    wf_checkpoint_close(*out);
    *out = NULL;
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

static weft_status read_piece(const wf_safetensors *file, const wf_manifest_piece *piece,
                              const wf_checkpoint_tensor *wanted, float *block) {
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

/* The pieces that overlap these tensors' local shards, sorted. `out` may be NULL, to count them. */
static size_t list_overlaps(visit *out, const wf_manifest *manifest,
                            const wf_checkpoint_tensor *tensors, size_t count) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        const wf_manifest_tensor *stored =
            wf_manifest_find(manifest, tensors[i].group, tensors[i].name);
        wf_box shard = wf_layout_local(&tensors[i].tensor->layout);
        for (size_t p = 0; p < stored->piece_count; p++) {
            const wf_manifest_piece *piece = &manifest->pieces[stored->first_piece + p];
            if (shared_elements(&piece->box, &shard) == 0)
                continue;
            if (out)
                out[found] = (visit){piece, i};
            found++;
        }
    }
    if (out)
        qsort(out, found, sizeof *out, compare_visits);
    return found;
}

/* A file opened after the verifying may be of a later save of the same step. */
static weft_status check_not_replaced(const wf_checkpoint *checkpoint) {
    wf_manifest_stamp now;
    WF_TRY(wf_manifest_peek(&now, checkpoint->path));
    if (now.checksum != checkpoint->manifest.stamp.checksum)
        return wf_fail(WEFT_ERROR_IO, "%s was replaced while it was being read; try again",
                       checkpoint->path);
    return WEFT_OK;
}

static weft_status read_visits(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                               const visit *visits, size_t count, float *block) {
    bool opened_any = false;
    for (size_t at = 0; at < count;) {
        size_t index = visits[at].piece->file, end = at + visits_to(index, visits + at, count - at);
        wf_safetensors *kept = checkpoint->files[index], *opened = NULL;
        weft_status status = kept ? WEFT_OK : open_file(&opened, checkpoint, index);
        for (; status == WEFT_OK && at < end; at++)
            status = read_piece(kept ? kept : opened, visits[at].piece, &tensors[visits[at].tensor],
                                block);
        wf_safetensors_close(opened);
        WF_TRY(status);
        opened_any |= !kept;
    }
    return opened_any ? check_not_replaced(checkpoint) : WEFT_OK;
}

weft_status wf_checkpoint_match(const wf_checkpoint *checkpoint,
                                const wf_checkpoint_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        WF_TRY(check_stored(checkpoint, &tensors[i]));
    return WEFT_OK;
}

weft_status wf_checkpoint_read(const wf_checkpoint *checkpoint, const wf_checkpoint_tensor *tensors,
                               size_t count) {
    WF_TRY(wf_checkpoint_match(checkpoint, tensors, count));
    const wf_manifest *manifest = &checkpoint->manifest;
    visit *visits;
    float *block = NULL;
    weft_status status;
    WF_CHECK(WF_NEW(visits, list_overlaps(NULL, manifest, tensors, count)));
    WF_CHECK(WF_NEW(block, BLOCK));
    size_t found = list_overlaps(visits, manifest, tensors, count);
    /* A file that shrank since it was verified must not pass for a refusal that changed nothing. */
    if (read_visits(checkpoint, tensors, visits, found, block) != WEFT_OK)
        status = WEFT_ERROR_IO;
done:
    wf_free(block);
    wf_free(visits);
    return status;
}
