/* Handing weights from a trainer to running workers; docs/weight-sync.md is the manual.
 *
 * A trainer stages numbered versions in sync.dir, and may publish that folder over HTTP. A receiver
 * follows the folder or its address and verifies each version, which an engine then adopts. */
#ifndef WEFT_SYNC_H
#define WEFT_SYNC_H

#include <weft/engine.h>
#include <weft/tokenizer.h>

enum {
    WEFT_DIGEST_SIZE = 33 /* 32 hexadecimal digits and a terminator */
};

/* ---- Manifests ---- */

/* What one version holds. It never changes, and any thread may read it. */
typedef struct weft_manifest weft_manifest;

/* These two never wait. Versions start at 1, and only rise for as long as sync.dir lasts. A new
 * folder starts again, so only the digest says which weights a version has. */
WEFT_API int64_t weft_manifest_version(const weft_manifest *manifest);
WEFT_API int64_t weft_manifest_step(const weft_manifest *manifest);

/* Pointers are the manifest's own. */
typedef struct weft_manifest_info {
    size_t struct_size;
    int64_t version;
    int64_t step;       /* updates that the weights have had */
    const char *digest; /* of every tensor's name, type, shape and bytes, however they are filed */
    const char *dtype;  /* "fp32" or "bf16" */
    const char *folder; /* the version's own Hugging Face folder; NULL if it came over HTTP */
    int64_t bytes;      /* of all the tensors */
    size_t tensor_count;
} weft_manifest_info;

typedef struct weft_manifest_tensor {
    size_t struct_size;
    const char *name;
    const char *dtype;
    size_t dimensions;
    const int64_t *shape;
    const char *file; /* in the version's folder */
    int64_t offset;   /* from the start of that file */
    int64_t bytes;
    uint64_t checksum; /* XXH3-64 of those bytes */
} weft_manifest_tensor;

/* These two wait until the version is published, and fail if it could not be. Tensors are in the
 * order of their names. */
WEFT_API weft_status weft_manifest_get_info(weft_manifest_info *out, const weft_manifest *manifest);
WEFT_API weft_status weft_manifest_tensor_at(weft_manifest_tensor *out,
                                             const weft_manifest *manifest, size_t index);
WEFT_API void weft_manifest_free(weft_manifest *manifest);

/* ---- Staging ---- */

/* Waits for the queue, and stages the weights as the next version in sync.dir, in sync.dtype, with
 * the bytes that an export would have. It returns once they are copied. Checksums, publishing and
 * the calls to sync.sglang and sync.vllm follow in the background. A failure to publish comes back
 * from the manifest, and from the next call of this function, weft_engine_wait or the close.
 * `*out` is the caller's to free, and may outlive the engine; `out` may be NULL. */
WEFT_API weft_status weft_engine_prepare_weight_sync(weft_manifest **out, weft_engine *engine);

/* The address at which the engine publishes sync.dir, with the port that it got. NULL without
 * sync.listen, before the first version is staged, and on every rank but 0. It is the engine's own.
 */
WEFT_API const char *weft_engine_sync_url(const weft_engine *engine);

/* ---- Publishing over HTTP, without an engine ---- */

typedef struct weft_publisher weft_publisher;

/* Serves the versions in `folder`, which need not exist yet. `listen` is as sync.listen. */
WEFT_API weft_status weft_publisher_open(weft_publisher **out, const char *folder,
                                         const char *listen);

/* With the port that it got. It is the publisher's own. */
WEFT_API const char *weft_publisher_url(const weft_publisher *publisher);

/* First gives the receivers that are following it up to a minute to get the latest version. */
WEFT_API void weft_publisher_close(weft_publisher *publisher);

/* ---- Receiving ---- */

typedef struct weft_receiver weft_receiver;

/* One whole version in memory, every byte of which has been verified. It stays readable when the
 * trainer removes its files and when the receiver closes. */
typedef struct weft_weights weft_weights;

typedef struct weft_receiver_options {
    size_t struct_size;
    int64_t threads; /* that verify and decode; 0 is one for each core */
    /* Called on the receiver's thread when weft_receiver_take has something new, perhaps before
     * weft_receiver_open has returned. It must not close the receiver. */
    void (*on_ready)(void *user);
    void *user;
} weft_receiver_options;

/* Follows `source`, a sync.dir or the address that publishes one, on a thread of its own. The
 * source need not be there yet. What goes wrong later is logged and tried again, and never gives a
 * version that is not whole. `options` may be NULL. */
WEFT_API weft_status weft_receiver_open(weft_receiver **out, const char *source,
                                        const weft_receiver_options *options);
WEFT_API void weft_receiver_close(weft_receiver *receiver);

/* The source's latest version, for the caller to free, unless it was taken before. Waits at most
 * `seconds` for one, and then gives NULL. After a trainer has started afresh, its number may be
 * lower than the last one's. Thread safe. */
WEFT_API weft_status weft_receiver_take(weft_weights **out, weft_receiver *receiver,
                                        double seconds);

typedef struct weft_receiver_info {
    size_t struct_size;
    int64_t versions; /* verified so far */
    int64_t failures; /* attempts that came to nothing */
} weft_receiver_info;

/* Both are thread safe. The second gives the failure of the latest attempt, if it failed. */
WEFT_API weft_status weft_receiver_get_info(weft_receiver_info *out, weft_receiver *receiver);
WEFT_API weft_status weft_receiver_check(weft_receiver *receiver);

typedef struct weft_weights_info {
    size_t struct_size;
    const weft_manifest *manifest; /* the weights' own */
    const char *route;             /* "mapped", "whole" or "delta" */
    int64_t transferred_bytes;     /* over HTTP, the manifest aside */
} weft_weights_info;

WEFT_API weft_status weft_weights_get_info(weft_weights_info *out, const weft_weights *weights);

/* The tokenizer that came with the version; WEFT_ERROR_NOT_FOUND if none did. */
WEFT_API weft_status weft_weights_open_tokenizer(weft_tokenizer **out, const weft_weights *weights);
WEFT_API void weft_weights_free(weft_weights *weights);

/* ---- Adopting ---- */

/* Waits for the queue, and replaces all of the engine's weights, or on failure none. Keys and
 * values that were cached before belong to the old weights. An engine of one rank that has not
 * trained computes straight from `weights` of the type that it holds (fp32, unless it is a server's
 * in bf16), and keeps them alive; any other copies them. Either way the caller may free them at
 * once. On a mesh every rank passes the same version. */
WEFT_API weft_status weft_engine_adopt_weights(weft_engine *engine, const weft_weights *weights);

/* As weft_engine_open and then the above, but the model is the one that the version's config
 * describes, so the settings name none. */
WEFT_API weft_status weft_engine_open_with_weights(weft_engine **out, const weft_settings *settings,
                                                   const weft_weights *weights);

/* Reads every weight that the engine computes with, and gives the digest that a version staged from
 * them in `dtype` ("fp32" or "bf16") would have. `out` takes WEFT_DIGEST_SIZE bytes. */
WEFT_API weft_status weft_engine_digest_weights(char *out, weft_engine *engine, const char *dtype);

#endif
