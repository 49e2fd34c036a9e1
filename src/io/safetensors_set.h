/* The inside of a wf_safetensors, for the files that open and read one. */
#ifndef WF_IO_SAFETENSORS_SET_H
#define WF_IO_SAFETENSORS_SET_H

#include "io/file.h"
#include "io/json.h"
#include "io/safetensors.h"

typedef struct wf_safetensors_file {
    wf_file file;
    json_t *header; /* owns the names of the file's entries and of their types */
    uint64_t header_checksum;
} wf_safetensors_file;

typedef struct wf_safetensors_item {
    wf_tensor_entry entry; /* first, so that an entry leads back here */
    const char *dtype_name;
    size_t file;
    int64_t begin, end; /* bytes of that file */
} wf_safetensors_item;

struct wf_safetensors {
    wf_safetensors_file *files;
    size_t file_count, file_capacity;
    wf_safetensors_item *stored; /* file after file, each in the order of its data */
    size_t count, capacity;
    json_t *places; /* a name's index in `stored` */
};

weft_status wf_safetensors_new(wf_safetensors **out);

/* Appends a file's tensors. After a failure the set can only be closed. */
weft_status wf_safetensors_add(wf_safetensors *tensors, const char *path);

#endif
