/* Gives libFuzzer the target that FUZZ_TARGET names. scripts/fuzz.sh runs it in a scratch folder.
 */
#include "fuzz/mutate.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static const fuzz_target *target;
static double seconds;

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
    const char *limit = getenv("FUZZ_SECONDS");
    seconds = limit ? strtod(limit, NULL) : 0;
    if (target->open)
        target->open();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_run(target, (wf_bytes){(const char *)data, size});
    /* libFuzzer's own limit is on the clock, which means little on a busy machine. It takes this
     * signal as a request to finish. */
    if (seconds > 0 && (double)clock() > seconds * CLOCKS_PER_SEC)
        raise(SIGUSR1);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size_t changed =
        seed % 4 ? fuzz_mutate_json((char *)data, size, capacity, seed, LLVMFuzzerMutate) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, capacity);
}
