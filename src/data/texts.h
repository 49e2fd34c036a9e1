/* A data set's text as text, not as tokens. */
#ifndef WF_DATA_TEXTS_H
#define WF_DATA_TEXTS_H

#include "data/sources.h"

#include <weft/loader.h>

/* The files of data.path, which must not be synthetic. Release `out` even after a failure. */
weft_status wf_texts_find(wf_sources *out, const weft_settings *settings);

/* Visits parts of the text, cut between words: all of them if the files hold at most `budget`
 * bytes, and otherwise about that many bytes, spread evenly from start to end. */
weft_status wf_texts_sample(const wf_sources *sources, const wf_columns *columns, int64_t budget,
                            weft_text_fn visit, void *user);

#endif
