#include "data/pairs.h"

#include "base/memory.h"

#include <weft/batch.h>

/* How many tokens come before the first that is a target. */
static int64_t prompt_length(wf_corpus *corpus, const wf_piece *side) {
    int64_t length = 0;
    for (int32_t label = WEFT_NO_TARGET; label == WEFT_NO_TARGET && ++length < side->length;)
        wf_corpus_read_labels(&label, corpus, &side->document, side->start + length, 1);
    return length;
}

/* Each side has half of the room, and what the other leaves. The answers lose their ends. If that
 * would leave one nothing, both prompts lose their starts too, down to half of the smaller share.
 */
static void truncate_pair(wf_piece sides[2], wf_corpus *corpus, int64_t room) {
    int64_t first = wf_min(sides[0].length, wf_max(room / 2, room - sides[1].length));
    const int64_t shares[] = {first, room - first};
    const int64_t prompts[] = {prompt_length(corpus, &sides[0]), prompt_length(corpus, &sides[1])};
    bool prompts_fit = prompts[0] < shares[0] && prompts[1] < shares[1];
    for (int i = 0; i < 2; i++) {
        int64_t lost = prompts_fit ? 0 : wf_max(prompts[i] - wf_min(shares[0], shares[1]) / 2, 0);
        sides[i].start += lost;
        sides[i].length = wf_min(sides[i].length - lost, shares[i]);
    }
}

int wf_piece_documents(wf_piece out[2], wf_corpus *corpus, const wf_piece *piece) {
    out[0] = out[1] = *piece;
    if (!piece->document.is_pair)
        return 1;
    out[0].length = out[1].start = wf_corpus_chosen_length(corpus, &piece->document);
    out[1].length = piece->document.length - out[1].start;
    if (piece->length < piece->document.length)
        truncate_pair(out, corpus, piece->length);
    return 2;
}
