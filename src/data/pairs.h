/* A preference pair is stored and packed as one document, and becomes two in its row. */
#ifndef WF_DATA_PAIRS_H
#define WF_DATA_PAIRS_H

#include "data/packer.h"

enum {
    WF_SHORTEST_PAIR = 4 /* tokens: an input and a target for each answer */
};

/* The documents of a row that a piece gives, and their number: itself, or a pair's two. Those of a
 * pair that was truncated share the piece's length, and each keeps at least one target. */
int wf_piece_documents(wf_piece out[2], wf_corpus *corpus, const wf_piece *piece);

#endif
