/* The starting model's score for each document of a loader's rows: computed once, and kept in the
 * run's folder. The file is only a cache, and what it lacks is computed again. */
#ifndef WF_RECIPE_REFERENCES_H
#define WF_RECIPE_REFERENCES_H

#include "recipe/feed.h"

/* The batch array that holds each document's score, at its first position. */
#define WF_REFERENCE_ARRAY "reference"

typedef struct wf_references wf_references;

/* Makes sure of the rows of the first `steps` batches, or of as many as come before a stop. The
 * engine must still have the starting weights. A new run replaces any file at `path`; otherwise one
 * of a later format is refused. */
weft_status wf_references_open(wf_references **out, wf_feed *feed, weft_loader *loader,
                               int64_t steps, const char *path, bool is_new_run);
void wf_references_close(wf_references *references);

/* Adds the array to the batch that the loader has just read. It is valid until the next call. */
weft_status wf_references_attach(weft_batch *batch, wf_references *references);

/* The sum of [first, end), rounded as the stored scores are, so that equal weights give equal
 * scores. */
float wf_document_score(const float *logprobs, int64_t first, int64_t end);

#endif
