#include "engine/checkpoint_manifest.h"

#include "base/format_version.h"
#include "base/memory.h"
#include "io/file.h"
#include "io/path.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* A manifest starts with exactly these bytes. The checksum is of all that follow, seeded with the
 * version, and the first of those name the sequence. */
#define BEFORE_CHECKSUM "{\n  \"version\": 1,\n  \"checksum\": \""
#define AFTER_CHECKSUM "\",\n"
#define BEFORE_SEQUENCE "  \"sequence\": "

enum {
    VERSION = 1,
    CHECKSUM_AT = sizeof BEFORE_CHECKSUM - 1,
    CHECKSUM_DIGITS = 16,
    HEAD_SIZE = CHECKSUM_AT + CHECKSUM_DIGITS + sizeof AFTER_CHECKSUM - 1,
    LARGEST_MANIFEST = 1 << 30
};

void wf_manifest_release(wf_manifest *manifest) {
    json_decref(manifest->root);
    wf_free(manifest->files);
    wf_free(manifest->tensors);
    wf_free(manifest->pieces);
    *manifest = (wf_manifest){0};
}

/* The head that a manifest of this text should have, and the checksum in it. */
static uint64_t make_head(char head[HEAD_SIZE + 1], const wf_buffer *text) {
    uint64_t checksum =
        XXH3_64bits_withSeed(text->data + HEAD_SIZE, text->length - HEAD_SIZE, VERSION);
    snprintf(head, HEAD_SIZE + 1, BEFORE_CHECKSUM "%016" PRIx64 AFTER_CHECKSUM, checksum);
    return checksum;
}

/* ---- Writing ---- */

static weft_status put_tensor(json_t *list, const wf_manifest *manifest,
                              const wf_manifest_tensor *tensor) {
    int rank = tensor->shape.rank;
    json_t *object = json_pack("{s:s, s:s, s:s, s:o, s:[]}", "group", tensor->group, "name",
                               tensor->name, "dtype", wf_dtype_name(tensor->dtype), "shape",
                               wf_json_sizes(tensor->shape.dims, rank), "pieces");
    WF_TRY(wf_json_append(list, object));
    for (size_t i = 0; i < tensor->piece_count; i++) {
        const wf_manifest_piece *piece = &manifest->pieces[tensor->first_piece + i];
        WF_TRY(wf_json_append(json_object_get(object, "pieces"),
                              json_pack("{s:s, s:o, s:o, s:o}", "file",
                                        manifest->files[piece->file].name, "offsets",
                                        wf_json_sizes(piece->box.offsets, rank), "shape",
                                        wf_json_sizes(piece->box.shape.dims, rank), "checksum",
                                        wf_json_bits(piece->checksum))));
    }
    return WEFT_OK;
}

static weft_status put_manifest(json_t *root, const wf_manifest *manifest) {
    const wf_checkpoint_contents *contents = &manifest->contents;
    WF_TRY(wf_json_set(root, "version", json_integer(VERSION)));
    WF_TRY(wf_json_set(root, "checksum", wf_json_bits(0)));
    WF_TRY(wf_json_set(root, "sequence", json_integer(manifest->stamp.sequence)));
    WF_TRY(wf_json_set(root, "step", json_integer(contents->step)));
    WF_TRY(wf_json_set(root, "micro_step", json_integer(contents->micro_step)));
    if (contents->metadata)
        WF_TRY(wf_json_set(root, "metadata", json_string(contents->metadata)));
    if (contents->state)
        WF_TRY(wf_json_set(root, "state", json_deep_copy(contents->state)));
    WF_TRY(wf_json_set(root, "files", json_object()));
    for (size_t i = 0; i < manifest->file_count; i++)
        WF_TRY(wf_json_set(json_object_get(root, "files"), manifest->files[i].name,
                           json_pack("{s:o}", "header_checksum",
                                     wf_json_bits(manifest->files[i].header_checksum))));
    WF_TRY(wf_json_set(root, "tensors", json_array()));
    for (size_t i = 0; i < contents->tensor_count; i++)
        WF_TRY(put_tensor(json_object_get(root, "tensors"), manifest, &manifest->tensors[i]));
    return WEFT_OK;
}

