#include "sync/manifest.h"

#include "base/format_version.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define FORMAT_NAME "weft-weights"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._"

enum {
    FORMAT_VERSION = 1,
    LONGEST_NAME = 255,
    LARGEST_HEAD = 1 << 30
};

const char *wf_sync_dtype_name(wf_dtype dtype) {
    return dtype == WF_DTYPE_BF16 ? "bf16" : "fp32";
}

wf_dtype wf_sync_dtype_from_name(const char *name) {
    if (strcmp(name, "fp32") == 0)
        return WF_DTYPE_F32;
    return strcmp(name, "bf16") == 0 ? WF_DTYPE_BF16 : WF_DTYPE_OTHER;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const wf_sync_tensor *)a)->entry.name, ((const wf_sync_tensor *)b)->entry.name);
}

static int compare_places(const void *left, const void *right) {
    const wf_sync_tensor *a = left, *b = right;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void hash_text(char out[WEFT_DIGEST_SIZE], const wf_buffer *text) {
    XXH128_hash_t hash = XXH3_128bits(text->data, text->length);
    snprintf(out, WEFT_DIGEST_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

weft_status wf_sync_digest(char out[WEFT_DIGEST_SIZE], const wf_sync_tensor *tensors,
                           size_t count) {
    wf_sync_tensor *sorted;
    WF_TRY(WF_NEW(sorted, count));
    memcpy(sorted, tensors, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_names);
    wf_buffer lines = {0};
    weft_status status = WEFT_OK;
    for (const wf_sync_tensor *t = sorted; status == WEFT_OK && t < sorted + count; t++)
        status = wf_buffer_format(&lines, "%s %s %s %016" PRIx64 "\n", t->entry.name,
                                  wf_sync_dtype_name(t->entry.dtype),
                                  wf_shape_describe(&t->entry.shape).text, t->checksum);
    hash_text(out, &lines);
    wf_buffer_release(&lines);
    wf_free(sorted);
    return status;
}

/* `json` has no "id". */
static weft_status identify(char out[WEFT_DIGEST_SIZE], const json_t *json) {
    wf_buffer text = {0};
    weft_status status = wf_json_format(&text, json, JSON_COMPACT | JSON_SORT_KEYS);
    hash_text(out, &text);
    wf_buffer_release(&text);
    return status;
}

/* ---- Writing ---- */

static weft_status describe(json_t *json, const wf_sync_contents *c) {
    char digest[WEFT_DIGEST_SIZE], id[WEFT_DIGEST_SIZE];
    WF_TRY(wf_sync_digest(digest, c->tensors, c->tensor_count));
    WF_TRY(wf_json_set(json, "format", json_string(FORMAT_NAME)));
    WF_TRY(wf_json_set(json, "format_version", json_integer(FORMAT_VERSION)));
    WF_TRY(wf_json_set(json, "version", json_integer(c->version)));
    WF_TRY(wf_json_set(json, "step", json_integer(c->step)));
    WF_TRY(wf_json_set(json, "digest", json_string(digest)));
    WF_TRY(wf_json_set(json, "files", json_array()));
    WF_TRY(wf_json_set(json, "tensors", json_array()));
    for (const wf_sync_file *f = c->files; f < c->files + c->file_count; f++)
        WF_TRY(wf_json_append(
            json_object_get(json, "files"),
            json_pack("{ss sI sI so}", "name", f->name, "bytes", (json_int_t)f->bytes, "head_bytes",
                      (json_int_t)f->head_bytes, "head_checksum", wf_json_bits(f->head_checksum))));
    for (const wf_sync_tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++)
        WF_TRY(wf_json_append(json_object_get(json, "tensors"),
                              json_pack("{ss ss so ss sI sI so}", "name", t->entry.name, "dtype",
                                        wf_sync_dtype_name(t->entry.dtype), "shape",
                                        wf_json_sizes(t->entry.shape.dims, t->entry.shape.rank),
                                        "file", c->files[t->file].name, "offset",
                                        (json_int_t)t->offset, "bytes", (json_int_t)t->bytes,
                                        "checksum", wf_json_bits(t->checksum))));
    WF_TRY(identify(id, json));
    return wf_json_set(json, "id", json_string(id));
}

weft_status wf_sync_manifest_format(wf_buffer *out, const wf_sync_contents *contents) {
    json_t *json = json_object();
    weft_status status;
    WF_CHECK(describe(json, contents));
    WF_CHECK(wf_json_format(out, json, JSON_INDENT(1)));
    status = wf_buffer_append(out, "\n", 1);
done:
    json_decref(json);
    return status;
}

/* ---- Reading ---- */

static bool read_count(int64_t *out, const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    *out = json_integer_value(value);
    return json_is_integer(value) && *out >= 0 && *out < INT64_MAX;
}

/* Never NULL. */
static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* How much of the text is a name that a path, a route and a terminal all take as it is. */
static size_t safe_length(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return text[0] == '.' || length > LONGEST_NAME ? 0 : length;
}

static bool is_safe_name(const char *name) {
    return name[0] && !name[safe_length(name)];
}

/* A tokenizer's further templates are one folder down. */
static bool is_safe_path(const char *path) {
    size_t length = safe_length(path);
    return is_safe_name(length > 0 && path[length] == '/' ? path + length + 1 : path);
}

/* `places` gets each name's index. */
static weft_status read_files(wf_sync_contents *c, json_t *places, const json_t *list) {
    WF_TRY(WF_NEW(c->files, json_array_size(list)));
    for (; c->file_count < json_array_size(list); c->file_count++) {
        const json_t *item = json_array_get(list, c->file_count);
        wf_sync_file *f = &c->files[c->file_count];
        f->name = text_of(item, "name");
        if (!is_safe_path(f->name) || json_object_get(places, f->name))
            return wf_fail(WEFT_ERROR_FORMAT, "file %zu needs a plain name of its own",
                           c->file_count);
        if (!read_count(&f->bytes, item, "bytes") ||
            !read_count(&f->head_bytes, item, "head_bytes") || f->head_bytes > LARGEST_HEAD ||
            !wf_json_read_bits(&f->head_checksum, json_object_get(item, "head_checksum")))
            return wf_fail(WEFT_ERROR_FORMAT, "file %s has no valid size or checksum", f->name);
        WF_TRY(wf_json_set(places, f->name, json_integer((json_int_t)c->file_count)));
    }
    return WEFT_OK;
}

static weft_status read_tensor(wf_sync_tensor *t, const json_t *item, const json_t *places) {
    const char *name = t->entry.name = text_of(item, "name");
    if (!is_safe_name(name))
        return wf_fail(WEFT_ERROR_FORMAT, "a tensor has no plain name");
    t->entry.dtype = wf_sync_dtype_from_name(text_of(item, "dtype"));
    if (t->entry.dtype == WF_DTYPE_OTHER)
        return wf_fail(WEFT_ERROR_FORMAT, "tensor %s is neither fp32 nor bf16", name);
    const json_t *file = json_object_get(places, text_of(item, "file"));
    t->file = (size_t)json_integer_value(file);
    int64_t width = wf_dtype_size(t->entry.dtype);
    if (!file || !read_count(&t->offset, item, "offset") || t->offset % width != 0)
        return wf_fail(WEFT_ERROR_FORMAT, "tensor %s has no valid place", name);
    if (!wf_json_read_shape(&t->entry.shape, json_object_get(item, "shape")) ||
        !read_count(&t->bytes, item, "bytes") || t->bytes == 0 ||
        t->bytes != wf_size_multiply(wf_shape_elements(&t->entry.shape), width))
        return wf_fail(WEFT_ERROR_FORMAT, "tensor %s has a size that does not fit its shape", name);
    if (!wf_json_read_bits(&t->checksum, json_object_get(item, "checksum")))
        return wf_fail(WEFT_ERROR_FORMAT, "tensor %s has no valid checksum", name);
    return WEFT_OK;
}

static weft_status check_coverage(const wf_sync_contents *c) {
    qsort(c->tensors, c->tensor_count, sizeof *c->tensors, compare_places);
    const wf_sync_tensor *t = c->tensors, *last = t + c->tensor_count;
    for (size_t file = 0; file < c->file_count; file++) {
        int64_t end = c->files[file].head_bytes;
        for (; t < last && t->file == file && t->offset == end; t++)
            end = wf_size_add(end, t->bytes);
        if (end != c->files[file].bytes || (t < last && t->file == file))
            return wf_fail(WEFT_ERROR_FORMAT, "the tensors of %s do not fill it end to end",
                           c->files[file].name);
    }
    return WEFT_OK;
}

static weft_status read_tensors(wf_sync_manifest *m, const json_t *places, const json_t *list) {
    wf_sync_contents *c = &m->contents;
    if (json_array_size(list) == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it lists no tensors");
    WF_TRY(WF_NEW(c->tensors, json_array_size(list)));
    for (; c->tensor_count < json_array_size(list); c->tensor_count++) {
        wf_sync_tensor *t = &c->tensors[c->tensor_count];
        WF_TRY(read_tensor(t, json_array_get(list, c->tensor_count), places));
        m->tensor_bytes = wf_size_add(m->tensor_bytes, t->bytes);
    }
    WF_TRY(check_coverage(c));
    qsort(c->tensors, c->tensor_count, sizeof *c->tensors, compare_names);
    for (const wf_sync_tensor *t = c->tensors + 1; t < c->tensors + c->tensor_count; t++)
        if (compare_names(t - 1, t) == 0 || t->entry.dtype != t[-1].entry.dtype)
            return wf_fail(WEFT_ERROR_FORMAT, "tensor %s is listed twice, or in another type",
                           t->entry.name);
    return WEFT_OK;
}

static weft_status read_heading(wf_sync_contents *c, const json_t *json) {
    int64_t format;
    if (strcmp(text_of(json, "format"), FORMAT_NAME) != 0 ||
        !read_count(&format, json, "format_version") || format == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it does not describe weights that Weft staged");
    WF_TRY(wf_check_format_version("it", format, FORMAT_VERSION));
    if (!read_count(&c->version, json, "version") || c->version == 0 ||
        !read_count(&c->step, json, "step"))
        return wf_fail(WEFT_ERROR_FORMAT, "it has no valid version and step");
    return WEFT_OK;
}

static weft_status check_seals(wf_sync_manifest *m) {
    char claimed[WEFT_DIGEST_SIZE + 1];
    snprintf(claimed, sizeof claimed, "%s", text_of(m->json, "id"));
    json_object_del(m->json, "id");
    WF_TRY(identify(m->id, m->json));
    WF_TRY(wf_sync_digest(m->digest, m->contents.tensors, m->contents.tensor_count));
    if (strcmp(m->digest, text_of(m->json, "digest")) != 0 || strcmp(m->id, claimed) != 0)
        return wf_fail(WEFT_ERROR_FORMAT, "it is damaged: it does not match its own checksums");
    return WEFT_OK;
}

static weft_status interpret(wf_sync_manifest *m) {
    json_t *places = json_object();
    weft_status status;
    WF_CHECK(read_heading(&m->contents, m->json));
    WF_CHECK(read_files(&m->contents, places, json_object_get(m->json, "files")));
    WF_CHECK(read_tensors(m, places, json_object_get(m->json, "tensors")));
    status = check_seals(m);
done:
    json_decref(places);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, WF_SYNC_MANIFEST);
}

weft_status wf_sync_manifest_parse(wf_sync_manifest *out, const char *text, size_t size) {
    *out = (wf_sync_manifest){0};
    WF_TRY(wf_json_parse_strict(&out->json, text, size, WF_SYNC_MANIFEST));
    WF_TRY(interpret(out));
    return wf_buffer_append(&out->text, text, size);
}

void wf_sync_manifest_release(wf_sync_manifest *manifest) {
    wf_free(manifest->contents.files);
    wf_free(manifest->contents.tensors);
    wf_buffer_release(&manifest->text);
    json_decref(manifest->json);
    *manifest = (wf_sync_manifest){0};
}

const wf_sync_tensor *wf_sync_find_tensor(const wf_sync_manifest *manifest, const char *name) {
    const wf_sync_contents *c = &manifest->contents;
    return bsearch(&(wf_sync_tensor){.entry.name = name}, c->tensors, c->tensor_count,
                   sizeof *c->tensors, compare_names);
}

const wf_sync_file *wf_sync_find_file(const wf_sync_manifest *manifest, const char *name) {
    const wf_sync_contents *c = &manifest->contents;
    for (const wf_sync_file *f = c->files; f < c->files + c->file_count; f++)
        if (strcmp(f->name, name) == 0)
            return f;
    return NULL;
}
