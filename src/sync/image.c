#include "sync/image.h"

#include "base/system.h"
#include "io/publish.h"

#include <errno.h>
#include <fcntl.h>

enum {
    LEAST_PAGE_SIZE = 4096
};

void wf_file_image_release(wf_file_image *image) {
    wf_system_unmap(image->bytes, image->size);
    wf_file_close(&image->file);
    *image = (wf_file_image){0};
}

static weft_status check_room(int64_t size) {
    int64_t available = wf_system_available_memory();
    if (size <= available)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_MEMORY,
                   "not enough memory: a copy of the weights takes %s, and %s is available; set "
                   "sync.dtype=bf16, or lower sync.keep",
                   wf_label_bytes(size).text, wf_label_bytes(available).text);
}

static weft_status take_memory(wf_file_image *image, int64_t size) {
    void *memory;
    WF_TRY(check_room(size));
    if (image->is_the_file) {
        /* A full file system must be an error here, and not a signal while the image is filled. */
        int error_number;
        do
            error_number = posix_fallocate(image->file.descriptor, 0, size);
        while (error_number == EINTR);
        if (error_number != 0)
            return wf_fail_system(error_number, "cannot write %s", image->file.path);
        WF_TRY(wf_system_map_file(&memory, image->file.descriptor, size, true));
    } else {
        WF_TRY(wf_system_map(&memory, size));
    }
    image->bytes = memory;
    image->size = size;
    for (int64_t offset = 0; offset < size; offset += LEAST_PAGE_SIZE)
        image->bytes[offset] = 0;
    return WEFT_OK;
}

weft_status wf_file_image_begin(wf_file_image *image, const char *path, int64_t size) {
    wf_file file;
    WF_TRY(wf_file_open(&file, path, WF_FILE_CREATE));
    bool is_in_memory = wf_system_is_in_memory(file.descriptor);
    if (image->is_the_file || is_in_memory || image->size != size)
        wf_file_image_release(image);
    wf_file_close(&image->file);
    image->file = file;
    image->is_the_file = is_in_memory;
    return image->bytes ? WEFT_OK : take_memory(image, size);
}

weft_status wf_file_image_finish(wf_file_image *image, const char *path) {
    if (!image->is_the_file)
        WF_TRY(wf_file_write(&image->file, image->bytes, (size_t)image->size));
    WF_TRY(wf_file_sync(&image->file));
    return wf_path_move(image->file.path, path);
}