weft_status wf_manifest_store(wf_manifest *manifest, const char *checkpoint) {
    char *path, head[HEAD_SIZE + 1];
    WF_TRY(wf_path_join(&path, checkpoint, WF_MANIFEST_NAME));
    json_t *root = json_object();
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(put_manifest(root, manifest));
    WF_CHECK(wf_json_format(&text, root, JSON_INDENT(2)));
    WF_CHECK(wf_buffer_append(&text, "\n", 1));
    manifest->stamp.checksum = make_head(head, &text);
    memcpy(text.data, head, HEAD_SIZE);
    status = wf_file_store(path, text.data, text.length);
done:
    wf_buffer_release(&text);
    json_decref(root);
    wf_free(path);
    return status;
}

/* ---- Checking the bytes ---- */

static weft_status damaged(const char *path) {
    return wf_fail(WEFT_ERROR_FORMAT, "%s does not match its checksum", path);
}

/* A later format may have another kind of checksum, so its version is taken on trust. */
static weft_status refuse(wf_manifest_stamp *stamp, const wf_buffer *text, const char *path) {
    json_t *root;
    WF_TRY(wf_json_parse(&root, text->data, text->length, path));
    int64_t version = json_integer_value(json_object_get(root, "version"));
    int64_t sequence = json_integer_value(json_object_get(root, "sequence"));
    json_decref(root);
    if (version <= VERSION)
        return damaged(path);
    if (sequence > 0)
        stamp->sequence = sequence;
    return wf_check_format_version(path, version, VERSION);
}

static weft_status check_text(wf_manifest_stamp *stamp, const wf_buffer *text, const char *path) {
    if (text->length < HEAD_SIZE)
        return refuse(stamp, text, path);
    char head[HEAD_SIZE + 1];
    stamp->checksum = make_head(head, text);
    if (memcmp(text->data + CHECKSUM_AT, head + CHECKSUM_AT, CHECKSUM_DIGITS) != 0)
        return refuse(stamp, text, path);
    /* The checksum proves that it was written as this version, whatever it says now. */
    const char *body = text->data + HEAD_SIZE;
    if (memcmp(text->data, head, HEAD_SIZE) != 0 || !wf_text_starts_with(body, BEFORE_SEQUENCE))
        return damaged(path);
    stamp->sequence = strtoll(body + strlen(BEFORE_SEQUENCE), NULL, 10);
    return WEFT_OK;
}

/* `root` may be NULL, to leave the text unparsed. */
static weft_status load_checked(wf_manifest_stamp *stamp, json_t **root, const char *checkpoint) {
    *stamp = (wf_manifest_stamp){.sequence = WF_SEQUENCE_UNKNOWN};
    char *path;
    WF_TRY(wf_path_join(&path, checkpoint, WF_MANIFEST_NAME));
    wf_buffer text = {0};
    weft_status status;
    WF_CHECK(wf_file_load(&text, path, LARGEST_MANIFEST));
    WF_CHECK(check_text(stamp, &text, path));
    if (root)
        status = wf_json_parse(root, text.data, text.length, path);
done:
    wf_buffer_release(&text);
    wf_free(path);
    return status == WEFT_ERROR_NOT_FOUND ? WEFT_ERROR_FORMAT : status;
}

weft_status wf_manifest_peek(wf_manifest_stamp *out, const char *checkpoint) {
    return load_checked(out, NULL, checkpoint);
}

/* ---- Parsing. A checksum is no proof of good will, so nothing is assumed. ---- */

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static bool parse_count(int64_t *out, const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    *out = json_integer_value(value);
    return json_is_integer(value) && wf_manifest_allows_count(*out);
}

static int compare_files(const void *a, const void *b) {
    return strcmp(((const wf_manifest_file *)a)->name, ((const wf_manifest_file *)b)->name);
}

static int compare_tensors(const void *left, const void *right) {
    const wf_manifest_tensor *a = left, *b = right;
    int order = strcmp(a->group, b->group);
    return order != 0 ? order : strcmp(a->name, b->name);
}

static bool parse_files(wf_manifest *manifest, json_t *files) {
    const char *name;
    json_t *value;
    json_object_foreach(files, name, value) {
        wf_manifest_file *file = &manifest->files[manifest->file_count++];
        file->name = name;
        if (!wf_path_is_plain_name(name) ||
            !wf_json_read_bits(&file->header_checksum, json_object_get(value, "header_checksum")))
            return false;
    }
    qsort(manifest->files, manifest->file_count, sizeof *manifest->files, compare_files);
    return json_is_object(files);
}

