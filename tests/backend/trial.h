/* One run of one kernel case on the CPU. A case takes its buffers from here and states what it
 * expects of them, so that the same few lines serve every kind of check. */
#ifndef WF_TESTS_BACKEND_TRIAL_H
#define WF_TESTS_BACKEND_TRIAL_H

#include "backend/device.h"
#include "base/memory.h"
#include "support/test.h"

enum {
    TRIAL_MAX_BUFFERS = 32
};

/* It lies between guard bytes, and after those comes a page that faults. */
typedef struct trial_buffer {
    unsigned char *mapping, *data;
    int64_t mapped, bytes;
    float *original;       /* of an input, which must stay as it is */
    const float *gradient; /* of the objective with respect to an input, or NULL */
    double *expected;      /* of an output */
} trial_buffer;

typedef struct trial {
    wf_device *device;
    const char *name;
    bool reference; /* the case also works out what to expect */
    bool aliased;   /* outputs lie over the inputs that they may */
    bool shifted;   /* arrays lie one element off their usual place, which ends at the page */

    bool in_bf16;         /* inputs are exact in that type, and outputs as near as it allows */
    bool rounds_terms;    /* to bf16, and not only its outputs */
    bool expects_rounded; /* what another kernel gave */
    double term_size;     /* if not 0, of terms that cancel into much smaller outputs */

    int changed_input;   /* counted from 1, or 0 for none; either or both of: */
    float nudge;         /* moves it this far along trial_direction */
    float poison;        /* unless 0, replaces one of its elements */
    bool poison_spreads; /* to outputs that do not depend on it */

    double objective; /* a scalar of the forward pass, for finite differences */
    int inputs, count;
    trial_buffer buffers[TRIAL_MAX_BUFFERS];
} trial;

/* Four tests, whose state is the name of an instruction set. */
#define test_on_isa(test, isa)                                                                     \
    { #test " on " isa, test, NULL, NULL, isa }
#define test_on_every_isa(test)                                                                    \
    test_on_isa(test, "c"), test_on_isa(test, "avx2"), test_on_isa(test, "avx512"),                \
        test_on_isa(test, "neon")

/* The cases work in fp32, also where a kernel's array may have either type. */
static inline const float *floats(const void *array) {
    return array;
}

/* Skips the test when the processor lacks the instruction set. */
wf_device *open_or_skip(const char *isa, int threads);

/* Random in (-scale, scale), and the same in every trial of a case. */
const float *trial_input(trial *t, int64_t count, float scale);
int32_t *trial_integers(trial *t, int64_t count);
void *trial_workspace(trial *t, int64_t bytes); /* holds NaNs */
float *trial_output(trial *t, int64_t count);   /* holds NaNs */

/* These end `gap` bytes before the page that faults. */
void *trial_bytes(trial *t, int64_t bytes, int64_t gap);

/* Starts as a copy of `initial`, or as NaNs if that is NULL. It expects to keep the copy. */
float *trial_output_from(trial *t, const float *initial, int64_t count);

/* In an aliased trial, this output takes the place of `*input`, unless that is NULL. */
float *trial_output_over(trial *t, const void **input, int64_t count);

/* The values that an output should hold: zeros or its initial ones, for the case to add to. */
double *trial_expected(trial *t, const float *output);

/* Adds weights . values to the objective; NULL weights add nothing. */
void trial_add_objective(trial *t, const float *weights, const float *values, int64_t count);
void trial_set_gradient(trial *t, const float *input, const float *gradient);
float trial_direction(int64_t index);

void trial_check_expected(const trial *t);
void trial_check_close(const trial *t, const trial *other);
void trial_check_identical(const trial *t, const trial *other);

/* Checks the guards and the inputs, and frees everything. */
void trial_finish(trial *t);

#endif
