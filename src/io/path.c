#include "io/path.h"

#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

weft_status wf_path_join(char **out, const char *folder, const char *name) {
    return wf_text_format(out, "%s%s%s", folder, wf_text_ends_with(folder, "/") ? "" : "/", name);
}

weft_status wf_path_parent(char **out, const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    while (length > 0 && path[length - 1] != '/')
        length--;
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length == 0 ? wf_text_copy(out, ".") : wf_text_format(out, "%.*s", (int)length, path);
}

weft_status wf_path_absolute(char **out, const char *path) {
    if (path[0] == '/')
        return wf_text_copy(out, path);
    *out = NULL;
    char working[PATH_MAX];
    if (!getcwd(working, sizeof working))
        return wf_fail_system(errno, "cannot find the working folder, to place %s", path);
    return wf_path_join(out, working, path);
}

bool wf_path_is_plain_name(const char *name) {
    return name[0] != '\0' && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

bool wf_path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0;
}

bool wf_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool wf_folder_has(const char *folder, const char *name) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    struct stat info;
    bool found = fstatat(descriptor, name, &info, 0) == 0;
    close(descriptor);
    return found;
}

weft_status wf_folder_make(const char *path) {
    if (wf_path_is_folder(path))
        return WEFT_OK;
    char *parent;
    WF_TRY(wf_path_parent(&parent, path));
    bool parent_missing = strcmp(parent, path) != 0 && !wf_path_exists(parent);
    weft_status status = parent_missing ? wf_folder_make(parent) : WEFT_OK;
    wf_free(parent);
    WF_TRY(status);
    int error_number = mkdir(path, 0777) == 0 ? 0 : errno;
    if (error_number != 0 && !wf_path_is_folder(path))
        return wf_fail_system(error_number, "cannot make the folder %s", path);
    return WEFT_OK;
}

weft_status wf_names_add(wf_names *names, const char *name) {
    WF_TRY(WF_RESERVE(names->items, names->capacity, names->count + 1));
    WF_TRY(wf_text_copy(&names->items[names->count], name));
    names->count++;
    return WEFT_OK;
}

void wf_names_release(wf_names *names) {
    for (size_t i = 0; i < names->count; i++)
        wf_free(names->items[i]);
    wf_free(names->items);
    *names = (wf_names){0};
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

weft_status wf_folder_list(wf_names *out, const char *path) {
    *out = (wf_names){0};
    DIR *folder = opendir(path);
    if (!folder)
        return wf_fail_system(errno, "cannot list %s", path);
    weft_status status = WEFT_OK;
    while (status == WEFT_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            status = errno ? wf_fail_system(errno, "cannot list %s", path) : WEFT_OK;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = wf_names_add(out, entry->d_name);
    }
    closedir(folder);
    if (status != WEFT_OK)
        wf_names_release(out);
    else if (out->count > 1)
        qsort(out->items, out->count, sizeof *out->items, compare_names);
    return status;
}

static weft_status remove_contents(const char *folder) {
    wf_names names;
    weft_status status = wf_folder_list(&names, folder);
    for (size_t i = 0; status == WEFT_OK && i < names.count; i++) {
        char *child;
        status = wf_path_join(&child, folder, names.items[i]);
        if (status == WEFT_OK)
            status = wf_path_remove(child);
        wf_free(child);
    }
    wf_names_release(&names);
    return status;
}

weft_status wf_path_remove(const char *path) {
    struct stat info;
    if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
        WF_TRY(remove_contents(path));
    if (remove(path) != 0 && errno != ENOENT)
        return wf_fail_system(errno, "cannot remove %s", path);
    return WEFT_OK;
}
