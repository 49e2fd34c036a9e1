/* Models on the Hugging Face hub, downloaded into the cache that huggingface_hub also uses.
 *
 * Each function takes a path as the user gave it, and a local one, or NULL, passes through. A
 * revision is a branch, a tag or a commit; NULL takes what follows an "@" in the path, else "main".
 * A process asks once what a revision stands for, and keeps to that commit. */
#ifndef WF_IO_HUB_H
#define WF_IO_HUB_H

#include "base/error.h"

enum {
    WF_COMMIT_LENGTH = 40
};

/* Whether `path` reads as org/name or org/name@revision, and nothing local is called that. */
bool wf_hub_is_id(const char *path);

/* Whether it is a commit's full hash, which never stands for anything else. */
bool wf_hub_is_commit(const char *revision);

/* The local folder of a repository, once the file `name` is in it. The folder's own name is the
 * commit. `*out` is the caller's to wf_free. */
weft_status wf_hub_locate(char **out, const char *path, const char *revision, const char *name);

/* The same, once it has a PEFT adapter's config or else a model's. */
weft_status wf_hub_locate_model(char **out, const char *path, const char *revision);

/* Adds to that folder those of these files that the repository has. */
weft_status wf_hub_fetch(const char *path, const char *revision, const char *const *names,
                         size_t count);

/* Adds model.safetensors, or an index and its shards. */
weft_status wf_hub_fetch_weights(const char *path, const char *revision);

#endif
