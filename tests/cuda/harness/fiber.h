/* Fibers for x86-64. swapcontext would make a system call at each of a kernel's million switches.
 */
#ifndef WF_TESTS_CUDA_HARNESS_FIBER_H
#define WF_TESTS_CUDA_HARNESS_FIBER_H

/* Zeroed, it has no stack yet. It keeps the one that it gets. */
typedef struct fiber {
    char *stack;
    void *pointer; /* into that, while it is paused */
    void *sanitizer_state;
    void (*body)(void);
} fiber;

void fiber_begin(fiber *f, void (*body)(void));

/* Returns when the fiber yields or its body returns. Fibers do not nest. */
void fiber_resume(fiber *f);
void fiber_yield(fiber *f);

#endif
