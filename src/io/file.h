/* Files. Every write, flush and rename in Weft goes through here and io/publish.h, so that each
 * failure names its path. */
#ifndef WF_IO_FILE_H
#define WF_IO_FILE_H

#include "base/text.h"

/* Zeroed, it is closed. */
typedef struct wf_file {
    char *path;
    int descriptor;
} wf_file;

typedef enum wf_file_mode {
    WF_FILE_READ,
    WF_FILE_CREATE, /* empties an existing file */
    WF_FILE_APPEND, /* makes a missing file; can also read */
    WF_FILE_UPDATE  /* the same, but wf_file_write_at can write over what is there */
} wf_file_mode;

weft_status wf_file_open(wf_file *out, const char *path, wf_file_mode mode);

/* Does not flush: call wf_file_sync first for what must last. */
void wf_file_close(wf_file *file);

weft_status wf_file_size(int64_t *out, const wf_file *file);

/* Reads on from the last read; `*count` is short only at the end of the file. */
weft_status wf_file_read(size_t *count, void *out, size_t capacity, wf_file *file);

/* Reads exactly `size` bytes, or fails with WEFT_ERROR_FORMAT. Thread safe. */
weft_status wf_file_read_at(void *out, size_t size, const wf_file *file, int64_t offset);

weft_status wf_file_write(wf_file *file, const void *bytes, size_t size);
weft_status wf_file_write_at(wf_file *file, const void *bytes, size_t size, int64_t offset);
weft_status wf_file_truncate(wf_file *file, int64_t size);
weft_status wf_file_sync(wf_file *file);

/* Appends a whole file to `out`, and refuses one of more than `limit` bytes. */
weft_status wf_file_load(wf_buffer *out, const char *path, size_t limit);

/* Writes and flushes a whole file, in place: for use inside a draft (io/publish.h). */
weft_status wf_file_store(const char *path, const void *bytes, size_t size);

#endif
