/* The steps that add a prefix, replace matches, and spell bytes. */
#include "text/step.h"

#include "text/unicode.h"

#include <string.h>

static wf_bytes text_of(const wf_step *step) {
    return (wf_bytes){step->text.data, step->text.length};
}

static bool takes_prefix(const wf_run *run, const wf_step *step, const wf_piece *piece) {
    if (piece->place == WF_PLACE_CUT)
        return false;
    if (step->prefix_rule == WF_PREFIX_ALWAYS)
        return true;
    if (piece->text.length >= step->text.length &&
        memcmp(piece->text.data, step->text.data, step->text.length) == 0)
        return false;
    if (step->prefix_rule == WF_PREFIX_IF_MISSING)
        return true;
    if (piece->spans)
        return run->starts_document && piece->spans[0].start == 0;
    return piece->place == WF_PLACE_START;
}

static weft_status add_prefix(wf_run *run, const wf_step *step, const wf_piece *piece) {
    if (!takes_prefix(run, step, piece))
        return wf_run_from(run, step + 1, piece);
    wf_rewrite *out = wf_rewrite_begin(run, step);
    WF_TRY(wf_rewrite_insert(out, text_of(step), piece, 0));
    WF_TRY(wf_rewrite_copy(out, piece, 0, piece->text.length));
    return wf_rewrite_pass_on(run, step, piece);
}

/* The piece is known to go on across the cut, and WF_PLACE_CUT spares its rest a second prefix. */
static bool prefix_allows_cut(wf_cut *cut, const wf_step *step) {
    (void)cut;
    (void)step;
    return true;
}

const wf_step_kind wf_step_prefix = {add_prefix, prefix_allows_cut};

static weft_status replace(wf_run *run, const wf_step *step, const wf_piece *piece) {
    wf_rewrite *out = wf_rewrite_begin(run, step);
    for (wf_match match = {0};;) {
        size_t copied = match.end;
        WF_TRY(wf_pattern_next(&match, run->matcher, step->pattern, piece->text));
        WF_TRY(wf_rewrite_copy(out, piece, copied, match.start));
        if (!match.found)
            return wf_rewrite_pass_on(run, step, piece);
        WF_TRY(wf_rewrite_insert(out, text_of(step), piece, match.end ? match.end - 1 : 0));
    }
}

/* Follows a character that is either in no match, or swapped for exactly one other. */
static bool follow_replacement(int32_t *code, wf_bytes literal, wf_bytes replacement) {
    for (size_t at = 0; at < literal.length;) {
        if (wf_utf8_next(literal.data, &at) != *code)
            continue;
        *code = wf_utf8_only_character(replacement);
        return *code >= 0 && wf_utf8_only_character(literal) >= 0;
    }
    return true;
}

static bool replace_allows_cut(wf_cut *cut, const wf_step *step) {
    const wf_buffer *text = wf_pattern_literal_text(step->pattern);
    if (!text)
        return false;
    wf_bytes literal = {text->data, text->length};
    return follow_replacement(&cut->before, literal, text_of(step)) &&
           follow_replacement(&cut->after[0], literal, text_of(step)) &&
           follow_replacement(&cut->after[1], literal, text_of(step));
}

const wf_step_kind wf_step_replace = {replace, replace_allows_cut};

static weft_status spell_bytes(wf_run *run, const wf_step *step, const wf_piece *piece) {
    wf_rewrite *out = wf_rewrite_begin(run, step);
    for (size_t at = 0; at < piece->text.length; at++) {
        wf_utf8 character = wf_utf8_of(wf_alphabet_character((uint8_t)piece->text.data[at]));
        WF_TRY(wf_rewrite_insert(out, (wf_bytes){character.data, character.length}, piece, at));
    }
    return wf_rewrite_pass_on(run, step, piece);
}

static bool spelling_allows_cut(wf_cut *cut, const wf_step *step) {
    (void)step;
    wf_utf8 before = wf_utf8_of(cut->before), after = wf_utf8_of(cut->after[0]);
    if (after.length == 1)
        after.data[1] = wf_utf8_of(cut->after[1]).data[0];
    cut->before = wf_alphabet_character((uint8_t)before.data[before.length - 1]);
    cut->after[0] = wf_alphabet_character((uint8_t)after.data[0]);
    cut->after[1] = wf_alphabet_character((uint8_t)after.data[1]);
    return true;
}

const wf_step_kind wf_step_spell_bytes = {spell_bytes, spelling_allows_cut};
