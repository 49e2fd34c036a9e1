/* Writing this rank's pieces, a file for each group, and the manifest that lists every rank's. */
#include "engine/checkpoint_files.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <limits.h>
#include <string.h>

#define GROUP_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_-."

/* All that rank 0 must be told of a piece. Its box follows from the layout. */
typedef struct receipt {
    uint64_t checksum, header_checksum;
} receipt;

typedef struct storing {
    wf_group *ranks;
    const wf_checkpoint_contents *contents;
    float *const *copies;
    size_t *group_starts; /* for each tensor, the first of its group */
    receipt *receipts;    /* [ranks, tensors] */

    /* Of the file being written, for each entry. */
    size_t *members; /* its index in the contents */
    wf_tensor_entry *entries;
    uint64_t *checksums;

    /* Rank 0's. */
    wf_manifest manifest;
    wf_names file_names;
    size_t *file_numbers; /* [ranks, tensors], at a group's start: its file's index plus 1, or 0 */
    size_t file_capacity, piece_capacity;
} storing;

weft_status wf_checkpoint_check_placement(const wf_checkpoint_tensor *tensor) {
    const wf_layout *layout = &tensor->tensor->layout;
    for (int a = 0; a < layout->mesh->axis_count; a++)
        if (layout->placements[a].kind == WF_PARTIAL && layout->mesh->axes[a].size > 1)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "%s of group %s is a sum not yet taken over the axis %s, which a "
                           "checkpoint cannot hold",
                           tensor->name, tensor->group, layout->mesh->axes[a].name);
    return WEFT_OK;
}

weft_status wf_checkpoint_check(const wf_checkpoint_contents *contents) {
    if (contents->step < 0 || contents->micro_step < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a checkpoint's step cannot be negative");
    if (contents->metadata && !wf_json_is_utf8(contents->metadata))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a checkpoint's metadata must be UTF-8 text");
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const char *group = contents->tensors[i].group;
        if (group[0] == '\0' || group[strspn(group, GROUP_LETTERS)] != '\0')
            return wf_fail(WEFT_ERROR_ARGUMENT, "the group \"%s\" cannot name a file", group);
        WF_TRY(wf_checkpoint_check_placement(&contents->tensors[i]));
    }
    return WEFT_OK;
}

/* ---- Who writes what ---- */

/* Ranks that hold the same shard cut it further, by rows. False when this rank is left nothing. */
static bool owned_box(wf_box *out, const wf_layout *layout) {
    wf_layout cut = *layout;
    for (int a = 0; a < cut.mesh->axis_count; a++)
        if (cut.placements[a].kind == WF_REPLICATED)
            cut.placements[a] = (wf_placement){WF_SPLIT, .dim = 0, .depth = INT_MAX};
    *out = wf_layout_local(&cut);
    return cut.shape.rank == 0 ? wf_layout_is_owner(layout) : wf_shape_elements(&out->shape) > 0;
}

wf_owned_range wf_checkpoint_owned(const wf_layout *layout) {
    wf_box shard = wf_layout_local(layout), piece;
    if (!owned_box(&piece, layout))
        return (wf_owned_range){0};
    int64_t count = wf_shape_elements(&piece.shape);
    int64_t row = piece.shape.rank == 0 ? 1 : count / piece.shape.dims[0];
    return (wf_owned_range){(piece.offsets[0] - shard.offsets[0]) * row, count};
}

static weft_status name_file(char **out, const storing *job, size_t tensor, int rank) {
    const char *group = job->contents->tensors[tensor].group;
    return wf_group_size(job->ranks) == 1 ? wf_text_format(out, "%s.safetensors", group)
                                          : wf_text_format(out, "%s-%05d.safetensors", group, rank);
}

static size_t cell(const storing *job, int rank, size_t tensor) {
    return (size_t)rank * job->contents->tensor_count + tensor;
}

/* ---- This rank's files ---- */

static weft_status give_values(float *out, size_t entry, int64_t first, int64_t count, void *user) {
    const storing *job = user;
    size_t index = job->members[entry];
    const wf_tensor *tensor = job->contents->tensors[index].tensor;
    if (job->copies)
        memcpy(out, job->copies[index] + first, (size_t)count * sizeof *out);
    else
        wf_tensor_read_local(out, tensor, wf_checkpoint_owned(&tensor->layout).first + first,
                             count);
    return job->copies ? WEFT_OK : wf_tensor_status(tensor);
}

/* Lists this rank's pieces of a group as the next file's entries, and counts them. */
static size_t list_group(storing *job, size_t start) {
    size_t count = 0;
    for (size_t i = start; i < job->contents->tensor_count; i++) {
        const wf_checkpoint_tensor *given = &job->contents->tensors[i];
        wf_box box;
        if (job->group_starts[i] != start || !owned_box(&box, &given->tensor->layout))
            continue;
        job->entries[count] = (wf_tensor_entry){given->name, WF_DTYPE_F32, box.shape};
        job->members[count++] = i;
    }
    return count;
}

