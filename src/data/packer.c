/* No row is stored. A cursor walks the documents and finds the rows again, starting from the
 * nearest of the marks that the first walk left.
 *
 * Under best_fit, a document gives whole rows while it can. What remains of it is its tail, and
 * tails share rows: the first tail of each leads, and the others follow it out of turn. */
#include "data/packer.h"

#include "base/memory.h"
#include "data/best_fit.h"
#include "data/exact_fit.h"

enum {
    STEPS_PER_MARK = 64,
    ROWS_PER_SPARE = 200 /* best fit may take one row too many in this many */
};

typedef struct cursor {
    int64_t row;
    int64_t document; /* where the walk goes on from */
    int64_t start;
} cursor;

struct wf_packer {
    wf_corpus *corpus;
    wf_packer_options options;
    int64_t rows;

    int64_t *next_tail; /* [documents], for best_fit: in the same row, or -1 */
    bool *follows;      /* [documents], likewise */

    cursor *marks; /* each at the start of a row */
    size_t mark_count, mark_capacity;

    cursor at;
    int64_t room;     /* left in the row */
    int64_t follower; /* the tail that comes next in the row, or -1 */
    int64_t steps;    /* documents looked at since the last mark */
};

static int64_t packed_length(const wf_packer *packer, const wf_document *document) {
    if (!document->labelled || document->length <= packer->options.row_length)
        return document->length;
    return packer->options.drop_overlong ? 0 : packer->options.row_length;
}

/* All that is left of a document. */
static wf_piece rest_of(wf_packer *packer, int64_t number, int64_t start) {
    packer->steps++;
    wf_piece piece = {number, wf_corpus_document(packer->corpus, number), start};
    piece.length = packed_length(packer, &piece.document) - start;
    return piece;
}

static wf_piece tail_of(wf_packer *packer, int64_t number) {
    wf_piece piece = rest_of(packer, number, 0);
    int64_t length = piece.length % packer->options.row_length;
    piece.start = piece.length - length;
    piece.length = length;
    return piece;
}

static bool is_tail(const wf_packer *packer, const wf_piece *piece) {
    return packer->next_tail && piece->length < packer->options.row_length;
}

/* Moves the cursor to the next piece that comes in its turn; false at the end. */
static bool peek(wf_piece *out, wf_packer *packer) {
    cursor *at = &packer->at;
    for (; at->document < packer->corpus->summary.documents; at->document++, at->start = 0) {
        *out = rest_of(packer, at->document, at->start);
        if (out->length > 0 && !(is_tail(packer, out) && packer->follows[at->document]))
            return true;
    }
    return false;
}

bool wf_packer_next(wf_piece *out, wf_packer *packer) {
    if (packer->follower >= 0) {
        *out = tail_of(packer, packer->follower);
        packer->follower = packer->next_tail[packer->follower];
        return true;
    }
    if (packer->room == 0 || !peek(out, packer))
        return false;
    if (is_tail(packer, out))
        packer->follower = packer->next_tail[out->number];
    out->continues = out->length > packer->room;
    if (out->continues && out->document.labelled) {
        packer->room = 0;
        return false;
    }
    out->length = wf_min(out->length, packer->room);
    packer->at.document += !out->continues;
    packer->at.start = out->continues ? out->start + out->length : 0;
    packer->room = packer->options.packing == WF_PACKING_CONCAT ? packer->room - out->length : 0;
    return true;
}

static void start_row(wf_packer *packer, cursor at) {
    packer->at = at;
    packer->room = packer->options.row_length;
    packer->follower = -1;
}

static void start_next_row(wf_packer *packer) {
    for (wf_piece piece; wf_packer_next(&piece, packer);)
        continue;
    packer->at.row++;
    start_row(packer, packer->at);
}

void wf_packer_seek(wf_packer *packer, int64_t row) {
    size_t low = 0, high = packer->mark_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (packer->marks[middle].row <= row)
            low = middle;
        else
            high = middle;
    }
    bool is_on_the_way = packer->marks[low].row <= packer->at.row && packer->at.row < row;
    if (!is_on_the_way)
        start_row(packer, packer->marks[low]);
    while (packer->at.row < row)
        start_next_row(packer);
}

static weft_status place_marks(wf_packer *packer) {
    start_row(packer, (cursor){0});
    for (wf_piece first; peek(&first, packer); start_next_row(packer)) {
        if (packer->mark_count > 0 && packer->steps < STEPS_PER_MARK)
            continue;
        WF_TRY(WF_RESERVE(packer->marks, packer->mark_capacity, packer->mark_count + 1));
        packer->marks[packer->mark_count++] = packer->at;
        packer->steps = 0;
    }
    packer->rows = packer->at.row;
    return WEFT_OK;
}

/* Puts each tail's length in `next_tail`, and returns their sum. */
static int64_t measure_tails(wf_packer *packer) {
    int64_t total = 0;
    for (int64_t i = 0; i < packer->corpus->summary.documents; i++)
        total += packer->next_tail[i] = tail_of(packer, i).length;
    return total;
}

static int64_t count_tail_rows(wf_packer *packer) {
    int64_t rows = 0;
    for (int64_t i = 0; i < packer->corpus->summary.documents; i++)
        rows += packer->next_tail[i] < 0 && tail_of(packer, i).length > 0;
    return rows;
}

/* By best fit, unless that wastes rows and exact fit wastes fewer. */
static weft_status chain_tails(wf_packer *packer) {
    int64_t count = packer->corpus->summary.documents, capacity = packer->options.row_length;
    int64_t fewest = wf_divide_up(measure_tails(packer), capacity);
    WF_TRY(wf_best_fit(packer->next_tail, count, capacity));
    int64_t rows = count_tail_rows(packer);
    if (rows <= fewest + fewest / ROWS_PER_SPARE)
        return WEFT_OK;
    bool done;
    measure_tails(packer);
    WF_TRY(wf_exact_fit(&done, packer->next_tail, count, capacity));
    if (done && count_tail_rows(packer) < rows)
        return WEFT_OK;
    measure_tails(packer);
    return wf_best_fit(packer->next_tail, count, capacity);
}

static weft_status group_tails(wf_packer *packer) {
    int64_t count = packer->corpus->summary.documents;
    WF_TRY(WF_NEW(packer->next_tail, count));
    WF_TRY(WF_NEW(packer->follows, count));
    WF_TRY(chain_tails(packer));
    for (int64_t i = 0; i < count; i++)
        if (packer->next_tail[i] >= 0)
            packer->follows[packer->next_tail[i]] = true;
    return WEFT_OK;
}

weft_status wf_packer_open(wf_packer **out, wf_corpus *corpus, const wf_packer_options *options) {
    WF_TRY(WF_NEW(*out, 1));
    **out = (wf_packer){.corpus = corpus, .options = *options};
    weft_status status = options->packing == WF_PACKING_BEST_FIT ? group_tails(*out) : WEFT_OK;
    if (status == WEFT_OK)
        status = place_marks(*out);
    if (status != WEFT_OK) {
        wf_packer_close(*out);
        *out = NULL;
    }
    return status;
}

void wf_packer_close(wf_packer *packer) {
    if (!packer)
        return;
    wf_free(packer->next_tail);
    wf_free(packer->follows);
    wf_free(packer->marks);
    wf_free(packer);
}

int64_t wf_packer_rows(const wf_packer *packer) {
    return packer->rows;
}
