#include "text/files.h"

#include "base/memory.h"
#include "io/hub.h"
#include "io/path.h"
#include "io/publish.h"

#include <string.h>

enum {
    LARGEST_FILE = 1 << 30
};

/* The first is the one that a source may give under another name. */
static const char *const file_names[] = {
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    WF_TEMPLATE_FILE,
    (WF_TOOL_TEMPLATE_FILE),
    "chat_template.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "tokenizer.model.v3",
    "spiece.model",
    "sentencepiece.model",
    "tekken.json",
    "sentencepiece.bpe.model",
};

bool wf_tokenizer_is_file_name(const char *name) {
    for (size_t i = 0; i < WF_COUNT(file_names); i++)
        if (strcmp(name, file_names[i]) == 0)
            return true;
    return strcmp(name, WF_TEMPLATE_FOLDER) == 0;
}

weft_status wf_tokenizer_files_add(wf_buffer **contents, wf_tokenizer_files *files,
                                   const char *name) {
    WF_TRY(WF_RESERVE(files->items, files->capacity, files->count + 1));
    files->items[files->count] = (struct wf_tokenizer_file){name};
    *contents = &files->items[files->count++].contents;
    return WEFT_OK;
}

static weft_status load_file(wf_tokenizer_files *out, const char *name, const char *path) {
    wf_buffer *contents;
    WF_TRY(wf_tokenizer_files_add(&contents, out, name));
    return wf_file_load(contents, path, LARGEST_FILE);
}

static weft_status load_folder(wf_tokenizer_files *out, const char *folder, size_t first_name) {
    weft_status status = WEFT_OK;
    for (size_t i = first_name; status == WEFT_OK && i < WF_COUNT(file_names); i++) {
        char *path;
        WF_TRY(wf_path_join(&path, folder, file_names[i]));
        if (wf_path_exists(path))
            status = load_file(out, file_names[i], path);
        wf_free(path);
    }
    return status;
}

weft_status wf_tokenizer_fetch_files(const char *id, const char *revision) {
    return wf_hub_fetch(id, revision, file_names, WF_COUNT(file_names));
}

static weft_status load_from_hub(wf_tokenizer_files *out, const char *id) {
    char *folder;
    weft_status status;
    WF_CHECK(wf_hub_locate(&folder, id, NULL, file_names[0]));
    WF_CHECK(wf_tokenizer_fetch_files(id, NULL));
    status = load_folder(out, folder, 0);
done:
    wf_free(folder);
    return status;
}

/* A run's folder stands for its model, as it does in model.path. */
static weft_status load_folder_or_run(wf_tokenizer_files *out, const char *folder) {
    if (wf_folder_has(folder, file_names[0]) || !wf_folder_has(folder, "model/tokenizer.json"))
        return load_folder(out, folder, 0);
    char *model;
    WF_TRY(wf_path_join(&model, folder, "model"));
    weft_status status = load_folder(out, model, 0);
    wf_free(model);
    return status;
}

weft_status wf_tokenizer_files_load(wf_tokenizer_files *out, const char *source) {
    if (wf_hub_is_id(source))
        return load_from_hub(out, source);
    if (wf_path_is_folder(source))
        return load_folder_or_run(out, source);
    WF_TRY(load_file(out, file_names[0], source));
    char *folder;
    WF_TRY(wf_path_parent(&folder, source));
    weft_status status = load_folder(out, folder, 1);
    wf_free(folder);
    return status;
}

const wf_buffer *wf_tokenizer_files_find(const wf_tokenizer_files *files, const char *name) {
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(files->items[i].name, name) == 0)
            return &files->items[i].contents;
    return NULL;
}

static weft_status store_file(const struct wf_tokenizer_file *file, const char *folder) {
    char *path, *parent = NULL;
    weft_status status;
    WF_TRY(wf_path_join(&path, folder, file->name));
    WF_CHECK(wf_path_parent(&parent, path));
    WF_CHECK(wf_folder_make(parent));
    status = wf_publish_file(path, file->contents.data, file->contents.length);
done:
    wf_free(parent);
    wf_free(path);
    return status;
}

/* Backwards, so that a folder which has tokenizer.json has the rest too. */
weft_status wf_tokenizer_files_store(const wf_tokenizer_files *files, const char *folder) {
    WF_TRY(wf_folder_make(folder));
    for (size_t i = files->count; i-- > 0;)
        WF_TRY(store_file(&files->items[i], folder));
    return WEFT_OK;
}

void wf_tokenizer_files_release(wf_tokenizer_files *files) {
    for (size_t i = 0; i < files->count; i++)
        wf_buffer_release(&files->items[i].contents);
    wf_free(files->items);
    *files = (wf_tokenizer_files){0};
}

weft_status wf_tokenizer_copy_files(const char *source, const char *folder) {
    wf_tokenizer_files files = {0};
    weft_status status = wf_tokenizer_files_load(&files, source);
    if (status == WEFT_OK)
        status = wf_tokenizer_files_store(&files, folder);
    wf_tokenizer_files_release(&files);
    return status;
}
