/* A file that is put together in memory, whose pages are made ready beforehand so that filling it
 * is a plain copy. In shared memory the image is the file itself. Elsewhere a mapping would fault
 * and stall with the disk, so the image is private, and is written out afterwards. */
#ifndef WF_SYNC_IMAGE_H
#define WF_SYNC_IMAGE_H

#include "io/file.h"

/* Zeroed, it is empty. */
typedef struct wf_file_image {
    wf_file file;
    unsigned char *bytes;
    int64_t size;
    bool is_the_file;
} wf_file_image;

/* Makes a new file. It lets go of the one before, but uses private memory again. */
weft_status wf_file_image_begin(wf_file_image *image, const char *path, int64_t size);

/* Flushes the file and gives it another name. */
weft_status wf_file_image_finish(wf_file_image *image, const char *path);

void wf_file_image_release(wf_file_image *image);

#endif
