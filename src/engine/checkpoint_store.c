/* Writing this rank's shards, a file for each group, and the manifest that lists them. */
#include "engine/checkpoint_files.h"

#include "base/memory.h"
#include "io/path.h"
#include "io/safetensors.h"

#include <string.h>

#define GROUP_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_-."

typedef struct storing {
    const wf_checkpoint_contents *contents;
    float *const *copies;
    wf_manifest manifest; /* its tensors and pieces are in the order of the contents */
    wf_names file_names;

    /* Of the file being written, for each entry. */
    size_t *members; /* its index in the contents */
    wf_tensor_entry *entries;
    uint64_t *checksums;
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

static weft_status give_values(float *out, size_t entry, int64_t first, int64_t count, void *user) {
    const storing *job = user;
    size_t index = job->members[entry];
    if (job->copies)
        memcpy(out, job->copies[index] + first, (size_t)count * sizeof *out);
    else
        wf_tensor_read_local(out, job->contents->tensors[index].tensor, first, count);
    return WEFT_OK;
}

/* Lists the group's tensors, in the manifest and as the next file's entries, and counts them. */
static size_t list_group(storing *job, const char *group) {
    size_t count = 0;
    for (size_t i = 0; i < job->contents->tensor_count; i++) {
        const wf_checkpoint_tensor *given = &job->contents->tensors[i];
        if (strcmp(given->group, group) != 0)
            continue;
        wf_box box = wf_layout_local(&given->tensor->layout);
        job->manifest.pieces[i] = (wf_manifest_piece){.file = job->manifest.file_count, .box = box};
        job->manifest.tensors[i] = (wf_manifest_tensor){.group = group,
                                                        .name = given->name,
                                                        .dtype = WF_DTYPE_F32,
                                                        .shape = given->tensor->layout.shape,
                                                        .first_piece = i,
                                                        .piece_count = 1};
        job->entries[count] = (wf_tensor_entry){given->name, WF_DTYPE_F32, box.shape};
        job->members[count++] = i;
    }
    return count;
}

static weft_status store_group(storing *job, const char *draft, const char *group) {
    size_t count = list_group(job, group);
    char *name, *path = NULL;
    wf_safetensors *written = NULL;
    weft_status status;
    WF_CHECK(wf_text_format(&name, "%s.safetensors", group));
    WF_CHECK(wf_names_add(&job->file_names, name));
    WF_CHECK(wf_path_join(&path, draft, name));
    WF_CHECK(wf_safetensors_write(job->checksums, path, job->entries, count, give_values, job));
    /* Opening it also proves that its header and its size agree. */
    WF_CHECK(wf_safetensors_open(&written, path));
    for (size_t i = 0; i < count; i++)
        job->manifest.pieces[job->members[i]].checksum = job->checksums[i];
    size_t file = job->manifest.file_count++;
    job->manifest.files[file] =
        (wf_manifest_file){job->file_names.items[file], wf_safetensors_header_checksum(written)};
done:
    wf_safetensors_close(written);
    wf_free(path);
    wf_free(name);
    return status;
}

weft_status wf_checkpoint_store(wf_manifest_stamp *stamp, const char *draft,
                                const wf_checkpoint_contents *contents, float *const *copies) {
    size_t count = contents->tensor_count;
    storing job = {.contents = contents,
                   .copies = copies,
                   .manifest = {.stamp = *stamp, .contents = *contents, .piece_count = count}};
    weft_status status;
    WF_CHECK(WF_NEW(job.manifest.files, count));
    WF_CHECK(WF_NEW(job.manifest.tensors, count));
    WF_CHECK(WF_NEW(job.manifest.pieces, count));
    WF_CHECK(WF_NEW(job.members, count));
    WF_CHECK(WF_NEW(job.entries, count));
    WF_CHECK(WF_NEW(job.checksums, count));
    for (size_t i = 0; i < count; i++)
        if (!job.manifest.tensors[i].name)
            WF_CHECK(store_group(&job, draft, contents->tensors[i].group));
    WF_CHECK(wf_manifest_store(&job.manifest, draft));
    *stamp = job.manifest.stamp;
done:
    wf_manifest_release(&job.manifest);
    wf_names_release(&job.file_names);
    wf_free(job.members);
    wf_free(job.entries);
    wf_free(job.checksums);
    return status;
}
