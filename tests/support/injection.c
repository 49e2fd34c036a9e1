#include "support/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static fault plan;
static _Atomic int64_t calls, held;

void fault_arm(fault planned) {
    calls = 0;
    plan = planned;
}

int64_t fault_disarm(void) {
    plan = (fault){0};
    return calls;
}

int64_t fault_held_bytes(void) {
    return held;
}

static bool is_due(fault_kind kind) {
    if (kind != plan.kind)
        return false;
    int64_t number = ++calls;
    if (plan.on_call)
        plan.on_call(number);
    return plan.at > 0 && (number == plan.at || (plan.lasts && number > plan.at));
}

static bool is_due_at_path(const char *path) {
    return (!plan.within || strstr(path, plan.within)) && is_due(FAULT_DISK);
}

static bool is_due_at_file(int descriptor) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return (!plan.within || readlink(link, path, sizeof path - 1) > 0) && is_due_at_path(path);
}

static int fail_disk(void) {
    if (plan.kills)
        raise(SIGKILL);
    errno = ENOSPC;
    return -1;
}

static void *fail_memory(void) {
    errno = ENOMEM;
    return NULL;
}

static void *hold(void *memory) {
    held += (int64_t)malloc_usable_size(memory);
    return memory;
}

static int64_t whole_pages(size_t size) {
    int64_t page = sysconf(_SC_PAGESIZE);
    return ((int64_t)size + page - 1) / page * page;
}

static int note_rename(int result, const char *destination) {
    if (result == 0 && plan.on_rename)
        plan.on_rename(destination);
    return result;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

WRAP(void *, malloc, (size_t size)) {
    return is_due(FAULT_ALLOCATION) ? fail_memory() : hold(__real_malloc(size));
}

WRAP(void *, calloc, (size_t count, size_t size)) {
    return is_due(FAULT_ALLOCATION) ? fail_memory() : hold(__real_calloc(count, size));
}

WRAP(void *, realloc, (void *memory, size_t size)) {
    int64_t before = (int64_t)malloc_usable_size(memory);
    void *moved = is_due(FAULT_ALLOCATION) ? fail_memory() : hold(__real_realloc(memory, size));
    held -= moved ? before : 0;
    return moved;
}

WRAP(char *, realpath, (const char *path, char *buffer)) {
    return buffer ? __real_realpath(path, buffer) : hold(__real_realpath(path, NULL));
}

WRAP(void, free, (void *memory)) {
    held -= (int64_t)malloc_usable_size(memory);
    __real_free(memory);
}

WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int file, off_t offset)) {
    void *const failed = MAP_FAILED; /* NOLINT(performance-no-int-to-ptr) */
    if (is_due(FAULT_ALLOCATION)) {
        errno = ENOMEM;
        return failed;
    }
    void *mapped = __real_mmap64(at, size, access, flags, file, offset);
    held += mapped == failed ? 0 : whole_pages(size);
    return mapped;
}

WRAP(int, munmap, (void *at, size_t size)) {
    held -= whole_pages(size);
    return __real_munmap(at, size);
}

WRAP(int, open64, (const char *path, int flags, ...)) {
    va_list rest;
    va_start(rest, flags);
    unsigned mode = flags & O_CREAT ? va_arg(rest, unsigned) : 0;
    va_end(rest);
    return flags & O_CREAT && is_due_at_path(path) ? fail_disk() : __real_open64(path, flags, mode);
}

/* A disk that fills takes what it can. */
WRAP(ssize_t, write, (int file, const void *bytes, size_t size)) {
    bool fails = is_due_at_file(file);
    ssize_t written = __real_write(file, bytes, fails ? size / 2 : size);
    return fails ? fail_disk() : written;
}

WRAP(ssize_t, pwrite64, (int file, const void *bytes, size_t size, off_t offset)) {
    bool fails = is_due_at_file(file);
    ssize_t written = __real_pwrite64(file, bytes, fails ? size / 2 : size, offset);
    return fails ? fail_disk() : written;
}

WRAP(int, fsync, (int file)) {
    return is_due_at_file(file) ? fail_disk() : 0;
}

WRAP(int, ftruncate64, (int file, off_t size)) {
    return is_due_at_file(file) ? fail_disk() : __real_ftruncate64(file, size);
}

WRAP(int, posix_fallocate64, (int file, off_t offset, off_t size)) {
    if (!is_due_at_file(file))
        return __real_posix_fallocate64(file, offset, size);
    fail_disk();
    return errno;
}

WRAP(int, mkdir, (const char *path, mode_t mode)) {
    return access(path, F_OK) != 0 && is_due_at_path(path) ? fail_disk() : __real_mkdir(path, mode);
}

WRAP(int, symlink, (const char *target, const char *path)) {
    return is_due_at_path(path) ? fail_disk() : __real_symlink(target, path);
}

WRAP(int, rename, (const char *from, const char *to)) {
    return is_due_at_path(to) ? fail_disk() : note_rename(__real_rename(from, to), to);
}

WRAP(int, renameat2,
     (int from_folder, const char *from, int folder, const char *to, unsigned how)) {
    return is_due_at_path(to)
               ? fail_disk()
               : note_rename(__real_renameat2(from_folder, from, folder, to, how), to);
}

/* Jansson's lexer does not check whether its buffer has doubled, and goes on without a byte. No
 * caller can tell, so sizes that could be that buffer's are spared. */
static void *allocate_for_json(size_t size) {
    bool is_spared = size >= 32 && (size & (size - 1)) == 0;
    return !is_spared && is_due(FAULT_JSON_ALLOCATION) ? fail_memory() : hold(__real_malloc(size));
}

__attribute__((constructor)) static void route_json(void) {
    json_set_alloc_funcs(allocate_for_json, __wrap_free);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
