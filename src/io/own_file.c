#include "io/own_file.h"

#include "base/memory.h"
#include "io/file.h"

#include <string.h>
#include <sys/stat.h>

weft_status wf_may_replace(bool *out, const char *path, const char *signature) {
    struct stat found;
    *out = lstat(path, &found) != 0 || (S_ISREG(found.st_mode) && found.st_size == 0);
    if (*out || !S_ISREG(found.st_mode))
        return WEFT_OK;
    size_t length = strlen(signature), count;
    wf_file file = {0};
    char *start;
    weft_status status;
    WF_CHECK(WF_NEW(start, length));
    WF_CHECK(wf_file_open(&file, path, WF_FILE_READ));
    WF_CHECK(wf_file_read(&count, start, length, &file));
    *out = count == length && memcmp(start, signature, length) == 0;
done:
    wf_file_close(&file);
    wf_free(start);
    return status;
}