static weft_status store_group(storing *job, const char *draft, size_t start) {
    size_t count = list_group(job, start);
    if (count == 0)
        return WEFT_OK;
    int rank = wf_group_rank(job->ranks);
    char *name, *path = NULL;
    wf_safetensors *written = NULL;
    weft_status status;
    WF_CHECK(name_file(&name, job, start, rank));
    WF_CHECK(wf_path_join(&path, draft, name));
    WF_CHECK(wf_safetensors_write(job->checksums, path, job->entries, count, give_values, job));
    /* Opening it also proves that its header and its size agree. */
    WF_CHECK(wf_safetensors_open(&written, path));
    for (size_t i = 0; i < count; i++)
        job->receipts[cell(job, rank, job->members[i])] =
            (receipt){job->checksums[i], wf_safetensors_header_checksum(written)};
done:
    wf_safetensors_close(written);
    wf_free(path);
    wf_free(name);
    return status;
}

static weft_status store_files(storing *job, const char *draft) {
    const wf_checkpoint_tensor *tensors = job->contents->tensors;
    size_t count = job->contents->tensor_count;
    WF_TRY(WF_NEW(job->group_starts, count));
    WF_TRY(WF_NEW(job->receipts, cell(job, wf_group_size(job->ranks), 0)));
    WF_TRY(WF_NEW(job->members, count));
    WF_TRY(WF_NEW(job->entries, count));
    WF_TRY(WF_NEW(job->checksums, count));
    for (size_t i = 0; i < count; i++)
        while (strcmp(tensors[job->group_starts[i]].group, tensors[i].group) != 0)
            job->group_starts[i]++;
    for (size_t i = 0; i < count; i++)
        if (job->group_starts[i] == i)
            WF_TRY(store_group(job, draft, i));
    return WEFT_OK;
}

/* ---- The manifest ---- */

/* The index of the file that holds a rank's piece of a tensor, listed when it is first needed. */
static weft_status find_file(size_t *out, storing *job, size_t tensor, int rank) {
    wf_manifest *manifest = &job->manifest;
    size_t *number = &job->file_numbers[cell(job, rank, job->group_starts[tensor])];
    if (*number == 0) {
        char *name;
        WF_TRY(WF_RESERVE(manifest->files, job->file_capacity, manifest->file_count + 1));
        WF_TRY(name_file(&name, job, tensor, rank));
        weft_status status = wf_names_add(&job->file_names, name);
        wf_free(name);
        WF_TRY(status);
        manifest->files[manifest->file_count] =
            (wf_manifest_file){job->file_names.items[manifest->file_count],
                               job->receipts[cell(job, rank, tensor)].header_checksum};
        *number = ++manifest->file_count;
    }
    *out = *number - 1;
    return WEFT_OK;
}

static weft_status list_tensor(storing *job, size_t index) {
    wf_manifest *manifest = &job->manifest;
    const wf_checkpoint_tensor *given = &job->contents->tensors[index];
    const wf_mesh *own = given->tensor->layout.mesh;
    wf_layout layout = given->tensor->layout;
    wf_manifest_tensor *listed = &manifest->tensors[index];
    *listed = (wf_manifest_tensor){given->group, given->name, WF_DTYPE_F32, layout.shape,
                                   .first_piece = manifest->piece_count};
    for (int rank = 0; rank < wf_group_size(job->ranks); rank++) {
        wf_mesh peer = rank == 0 ? *own : wf_mesh_peer(own, WF_ALL_AXES, rank);
        layout.mesh = &peer;
        wf_manifest_piece piece = {.checksum = job->receipts[cell(job, rank, index)].checksum};
        if (!owned_box(&piece.box, &layout))
            continue;
        WF_TRY(find_file(&piece.file, job, index, rank));
        WF_TRY(WF_RESERVE(manifest->pieces, job->piece_capacity, manifest->piece_count + 1));
        manifest->pieces[manifest->piece_count++] = piece;
        listed->piece_count++;
    }
    return WEFT_OK;
}

static weft_status store_manifest(storing *job, const char *draft) {
    WF_TRY(WF_NEW(job->manifest.tensors, job->contents->tensor_count));
    WF_TRY(WF_NEW(job->file_numbers, cell(job, wf_group_size(job->ranks), 0)));
    for (size_t i = 0; i < job->contents->tensor_count; i++)
        WF_TRY(list_tensor(job, i));
    return wf_manifest_store(&job->manifest, draft);
}

weft_status wf_checkpoint_store(wf_manifest_stamp *stamp, wf_group *ranks, const char *draft,
                                const wf_checkpoint_contents *contents, float *const *copies) {
    storing job = {ranks, contents, copies, .manifest = {.stamp = *stamp, .contents = *contents}};
    int rank = wf_group_rank(ranks);
    weft_status status;
    weft_status own = store_files(&job, draft);
    WF_CHECK(wf_group_agree(ranks, own));
    WF_CHECK(own); /* which cannot fail now, as an analyser does not know */
    WF_CHECK(wf_group_gather_bytes(job.receipts, ranks, job.receipts + cell(&job, rank, 0),
                                   (int64_t)(contents->tensor_count * sizeof(receipt)), NULL));
    if (rank == 0)
        WF_CHECK(store_manifest(&job, draft));
    *stamp = job.manifest.stamp;
done:
    wf_manifest_release(&job.manifest);
    wf_names_release(&job.file_names);
    wf_free(job.file_numbers);
    wf_free(job.group_starts);
    wf_free(job.receipts);
    wf_free(job.members);
    wf_free(job.entries);
    wf_free(job.checksums);
    return status;
}
