#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): the C library's own switch */
#include "base/system.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    LINE_SIZE = 4096
};

/* Finds the first line that starts with `label`, and leaves the rest of it in `out`. */
static bool read_line(char out[LINE_SIZE], const char *path, const char *label) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(out, LINE_SIZE, file))
        found = wf_text_starts_with(out, label);
    fclose(file);
    if (found) {
        out[strcspn(out, "\n")] = '\0';
        memmove(out, out + strlen(label), strlen(out) - strlen(label) + 1);
    }
    return found;
}

/* The number after `label`, or -1 when the file, the label or a number is not there. */
static int64_t read_number(const char *folder, const char *name, const char *label) {
    char path[2 * LINE_SIZE], line[LINE_SIZE], *end;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!read_line(line, path, label))
        return -1;
    int64_t number = strtoll(line, &end, 10);
    return end == line ? -1 : number;
}

/* The least that `limit_of` finds in this process's control group and those above it. */
static int64_t least_in_cgroups(int64_t (*limit_of)(const char *folder)) {
    char group[LINE_SIZE], folder[LINE_SIZE + 32];
    if (!read_line(group, "/proc/self/cgroup", "0::"))
        group[0] = '\0';
    int64_t least = INT64_MAX;
    for (;;) {
        snprintf(folder, sizeof folder, "/sys/fs/cgroup%s", group);
        least = wf_min(least, limit_of(folder));
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static int64_t cgroup_cores(const char *folder) {
    char path[2 * LINE_SIZE], line[LINE_SIZE], *rest;
    snprintf(path, sizeof path, "%s/cpu.max", folder);
    if (!read_line(line, path, ""))
        return INT64_MAX;
    int64_t quota = strtoll(line, &rest, 10), period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? wf_divide_up(quota, period) : INT64_MAX;
}

/* The page cache and lent pages count against a group's limit but give way. Neither is on the
 * kernel's lists of anonymous memory. */
static int64_t cgroup_free_memory(const char *folder) {
    int64_t limit = read_number(folder, "memory.max", "");
    int64_t used = read_number(folder, "memory.stat", "active_anon ") +
                   read_number(folder, "memory.stat", "inactive_anon ");
    if (limit < 0) { /* version 1 */
        limit = read_number(folder, "memory/memory.limit_in_bytes", "");
        used = read_number(folder, "memory/memory.stat", "total_active_anon ") +
               read_number(folder, "memory/memory.stat", "total_inactive_anon ");
    }
    return limit < 0 ? INT64_MAX : wf_max(limit - wf_max(used, 0), 0);
}

/* Two hardware threads of one core share its vector units, so a core counts once. */
static void add_core(wf_core_set *cores, int cpu) {
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", cpu);
    int64_t first_sibling = read_number(folder, "thread_siblings_list", "");
    int64_t core = first_sibling < 0 ? cpu : first_sibling;
    if (core < WF_MOST_CORES)
        cores->has[core] = true;
}

static wf_core_set cores_of(pid_t process) {
    wf_core_set cores = {0};
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(process, sizeof allowed, &allowed) == 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (is_known ? CPU_ISSET((size_t)cpu, &allowed) : cpu < omp_get_num_procs())
            add_core(&cores, cpu);
    return cores;
}

wf_core_set wf_system_cores(void) {
    wf_core_set cores = cores_of(0);
    /* Under OMP_PROC_BIND the runtime has already narrowed this thread's affinity to one place. */
    for (int place = 0; place < omp_get_num_places(); place++) {
        int cpus[CPU_SETSIZE], count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            continue;
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++)
            add_core(&cores, cpus[i]);
    }
    return cores;
}

wf_core_set wf_system_parent_cores(void) {
    return cores_of(getppid());
}

int64_t wf_system_core_quota(void) {
    return least_in_cgroups(cgroup_cores);
}

int wf_system_threads_asked(int64_t requested) {
    if (requested > 0)
        return (int)requested;
    return getenv("OMP_NUM_THREADS") ? omp_get_max_threads() : 0;
}

int wf_system_threads(int64_t requested) {
    int asked = wf_system_threads_asked(requested);
    if (asked > 0)
        return asked;
    wf_core_set cores = wf_system_cores();
    int64_t count = 0;
    for (int core = 0; core < WF_MOST_CORES; core++)
        count += cores.has[core];
    return (int)wf_max(wf_min(count, wf_system_core_quota()), 1);
}

static atomic_int memory_sharers = 1;

void wf_system_share_memory(int processes) {
    int known = memory_sharers;
    while (known < processes && !atomic_compare_exchange_weak(&memory_sharers, &known, processes))
        continue;
}

int64_t wf_system_available_memory(void) {
    int64_t available = least_in_cgroups(cgroup_free_memory);
    int64_t kibibytes = read_number("/proc", "meminfo", "MemAvailable:");
    if (kibibytes >= 0)
        available = wf_min(available, kibibytes * 1024);
    available /= memory_sharers;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < (rlim_t)INT64_MAX) {
        int64_t mapped = read_number("/proc/self", "status", "VmSize:") * 1024;
        available = wf_min(available, wf_max((int64_t)limit.rlim_cur - mapped, 0));
    }
    return available;
}