static bool parse_piece(wf_manifest *manifest, const json_t *value, const wf_shape *whole) {
    wf_manifest_piece *piece = &manifest->pieces[manifest->piece_count++];
    wf_manifest_file wanted = {.name = text_at(value, "file")};
    wf_shape offsets;
    if (!wanted.name || !wf_json_read_shape(&offsets, json_object_get(value, "offsets")) ||
        !wf_json_read_shape(&piece->box.shape, json_object_get(value, "shape")) ||
        !wf_json_read_bits(&piece->checksum, json_object_get(value, "checksum")))
        return false;
    memcpy(piece->box.offsets, offsets.dims, sizeof offsets.dims);
    const wf_manifest_file *file =
        bsearch(&wanted, manifest->files, manifest->file_count, sizeof wanted, compare_files);
    if (!file)
        return false;
    piece->file = (size_t)(file - manifest->files);
    return offsets.rank == whole->rank && wf_box_is_within(&piece->box, whole);
}

static bool parse_tensor(wf_manifest *manifest, const json_t *value) {
    wf_manifest_tensor *tensor = &manifest->tensors[manifest->contents.tensor_count++];
    const json_t *pieces = json_object_get(value, "pieces");
    const char *dtype = text_at(value, "dtype");
    *tensor = (wf_manifest_tensor){.group = text_at(value, "group"),
                                   .name = text_at(value, "name"),
                                   .dtype = dtype ? wf_dtype_from_name(dtype) : WF_DTYPE_OTHER,
                                   .first_piece = manifest->piece_count,
                                   .piece_count = json_array_size(pieces)};
    bool valid = tensor->group && tensor->name && tensor->dtype != WF_DTYPE_OTHER &&
                 json_is_array(pieces) &&
                 wf_json_read_shape(&tensor->shape, json_object_get(value, "shape"));
    for (size_t i = 0; valid && i < tensor->piece_count; i++)
        valid = parse_piece(manifest, json_array_get(pieces, i), &tensor->shape);
    return valid;
}

static bool parse_tensors(wf_manifest *manifest, const json_t *tensors) {
    size_t count = json_array_size(tensors);
    for (size_t i = 0; i < count; i++)
        if (!parse_tensor(manifest, json_array_get(tensors, i)))
            return false;
    qsort(manifest->tensors, count, sizeof *manifest->tensors, compare_tensors);
    for (size_t i = 1; i < count; i++)
        if (compare_tensors(&manifest->tensors[i - 1], &manifest->tensors[i]) == 0)
            return false;
    return json_is_array(tensors);
}

static weft_status parse(wf_manifest *manifest, const char *checkpoint) {
    const json_t *root = manifest->root, *tensors = json_object_get(root, "tensors");
    json_t *files = json_object_get(root, "files");
    size_t piece_count = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++)
        piece_count += json_array_size(json_object_get(json_array_get(tensors, i), "pieces"));
    WF_TRY(WF_NEW(manifest->files, json_object_size(files)));
    WF_TRY(WF_NEW(manifest->tensors, json_array_size(tensors)));
    WF_TRY(WF_NEW(manifest->pieces, piece_count));

    wf_checkpoint_contents *contents = &manifest->contents;
    contents->state = json_object_get(root, "state");
    contents->metadata = text_at(root, "metadata");
    const char *malformed = NULL;
    if (!parse_count(&contents->step, root, "step") ||
        !parse_count(&contents->micro_step, root, "micro_step"))
        malformed = "step";
    else if (!parse_files(manifest, files))
        malformed = "list of files";
    else if (!parse_tensors(manifest, tensors))
        malformed = "list of tensors";
    if (malformed)
        return wf_fail(WEFT_ERROR_FORMAT, "the manifest of %s has a malformed %s", checkpoint,
                       malformed);
    return WEFT_OK;
}

weft_status wf_manifest_load(wf_manifest *out, const char *checkpoint) {
    *out = (wf_manifest){0};
    weft_status status = load_checked(&out->stamp, &out->root, checkpoint);
    if (status == WEFT_OK)
        status = parse(out, checkpoint);
    if (status != WEFT_OK)
        wf_manifest_release(out);
    return status;
}

const wf_manifest_tensor *wf_manifest_find(const wf_manifest *manifest, const char *group,
                                           const char *name) {
    wf_manifest_tensor wanted = {.group = group, .name = name};
    return bsearch(&wanted, manifest->tensors, manifest->contents.tensor_count, sizeof wanted,
                   compare_tensors);
}
