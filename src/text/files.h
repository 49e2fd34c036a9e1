/* A tokenizer's files, handled without being understood. */
#ifndef WF_TEXT_FILES_H
#define WF_TEXT_FILES_H

#include "base/error.h"

/* Copies the tokenizer files at `source` (a tokenizer.json under any name, or a folder) into
 * `folder`, unchanged and flushed. It works for tokenizers that Weft cannot run, and copies nothing
 * from a folder that has none. */
weft_status wf_tokenizer_copy_files(const char *source, const char *folder);

/* Whether wf_tokenizer_copy_files could have written a file of this name. */
bool wf_tokenizer_is_file_name(const char *name);

#endif