/* Not getrusage, whose figure starts from the size of the parent that forked this process. */
int64_t wf_system_peak_memory(void) {
    return wf_max(read_number("/proc/self", "status", "VmHWM:"), 0) * 1024;
}

static size_t mapped_size(int64_t bytes) {
    return (size_t)wf_round_up(wf_max(bytes, 1), sysconf(_SC_PAGESIZE));
}

weft_status wf_system_map(void **out, int64_t bytes) {
    *out = NULL;
    /* Huge pages need aligned addresses: map one more, and give back the ends. */
    size_t size = mapped_size(bytes), slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) /* NOLINT(performance-no-int-to-ptr): inside the system's macro */
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory: cannot allocate %s",
                       wf_label_bytes(bytes).text);
    if (slack > 0) {
        size_t lead = (HUGE_PAGE - (uintptr_t)start % HUGE_PAGE) % HUGE_PAGE;
        if (lead > 0)
            munmap(start, lead);
        start += lead;
        munmap(start + size, slack - lead);
        madvise(start, size, MADV_HUGEPAGE);
    }
    *out = start;
    return WEFT_OK;
}

weft_status wf_system_map_file(void **out, int descriptor, int64_t bytes, bool is_writable) {
    *out = mmap(NULL, mapped_size(bytes), PROT_READ | (is_writable ? PROT_WRITE : 0),
                MAP_SHARED | (is_writable ? MAP_POPULATE : 0), descriptor, 0);
    if (*out != MAP_FAILED) /* NOLINT(performance-no-int-to-ptr): inside the system's macro */
        return WEFT_OK;
    *out = NULL;
    if (errno == ENOMEM)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory: cannot map a file of %s",
                       wf_label_bytes(bytes).text);
    return wf_fail_system(errno, "cannot map a file of %s", wf_label_bytes(bytes).text);
}

bool wf_system_is_in_memory(int descriptor) {
    struct statfs info;
    return fstatfs(descriptor, &info) == 0 && info.f_type == TMPFS_MAGIC;
}

bool wf_system_is_remote(int descriptor) {
    /* NFS, three generations of SMB, and FUSE. Older kernels' headers do not name them all. */
    static const uint32_t kinds[] = {0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546};
    struct statfs info;
    bool is_known = fstatfs(descriptor, &info) == 0;
    for (size_t i = 0; is_known && i < WF_COUNT(kinds); i++)
        if ((uint32_t)info.f_type == kinds[i])
            return true;
    return false;
}

void wf_system_unmap(void *memory, int64_t bytes) {
    if (memory)
        munmap(memory, mapped_size(bytes));
}

void wf_system_lend(void *memory, int64_t bytes) {
    if (madvise(memory, mapped_size(bytes), MADV_FREE) != 0)
        madvise(memory, mapped_size(bytes), MADV_DONTNEED);
}

void wf_system_release_pages(const void *mapping, size_t bytes) {
    madvise((void *)mapping, bytes, MADV_DONTNEED);
}

bool wf_system_exchange(const char *first, const char *second) {
    return renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0;
}

int wf_system_lock(int descriptor, bool wait) {
    while (flock(descriptor, LOCK_EX | (wait ? 0 : LOCK_NB)) != 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

void wf_system_unlock(int descriptor) {
    flock(descriptor, LOCK_UN);
}

/* Not dladdr, whose answer may be relative to a working folder that the process has left. */
weft_status wf_system_code_folder(char **out) {
    *out = NULL;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return wf_fail_system(errno, "cannot read /proc/self/maps");
    uintptr_t here = (uintptr_t)wf_system_code_folder;
    char line[2 * LINE_SIZE], *path = NULL;
    while (!path && fgets(line, sizeof line, maps)) {
        char *rest;
        if (strtoull(line, &rest, 16) <= here && here < strtoull(rest + 1, NULL, 16))
            path = strchr(line, '/');
    }
    fclose(maps);
    if (!path)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "cannot tell which file Weft was loaded from");
    return wf_text_format(out, "%.*s", (int)(strrchr(path, '/') - path), path);
}

double wf_system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
