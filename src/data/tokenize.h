/* Files to a corpus, through the cache. */
#ifndef WF_DATA_TOKENIZE_H
#define WF_DATA_TOKENIZE_H

#include "data/corpus.h"
#include "data/sources.h"

typedef struct wf_tokenize_options {
    wf_record_rules rules;
    int64_t vocab_size;    /* ids must be below this; 0 for no bound */
    const char *cache_dir; /* or NULL */
    int threads;           /* which change nothing in the result */
} wf_tokenize_options;

/* Close the corpus even after a failure. */
weft_status wf_tokenize(wf_corpus *out, wf_sources *sources, const wf_tokenize_options *options);

#endif
