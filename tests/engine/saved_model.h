/* A few tensors to save and restore, whose values follow from a seed. */
#ifndef WF_TESTS_SAVED_MODEL_H
#define WF_TESTS_SAVED_MODEL_H

#include "engine/checkpoint.h"

#define SAVED_FOLDER "saves"

enum {
    SAVED_TENSORS = 3
};

/* It points into itself, so it stays where it was opened. */
typedef struct saved_model {
    wf_device *device; /* of one thread */
    wf_mesh mesh;
    wf_tensor tensors[SAVED_TENSORS]; /* [rows, 3], [3] and [rows, 3] */
    wf_checkpoint_tensor named[SAVED_TENSORS];
} saved_model;

void saved_model_open(saved_model *model, int64_t rows);
void saved_model_close(saved_model *model);

void saved_model_fill(const saved_model *model, int64_t seed);
bool saved_model_holds(const saved_model *model, int64_t seed);

/* Fills it from the step, and saves it in SAVED_FOLDER. */
weft_status saved_model_save(const saved_model *model, wf_checkpoint_writer *writer, int64_t step,
                             bool direct);

/* Restores it from SAVED_FOLDER, checks its values, and returns the step. */
int64_t saved_model_resume(const saved_model *model);

/* The entries of SAVED_FOLDER, with "step-" and leading zeros left out: "1 2.damaged". */
void assert_saved(const char *expected);

#endif
