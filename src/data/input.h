/* A file's contents, whatever container they are stored in. */
#ifndef WF_DATA_INPUT_H
#define WF_DATA_INPUT_H

#include "data/digest.h"
#include "io/file.h"

/* Zeroed, it is closed. */
typedef struct wf_input {
    wf_file file;
    int64_t bytes_read; /* of the file as it is stored */
    wf_hasher *hasher;  /* of those bytes */
    const struct wf_container *container;
    void *state; /* the container's */
} wf_input;

typedef struct wf_container {
    /* Leaves in `input->state` what there is to close, even after a failure. */
    weft_status (*open)(wf_input *input);

    /* `*count` is short only at the end, by when all of the stored bytes have been read. */
    weft_status (*read)(size_t *count, char *out, size_t capacity, wf_input *input);
    void (*close)(void *state);
} wf_container;

/* Parquet's contents are JSON Lines, with a line for each row. */
extern const wf_container wf_container_gzip, wf_container_zstd, wf_container_parquet;

/* By the file's first bytes; NULL for a file that is stored as it is. */
weft_status wf_container_of(const wf_container **out, const char *path);

/* Close the input even after a failure. */
weft_status wf_input_open(wf_input *out, const char *path);
void wf_input_close(wf_input *input);

/* `*count` is short only at the end. */
weft_status wf_input_read(size_t *count, char *out, size_t capacity, wf_input *input);

/* The same for the bytes as they are stored: for containers. */
weft_status wf_input_read_stored(size_t *count, char *out, size_t capacity, wf_input *input);

/* Refuses contents that begin as something known not to be text. */
weft_status wf_input_check_start(const wf_input *input, const char *bytes, size_t size);

#endif
