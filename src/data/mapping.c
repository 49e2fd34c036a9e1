#include "data/mapping.h"

#include "base/memory.h"
#include "base/system.h"
#include "io/file.h"
#include "io/path.h"

/* One fault maps no more than the huge page around its address. */
enum {
    WINDOW_SIZE = 2 << 20
};

weft_status wf_mapping_open(wf_mapping *out, const char *folder, const char *name) {
    *out = (wf_mapping){0};
    char *path;
    WF_TRY(wf_path_join(&path, folder, name));
    wf_file file;
    weft_status status;
    WF_CHECK(wf_file_open(&file, path, WF_FILE_READ));
    WF_CHECK(wf_file_size(&out->size, &file));
    if (out->size > 0) {
        void *bytes;
        status = wf_system_map_file(&bytes, file.descriptor, out->size, false);
        if (status != WEFT_OK)
            wf_error_prefix("%s", path);
        out->bytes = bytes;
    }
done:
    wf_file_close(&file);
    wf_free(path);
    return status;
}

void wf_mapping_close(wf_mapping *mapping) {
    if (mapping->bytes)
        wf_system_unmap((void *)mapping->bytes, mapping->size);
    *mapping = (wf_mapping){0};
}

static void enter_window(wf_mapping *mapping, uintptr_t window) {
    for (int i = 0; i < WF_RESIDENT_WINDOWS; i++)
        if (mapping->windows[i] == window)
            return;
    uintptr_t leaving = mapping->windows[mapping->oldest];
    if (leaving) {
        int64_t offset = (int64_t)leaving - (int64_t)(uintptr_t)mapping->bytes;
        int64_t start = wf_max(offset, 0), end = wf_min(offset + WINDOW_SIZE, mapping->size);
        wf_system_release_pages(mapping->bytes + start, (size_t)(end - start));
    }
    mapping->windows[mapping->oldest] = window;
    mapping->oldest = (mapping->oldest + 1) % WF_RESIDENT_WINDOWS;
}

const unsigned char *wf_mapping_at(wf_mapping *mapping, int64_t offset, int64_t size) {
    const unsigned char *bytes = mapping->bytes + offset;
    uintptr_t start = (uintptr_t)bytes, end = start + (uintptr_t)size;
    for (uintptr_t window = start - start % WINDOW_SIZE; window < end; window += WINDOW_SIZE)
        enter_window(mapping, window);
    return bytes;
}
