/* Each target gives any bytes to one parser, and asserts what must hold of whatever it accepts.
 * libfuzzer/ searches for inputs, and test_replay.c runs those that are kept. */
#ifndef WF_TESTS_FUZZ_H
#define WF_TESTS_FUZZ_H

#include "support/test.h"

#include "base/memory.h"
#include "text/table.h"

/* The line between the parts of an input that stands for several files. */
#define FUZZ_DIVIDER "\n=====\n"

/* A target works in the current folder, and has its seeds in seeds/<name>/. */
typedef struct fuzz_target {
    const char *name;
    weft_status (*run)(wf_bytes input);
    void (*open)(void), (*close)(void); /* of what all its runs share; may be NULL */
} fuzz_target;

extern const fuzz_target *const fuzz_targets[];
extern const size_t fuzz_target_count;

/* Asserts that a failure has a message and blames the input. */
void fuzz_check_refusal(weft_status status);

/* Runs it, and checks its status so. */
weft_status fuzz_run(const fuzz_target *target, wf_bytes input);

/* Takes the next part off `input`. Past the last, `data` is NULL. */
wf_bytes fuzz_take_part(wf_bytes *input);

/* The part up to any zero byte, for the caller to wf_free. */
char *fuzz_text_of(wf_bytes part);

/* Makes the file hold the part, or removes it if there is no such part. */
void fuzz_write(const char *path, wf_bytes part);

#endif
