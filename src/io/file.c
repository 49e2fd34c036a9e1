#include "io/file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

weft_status wf_file_open(wf_file *out, const char *path, wf_file_mode mode) {
    static const int flags[] = {[WF_FILE_READ] = O_RDONLY,
                                [WF_FILE_CREATE] = O_RDWR | O_CREAT | O_TRUNC,
                                [WF_FILE_APPEND] = O_RDWR | O_CREAT | O_APPEND,
                                [WF_FILE_UPDATE] = O_RDWR | O_CREAT};
    *out = (wf_file){0};
    int descriptor = open(path, flags[mode] | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return wf_fail_system(errno, "cannot %s %s", mode == WF_FILE_READ ? "read" : "write", path);
    weft_status status = wf_text_copy(&out->path, path);
    if (status != WEFT_OK)
        close(descriptor);
    out->descriptor = descriptor;
    return status;
}

void wf_file_close(wf_file *file) {
    if (file->path)
        close(file->descriptor);
    wf_free(file->path);
    *file = (wf_file){0};
}

weft_status wf_file_size(int64_t *out, const wf_file *file) {
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return wf_fail_system(errno, "cannot read %s", file->path);
    *out = info.st_size;
    return WEFT_OK;
}

/* A negative offset reads or writes at the file's own position. */
static weft_status read_fully(size_t *count, char *out, size_t capacity, const wf_file *file,
                              int64_t offset) {
    for (*count = 0; *count < capacity;) {
        size_t left = capacity - *count;
        ssize_t got = offset < 0
                          ? read(file->descriptor, out + *count, left)
                          : pread(file->descriptor, out + *count, left, offset + (off_t)*count);
        if (got == 0)
            break;
        if (got > 0)
            *count += (size_t)got;
        else if (errno != EINTR)
            return wf_fail_system(errno, "cannot read %s", file->path);
    }
    return WEFT_OK;
}

weft_status wf_file_read(size_t *count, void *out, size_t capacity, wf_file *file) {
    return read_fully(count, out, capacity, file, -1);
}

weft_status wf_file_read_at(void *out, size_t size, const wf_file *file, int64_t offset) {
    size_t count;
    WF_TRY(read_fully(&count, out, size, file, offset));
    return count == size ? WEFT_OK : wf_fail(WEFT_ERROR_FORMAT, "%s is cut short", file->path);
}

weft_status wf_file_write_at(wf_file *file, const void *bytes, size_t size, int64_t offset) {
    for (size_t count = 0; count < size;) {
        const char *next = (const char *)bytes + count;
        ssize_t put = offset < 0
                          ? write(file->descriptor, next, size - count)
                          : pwrite(file->descriptor, next, size - count, offset + (off_t)count);
        if (put >= 0)
            count += (size_t)put;
        else if (errno != EINTR)
            return wf_fail_system(errno, "cannot write %s", file->path);
    }
    return WEFT_OK;
}

weft_status wf_file_write(wf_file *file, const void *bytes, size_t size) {
    return wf_file_write_at(file, bytes, size, -1);
}

weft_status wf_file_truncate(wf_file *file, int64_t size) {
    if (ftruncate(file->descriptor, size) != 0)
        return wf_fail_system(errno, "cannot write %s", file->path);
    return WEFT_OK;
}

weft_status wf_file_sync(wf_file *file) {
    /* EINVAL: the file system has nothing to flush for this kind of file. */
    if (fsync(file->descriptor) != 0 && errno != EINVAL)
        return wf_fail_system(errno, "cannot write %s", file->path);
    return WEFT_OK;
}

weft_status wf_file_load(wf_buffer *out, const char *path, size_t limit) {
    wf_file file;
    WF_TRY(wf_file_open(&file, path, WF_FILE_READ));
    weft_status status;
    char block[16384];
    size_t count, total = 0;
    do {
        WF_CHECK(wf_file_read(&count, block, sizeof block, &file));
        total += count;
        if (total > limit)
            WF_CHECK(wf_fail(WEFT_ERROR_FORMAT, "%s is larger than the %s that such a file may be",
                             path, wf_label_bytes((int64_t)limit).text));
        WF_CHECK(wf_buffer_append(out, block, count));
    } while (count == sizeof block);
done:
    wf_file_close(&file);
    return status;
}

weft_status wf_file_store(const char *path, const void *bytes, size_t size) {
    wf_file file;
    WF_TRY(wf_file_open(&file, path, WF_FILE_CREATE));
    weft_status status = wf_file_write(&file, bytes, size);
    if (status == WEFT_OK)
        status = wf_file_sync(&file);
    wf_file_close(&file);
    return status;
}
