/* The step that splits a piece at the matches of a pattern. */
#include "text/step.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <string.h>

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEADER "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

const char wf_gpt2_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* Words keep their marks, digits stand alone, and indentation is one piece. */
const char wf_learned_pattern[] =
    CONTRACTIONS "|" LEADER "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES;

/* Each of these matches wherever it starts, never looks behind, and looks ahead only after a space.
 * None has a match that holds two characters which WORD_BOUNDARY matches, and the first of those
 * is never a space. So a match ends between the two, and neither side can affect the other. */
#define WORD_BOUNDARY "\\p{L}[^\\p{L}\\p{M}]|\\p{N}\\P{N}|\\S "
static const char *const word_patterns[] = {
    wf_gpt2_pattern, wf_learned_pattern,
    CONTRACTIONS "|" LEADER "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "|" SPACES, /* Llama 3 */
    CONTRACTIONS "|" LEADER "\\p{L}+|\\p{N}|" SYMBOLS "|" SPACES,      /* Qwen 2 and 3 */
};

weft_status wf_split_prepare(wf_step *step) {
    const wf_buffer *literal = wf_pattern_literal_text(step->pattern);
    if (literal) {
        wf_bytes text = {literal->data, literal->length};
        step->matches_one_character = wf_utf8_only_character(text) >= 0;
        return WEFT_OK;
    }
    for (size_t i = 0; step->behavior == WF_SPLIT_ISOLATED && i < WF_COUNT(word_patterns); i++)
        if (strcmp(wf_pattern_regex_source(step->pattern), word_patterns[i]) == 0)
            return wf_pattern_regex(&step->boundary, WORD_BOUNDARY);
    return WEFT_OK;
}

/* A piece is a row of runs: matches, and the gaps between them. Delimiters are the matches, or
 * when inverted the gaps. */
static bool runs_join(wf_behavior behavior, bool left_delimits, bool right_delimits) {
    switch (behavior) {
    case WF_SPLIT_MERGED_WITH_PREVIOUS:
        return right_delimits && !left_delimits;
    case WF_SPLIT_MERGED_WITH_NEXT:
        return left_delimits && !right_delimits;
    case WF_SPLIT_CONTIGUOUS:
        return left_delimits == right_delimits;
    default:
        return false;
    }
}

/* Runs that have joined so far. */
typedef struct gathering {
    wf_run *run;
    const wf_step *step;
    const wf_piece *piece;
    size_t start;
    size_t end;
    bool last_delimits;
} gathering;

static inline weft_status pass_on(gathering *g) {
    wf_piece part = wf_piece_slice(g->piece, g->start, g->end);
    g->start = g->end;
    if (g->step->behavior == WF_SPLIT_REMOVED && g->last_delimits)
        return WEFT_OK;
    return wf_run_from(g->run, g->step + 1, &part);
}

static inline weft_status gather(gathering *g, size_t end, bool is_match) {
    bool delimits = is_match != g->step->invert;
    if (!runs_join(g->step->behavior, g->last_delimits, delimits))
        WF_TRY(pass_on(g));
    g->end = end;
    g->last_delimits = delimits;
    return WEFT_OK;
}

static weft_status split(wf_run *run, const wf_step *step, const wf_piece *piece) {
    gathering g = {run, step, piece};
    for (wf_match match = {0};;) {
        WF_TRY(wf_pattern_next(&match, run->matcher, step->pattern, piece->text));
        if (match.start > g.end)
            WF_TRY(gather(&g, match.start, false));
        if (!match.found)
            return pass_on(&g);
        WF_TRY(gather(&g, match.end, true));
    }
}

static bool search(bool *found, wf_cut *cut, const wf_pattern *pattern, wf_bytes text) {
    wf_match match = {0};
    weft_status status = wf_pattern_next(&match, cut->matcher, pattern, text);
    *found = match.found;
    return status == WEFT_OK;
}

static bool split_allows_cut(wf_cut *cut, const wf_step *step) {
    wf_utf8 before = wf_utf8_of(cut->before), after = wf_utf8_of(cut->after[0]);
    char both[2 * sizeof before.data];
    memcpy(both, before.data, before.length);
    memcpy(both + before.length, after.data, after.length);
    if (step->boundary)
        return search(&cut->separated, cut, step->boundary,
                      (wf_bytes){both, before.length + after.length}) &&
               cut->separated;
    bool left, right;
    if (!step->matches_one_character ||
        !search(&left, cut, step->pattern, (wf_bytes){both, before.length}) ||
        !search(&right, cut, step->pattern, (wf_bytes){both + before.length, after.length}))
        return false;
    if (!left && !right)
        return true; /* inside a gap, whose halves join their neighbours as the whole would */
    cut->separated = !runs_join(step->behavior, left != step->invert, right != step->invert);
    return cut->separated;
}

const wf_step_kind wf_step_split = {split, split_allows_cut};
