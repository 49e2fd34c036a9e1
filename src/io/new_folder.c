#include "io/new_folder.h"

#include "base/memory.h"
#include "base/text.h"
#include "io/path.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

weft_status wf_folder_make_noting(char **first_made, const char *path) {
    char *missing;
    WF_TRY(wf_text_copy(&missing, path));
    while (!wf_path_exists(missing) && strcmp(missing, ".") != 0) {
        wf_free(*first_made);
        *first_made = missing;
        WF_TRY(wf_path_parent(&missing, *first_made));
    }
    wf_free(missing);
    return wf_folder_make(path);
}

weft_status wf_folder_make_dated(char **out, char **first_made, const char *parent) {
    *out = NULL;
    if (first_made)
        WF_TRY(wf_folder_make_noting(first_made, parent));
    time_t now = time(NULL);
    struct tm local;
    char stamp[32];
    if (!localtime_r(&now, &local) || !strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", &local))
        return wf_fail(WEFT_ERROR_IO, "cannot read the clock to name a folder; set run.dir");
    for (int attempt = 1;; attempt++) {
        wf_free(*out);
        WF_TRY(attempt == 1 ? wf_text_format(out, "%s/%s", parent, stamp)
                            : wf_text_format(out, "%s/%s-%d", parent, stamp, attempt));
        if (!first_made && !wf_path_exists(*out))
            return WEFT_OK;
        if (first_made && mkdir(*out, 0777) == 0)
            return *first_made ? WEFT_OK : wf_text_copy(first_made, *out);
        if (first_made && errno != EEXIST)
            return wf_fail_system(errno, "cannot make the folder %s", *out);
    }
}

weft_status wf_folder_unmake(const char *path, const char *first_made) {
    if (!first_made)
        return WEFT_OK;
    char *folder;
    weft_status status = wf_text_copy(&folder, path);
    while (status == WEFT_OK && rmdir(folder) == 0 && strcmp(folder, first_made) != 0) {
        char *child = folder;
        status = wf_path_parent(&folder, child);
        wf_free(child);
    }
    wf_free(folder);
    return status;
}
