#include "data/input.h"

#include "base/memory.h"

#include <string.h>

#define SIGNATURE(literal) literal, sizeof(literal) - 1
#define RECOMPRESS "decompress it, or compress it with gzip or zstd"
#define ONE_LAYER "decompress the outer layer first"

enum {
    LONGEST_SIGNATURE = 32
};

/* How files begin. One with no container, or inside another container, is refused. */
static const struct signature {
    const char *bytes;
    size_t size;
    const wf_container *container;
    const char *name;
    const char *way_out;
} signatures[] = {
    {SIGNATURE("\x1f\x8b"), &wf_container_gzip, "compressed twice", ONE_LAYER},
    {SIGNATURE("\x28\xb5\x2f\xfd"), &wf_container_zstd, "compressed twice", ONE_LAYER},
    /* A skippable frame, with which pzstd starts. */
    {SIGNATURE("\x50\x2a\x4d\x18"), &wf_container_zstd, "compressed twice", ONE_LAYER},
    {SIGNATURE("PAR1\x15"), &wf_container_parquet, "a Parquet file inside an archive", ONE_LAYER},
    {SIGNATURE("\xfd\x37zXZ"), NULL, "compressed with xz", RECOMPRESS},
    {SIGNATURE("BZh91AY&SY"), NULL, "compressed with bzip2", RECOMPRESS},
    {SIGNATURE("PK\x03\x04"), NULL, "a zip archive or an office document",
     "extract its text first, or save it as CSV"},
    {SIGNATURE("%PDF-"), NULL, "a PDF file", "extract its text first"},
    {SIGNATURE("version https://git-lfs."), NULL, "a Git LFS pointer",
     "fetch the data with git lfs pull"},
};

static const struct signature *find_signature(const char *bytes, size_t size) {
    for (size_t i = 0; i < WF_COUNT(signatures); i++)
        if (size >= signatures[i].size &&
            memcmp(bytes, signatures[i].bytes, signatures[i].size) == 0)
            return &signatures[i];
    return NULL;
}

weft_status wf_input_check_start(const wf_input *input, const char *bytes, size_t size) {
    const struct signature *found = find_signature(bytes, size);
    if (!found)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s is %s, which Weft cannot read; %s", input->file.path,
                   found->name, found->way_out);
}

static weft_status recognise(wf_input *input) {
    char start[LONGEST_SIGNATURE];
    int64_t size;
    WF_TRY(wf_file_size(&size, &input->file));
    size = wf_min(size, sizeof start);
    WF_TRY(wf_file_read_at(start, (size_t)size, &input->file, 0));
    const struct signature *found = find_signature(start, (size_t)size);
    input->container = found ? found->container : NULL;
    return input->container ? WEFT_OK : wf_input_check_start(input, start, (size_t)size);
}

weft_status wf_container_of(const wf_container **out, const char *path) {
    wf_input input = {0};
    WF_TRY(wf_file_open(&input.file, path, WF_FILE_READ));
    weft_status status = recognise(&input);
    *out = input.container;
    wf_input_close(&input);
    return status;
}

weft_status wf_input_open(wf_input *out, const char *path) {
    *out = (wf_input){0};
    WF_TRY(wf_file_open(&out->file, path, WF_FILE_READ));
    WF_TRY(wf_hasher_open(&out->hasher));
    WF_TRY(recognise(out));
    return out->container ? out->container->open(out) : WEFT_OK;
}

void wf_input_close(wf_input *input) {
    if (input->container && input->state)
        input->container->close(input->state);
    wf_file_close(&input->file);
    wf_hasher_close(input->hasher);
    *input = (wf_input){0};
}

weft_status wf_input_read_stored(size_t *count, char *out, size_t capacity, wf_input *input) {
    WF_TRY(wf_file_read(count, out, capacity, &input->file));
    wf_hasher_add(input->hasher, out, *count);
    input->bytes_read += (int64_t)*count;
    return WEFT_OK;
}

weft_status wf_input_read(size_t *count, char *out, size_t capacity, wf_input *input) {
    return input->container ? input->container->read(count, out, capacity, input)
                            : wf_input_read_stored(count, out, capacity, input);
}
