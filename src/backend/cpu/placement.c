/* Which socket's memory holds a tensor. The system gives a page to the socket of the thread that
 * first writes it, so weights that one thread loads would all lie behind one socket's memory
 * channels. */
#include "backend/cpu/cpu.h"

enum {
    PAGE = 4096,
    HUGE_PAGE = 2 << 20
};

/* A tensor with a huge page for each thread is shared out as the optimizer's kernels share it. A
 * smaller one cannot be, so its pages are scattered, by the golden ratio, for an even load. */
static int64_t owner_of(int64_t page, int64_t first, int64_t pages, int64_t threads) {
    if (pages >= threads)
        return (page - first) * threads / pages;
    return (int64_t)((uint32_t)page * UINT32_C(0x9e3779b9)) * threads >> 32;
}

/* It takes no part in wf_cpu_run, where a thread that starts late loses its share to the others. */
void wf_cpu_place(wf_device *device, void *memory, int64_t bytes) {
    const int64_t start = (int64_t)(intptr_t)memory, end = start + bytes, threads = device->threads;
    const int64_t first = start / HUGE_PAGE, pages = wf_divide_up(end, HUGE_PAGE) - first;
#pragma omp parallel for schedule(static, 1) num_threads(device->threads) if (bytes > PAGE)
    for (int64_t thread = 0; thread < threads; thread++)
        for (int64_t page = first; page < first + pages; page++) {
            if (owner_of(page, first, pages, threads) != thread)
                continue;
            int64_t stop = wf_min((page + 1) * HUGE_PAGE, end);
            for (int64_t at = wf_max(page * HUGE_PAGE, start); at < stop; at += PAGE - at % PAGE)
                ((volatile char *)memory)[at - start] = 0;
        }
}
