/* Packing: which pieces of which documents make each row. Stored runs resume on these exact rows,
 * so a better packing must be a new choice of data.packing. */
#ifndef WF_DATA_PACKER_H
#define WF_DATA_PACKER_H

#include "config/settings.h"
#include "data/corpus.h"

typedef struct wf_piece {
    int64_t number; /* of its document */
    wf_document document;
    int64_t start;
    int64_t length;
    bool continues; /* its last target is the next piece's first token */
} wf_piece;

typedef struct wf_packer_options {
    enum wf_packing packing;
    int64_t row_length;
    bool drop_overlong; /* documents with labels are otherwise truncated to a row */
} wf_packer_options;

/* Holds under a byte for each row and document, and for best_fit nine more for each document. */
typedef struct wf_packer wf_packer;

/* The corpus must outlive the packer. */
weft_status wf_packer_open(wf_packer **out, wf_corpus *corpus, const wf_packer_options *options);
void wf_packer_close(wf_packer *packer);

/* Rows are in the order of their first pieces in the corpus. */
int64_t wf_packer_rows(const wf_packer *packer);

/* Starts on a row. wf_packer_next then gives its pieces in order, and false after the last. */
void wf_packer_seek(wf_packer *packer, int64_t row);
bool wf_packer_next(wf_piece *out, wf_packer *packer);

#endif
