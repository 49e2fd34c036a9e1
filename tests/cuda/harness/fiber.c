#include "cuda/harness/fiber.h"

#include "cuda/harness/harness.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#define LEAVING __sanitizer_start_switch_fiber
#define ARRIVED __sanitizer_finish_switch_fiber
#else
#define LEAVING(state, bottom, size) ((void)(state), (void)(bottom), (void)(size))
#define ARRIVED(state, bottom, size) ((void)(state), (void)(bottom), (void)(size))
#endif

enum {
    /* Not a multiple of 64 KiB, with which all the stacks' tops would share a set of the cache. */
    STACK_BYTES = 132 << 10,
    SAVED_REGISTERS = 6
};

/* Saves the registers that a callee must keep, and goes on where `to` was saved. */
void fiber_switch(void **save, void *to);
__asm__(".pushsection .text\n"
        "fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax; jmp *%rax\n"
        ".popsection");

static fiber *current;
static void *host_pointer;
static const void *host_stack;
static size_t host_stack_bytes;

/* A fiber never ends: it waits here for its next body. */
static void run_bodies(void) {
    fiber *f = current;
    ARRIVED(NULL, &host_stack, &host_stack_bytes);
    for (;;) {
        f->body();
        fiber_yield(f);
    }
}

void fiber_begin(fiber *f, void (*body)(void)) {
    f->body = body;
    if (f->stack)
        return;
    f->stack = harness_map(STACK_BYTES);
    /* The entry point, and above it the place of a return address, for the ABI's alignment. */
    uintptr_t *entry = (uintptr_t *)(void *)(f->stack + STACK_BYTES) - 2;
    *entry = (uintptr_t)run_bodies;
    f->pointer = entry - SAVED_REGISTERS;
}

void fiber_resume(fiber *f) {
    void *state = NULL;
    current = f;
    LEAVING(&state, f->stack, STACK_BYTES);
    fiber_switch(&host_pointer, f->pointer);
    ARRIVED(state, NULL, NULL);
}

void fiber_yield(fiber *f) {
    LEAVING(&f->sanitizer_state, host_stack, host_stack_bytes);
    fiber_switch(&f->pointer, host_pointer);
    ARRIVED(f->sanitizer_state, &host_stack, &host_stack_bytes);
}
