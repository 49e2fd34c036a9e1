/* What Weft asks of the operating system beyond POSIX. Only system.c and process.c go beyond it. */
#ifndef WF_BASE_SYSTEM_H
#define WF_BASE_SYSTEM_H

#include "base/error.h"

enum {
    WF_MOST_CORES = 1024
};

/* Physical cores, each under the number of its first hardware thread. */
typedef struct wf_core_set {
    bool has[WF_MOST_CORES];
} wf_core_set;

/* Those that this process may run on, and those that the process which started it may. */
wf_core_set wf_system_cores(void);
wf_core_set wf_system_parent_cores(void);

/* How many cores' worth of time the container allows, or INT64_MAX. */
int64_t wf_system_core_quota(void);

/* `requested` if positive, else OMP_NUM_THREADS, else 0. */
int wf_system_threads_asked(int64_t requested);

/* The threads to compute with: those asked for, else as many as the cores and the quota allow. */
int wf_system_threads(int64_t requested);

/* Says that at least this many processes, this one included, take memory on the host together. */
void wf_system_share_memory(int processes);

/* This process's share of the bytes that can still be taken without swapping or passing a
 * container's or ulimit's bound. */
int64_t wf_system_available_memory(void);
int64_t wf_system_peak_memory(void);

/* Zeroed pages, huge where the system allows, which cost nothing until touched. */
weft_status wf_system_map(void **out, int64_t bytes);
void wf_system_unmap(void *memory, int64_t bytes);

/* A whole file, shared with others who map it, for wf_system_unmap. */
weft_status wf_system_map_file(void **out, int descriptor, int64_t bytes, bool is_writable);

/* Whether an open file is in shared memory, with no disk behind it. */
bool wf_system_is_in_memory(int descriptor);

/* Whether it is on a file system where another host can remove it from under a mapping. */
bool wf_system_is_remote(int descriptor);

/* Lets the system take back pages of wf_system_map if it runs short, so their contents are lost.
 * Those that it leaves are as quick to write as before. */
void wf_system_lend(void *memory, int64_t bytes);

/* Takes the pages of a read-only file mapping out of the resident set. They stay readable. */
void wf_system_release_pages(const void *mapping, size_t bytes);

/* Swaps two existing paths in one step. False where the file system cannot. */
bool wf_system_exchange(const char *first, const char *second);

/* Locks an open file or folder until it is closed, against other processes and against other
 * descriptors in this one. Returns 0 or an errno value, EWOULDBLOCK when another holds it. */
int wf_system_lock(int descriptor, bool wait);

/* Lets go at once, which closing does not while a forked child shares the descriptor. */
void wf_system_unlock(int descriptor);

/* The folder of the library or program that holds this code. The caller's to wf_free. */
weft_status wf_system_code_folder(char **out);

/* Monotonic. */
double wf_system_seconds(void);

#endif
