/* A tokenizer's files, handled without being understood. */
#ifndef WF_TEXT_FILES_H
#define WF_TEXT_FILES_H

#include "base/text.h"

#define WF_TEMPLATE_FILE "chat_template.jinja"
#define WF_TEMPLATE_FOLDER "additional_chat_templates"
#define WF_TOOL_TEMPLATE_FILE WF_TEMPLATE_FOLDER "/tool_use.jinja"

/* Copies the tokenizer files at `source` (a tokenizer.json under any name, or a folder) into
 * `folder`, unchanged and flushed. It works for tokenizers that Weft cannot run, and copies nothing
 * from a folder that has none. */
weft_status wf_tokenizer_copy_files(const char *source, const char *folder);

/* Whether wf_tokenizer_copy_files could have written a file of this name. */
bool wf_tokenizer_is_file_name(const char *name);

/* As wf_hub_fetch, for all such files. A source may also be an id on the hub. */
weft_status wf_tokenizer_fetch_files(const char *id, const char *revision);

/* The files in memory. Zeroed, there are none. */
typedef struct wf_tokenizer_files {
    struct wf_tokenizer_file {
        const char *name; /* static */
        wf_buffer contents;
    } * items;
    size_t count;
    size_t capacity;
} wf_tokenizer_files;

/* `source` is as for wf_tokenizer_copy_files. */
weft_status wf_tokenizer_files_load(wf_tokenizer_files *out, const char *source);

/* Adds an empty file, for the caller to fill through `*contents` before adding another. */
weft_status wf_tokenizer_files_add(wf_buffer **contents, wf_tokenizer_files *files,
                                   const char *name);

/* NULL when there is no such file. */
const wf_buffer *wf_tokenizer_files_find(const wf_tokenizer_files *files, const char *name);

weft_status wf_tokenizer_files_store(const wf_tokenizer_files *files, const char *folder);
void wf_tokenizer_files_release(wf_tokenizer_files *files);

#endif
