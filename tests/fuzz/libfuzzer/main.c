/* Gives libFuzzer the target that FUZZ_TARGET names. scripts/fuzz.sh runs it in a scratch folder.
 */
#include "fuzz/mutate.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static const fuzz_target *target;

/* libFuzzer takes this signal as a request to finish. */
static void finish(int signal_number) {
    (void)signal_number;
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    (void)count;
    (void)arguments;
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < fuzz_target_count; i++)
        if (strcmp(name, fuzz_targets[i]->name) == 0)
            target = fuzz_targets[i];
    if (!target) {
        print_error("set FUZZ_TARGET to the name of a folder in tests/fuzz/seeds\n");
        exit(2);
    }
    /* Outside a test, cmocka would exit without saying which assertion failed. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = finish, .sa_flags = SA_RESTART}, NULL);
    if (target->open)
        target->open();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run(target, (wf_bytes){(const char *)data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size_t changed =
        seed % 4 ? fuzz_mutate_json((char *)data, size, capacity, seed, LLVMFuzzerMutate) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, capacity);
}
