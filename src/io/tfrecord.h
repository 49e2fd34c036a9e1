/* TFRecord framing: a length, its checksum, the payload, and the payload's checksum. */
#ifndef WF_IO_TFRECORD_H
#define WF_IO_TFRECORD_H

#include "io/file.h"

enum {
    WF_TFRECORD_HEAD = 12, /* bytes before a payload */
    WF_TFRECORD_TAIL = 4
};

uint32_t wf_crc32c(const void *bytes, size_t size);

weft_status wf_tfrecord_append(wf_buffer *out, const void *payload, size_t size);

/* Finds, by its checksums, the first whole record that begins in [from, before) of a file of `size`
 * bytes, and puts its payload in place of what `payload` held. `*begin` is -1 if there is none. */
weft_status wf_tfrecord_find(int64_t *begin, wf_buffer *payload, const wf_file *file, int64_t size,
                             int64_t from, int64_t before);

#endif
