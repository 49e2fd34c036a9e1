/* Everything that happens to text before BPE is a chain of steps. A step takes one piece of text
 * and hands the next step any number of pieces; what leaves the last step is a word. */
#ifndef WF_TEXT_STEP_H
#define WF_TEXT_STEP_H

#include "text/pattern.h"
#include "text/tokenizer.h"

enum {
    WF_MOST_STEPS = 32
};

typedef enum wf_place {
    WF_PLACE_INSIDE,
    WF_PLACE_START, /* at the start of the document */
    WF_PLACE_CUT    /* the rest of a piece that began before a cut, and so takes no prefix */
} wf_place;

/* Valid UTF-8, borrowed. */
typedef struct wf_piece {
    wf_bytes text;
    const wf_span *spans; /* [text.length]: each byte's original character; NULL if untracked */
    wf_place place;
} wf_piece;

static inline wf_piece wf_piece_slice(const wf_piece *piece, size_t start, size_t end) {
    return (wf_piece){{piece->text.data + start, end - start},
                      piece->spans ? piece->spans + start : NULL,
                      start == 0 ? piece->place : WF_PLACE_INSIDE};
}

/* The characters around a proposed cut, as the steps so far have left them. */
typedef struct wf_cut {
    int32_t before;
    int32_t after[2];
    bool separated; /* a step has split the text here, so later ones see the sides apart anyway */
    wf_matcher *matcher;
} wf_cut;

typedef struct wf_step wf_step;
typedef struct wf_run wf_run;

typedef struct wf_step_kind {
    /* `piece` is never empty. */
    weft_status (*apply)(wf_run *run, const wf_step *step, const wf_piece *piece);

    /* True only if, whatever surrounds these characters, the step makes of the two sides what it
     * makes of the whole. It then brings `cut` up to date. Asked only until `cut` is separated. */
    bool (*allows_cut)(wf_cut *cut, const wf_step *step);
} wf_step_kind;

typedef enum wf_prefix_rule {
    WF_PREFIX_ALWAYS,
    WF_PREFIX_IF_MISSING,
    WF_PREFIX_IF_MISSING_AT_START
} wf_prefix_rule;

/* What becomes of the matches of a split. */
typedef enum wf_behavior {
    WF_SPLIT_ISOLATED,
    WF_SPLIT_REMOVED,
    WF_SPLIT_MERGED_WITH_PREVIOUS,
    WF_SPLIT_MERGED_WITH_NEXT,
    WF_SPLIT_CONTIGUOUS
} wf_behavior;

/* Each kind uses the fields that its declaration below names. */
struct wf_step {
    const wf_step_kind *kind;
    wf_buffer text;
    wf_prefix_rule prefix_rule;
    wf_pattern *pattern;
    wf_pattern *boundary; /* matches two characters that `pattern` is sure to part; may be NULL */
    wf_behavior behavior;
    bool invert;
    bool matches_one_character;
    bool composes;
    bool compatibility;
    const struct wf_token_finder *finder; /* borrowed */
};

extern const wf_step_kind wf_step_find_tokens; /* finder */
extern const wf_step_kind wf_step_normalize;   /* composes, compatibility */
extern const wf_step_kind wf_step_prefix;      /* text, prefix_rule */
extern const wf_step_kind wf_step_replace;     /* pattern, text */
extern const wf_step_kind wf_step_spell_bytes;
extern const wf_step_kind wf_step_split; /* from pattern to matches_one_character */

/* Completes a split step whose pattern and behavior are set, with what is known of its cuts. */
weft_status wf_split_prepare(wf_step *step);

/* GPT-2's splitter, which is ByteLevel's own, and the one for learned tokenizers. */
extern const char wf_gpt2_pattern[];
extern const char wf_learned_pattern[];

/* Replacements in a chain multiply, so a short file could ask for any amount of memory. These give
 * the bytes that may be inserted into a text of some length, and take from those. */
size_t wf_room_to_grow(size_t length);
weft_status wf_room_take(size_t *room, size_t bytes);

/* The piece that a step is writing. */
typedef struct wf_rewrite {
    wf_buffer text;
    wf_span *spans;
    size_t span_capacity;
    size_t *room; /* the run's */
} wf_rewrite;

/* One thread's way through some steps. */
struct wf_run {
    const wf_step *first;
    const wf_step *end;
    weft_status (*take_word)(void *user, const wf_piece *word);
    weft_status (*take_token)(void *user, int32_t id, const wf_piece *piece); /* may be NULL */
    void *user;

    bool starts_document;
    size_t room; /* for the bytes that the steps insert */
    wf_matcher *matcher;
    wf_rewrite original; /* spans only */
    wf_rewrite rewrites[WF_MOST_STEPS];
    struct wf_decomposed *characters; /* for normalization */
    size_t character_capacity;
};

/* Sends text through a run whose fields up to `user` are set and whose others began zeroed. */
weft_status wf_run_text(wf_run *run, wf_bytes text, bool starts_document, bool with_spans);
void wf_run_release(wf_run *run);

static inline weft_status wf_run_from(wf_run *run, const wf_step *step, const wf_piece *piece) {
    if (piece->text.length == 0)
        return WEFT_OK;
    return step == run->end ? run->take_word(run->user, piece)
                            : step->kind->apply(run, step, piece);
}

/* A step that changes text begins, copies parts of `source` and inserts others, then passes on the
 * result. Inserted bytes take the span of the source's byte at `origin`. */
wf_rewrite *wf_rewrite_begin(wf_run *run, const wf_step *step);
weft_status wf_rewrite_copy(wf_rewrite *out, const wf_piece *source, size_t start, size_t end);
weft_status wf_rewrite_insert(wf_rewrite *out, wf_bytes text, const wf_piece *source,
                              size_t origin);
weft_status wf_rewrite_pass_on(wf_run *run, const wf_step *step, const wf_piece *source);

#endif
