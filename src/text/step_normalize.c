/* The step that puts text in a Unicode normal form. utf8proc supplies the data; the algorithm is
 * here because each character of the result has to know where it came from. */
#include "text/step.h"

#include "base/memory.h"
#include "text/unicode.h"
#include "text/unicode_versions.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    LONGEST_DECOMPOSITION = 18,
    FIRST_DECOMPOSABLE = 0xa0
};

typedef struct wf_decomposed {
    int32_t code;
    int combining_class;
    size_t order;
    /* How many source characters this one stands for. As in `tokenizers`, it takes the span of the
     * first of them, or with none that of the latest one taken. */
    size_t consumed;
} wf_decomposed;

static size_t decompose(int32_t out[LONGEST_DECOMPOSITION], const wf_step *step, int32_t code) {
    utf8proc_ssize_t count = 0;
    if (code >= FIRST_DECOMPOSABLE && !wf_is_too_recent_to_normalize(code)) {
        int options = UTF8PROC_DECOMPOSE | (step->compatibility ? UTF8PROC_COMPAT : 0);
        count = utf8proc_decompose_char(code, out, LONGEST_DECOMPOSITION,
                                        (utf8proc_option_t)options, NULL);
    }
    if (count >= 1 && count <= LONGEST_DECOMPOSITION)
        return (size_t)count;
    out[0] = code;
    return 1;
}

/* Whether a decomposed character may move before, or compose with, what precedes it: only marks and
 * the vowels and final consonants of Hangul can. */
static bool attaches(int32_t code) {
    if (code < 0x300)
        return false;
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           (code >= 0x1161 && code <= 0x1175) || (code >= 0x11a8 && code <= 0x11c2);
}

/* -1 when the two do not compose. */
static int32_t composite_of(int32_t first, int32_t second) {
    int32_t pair[] = {first, second};
    if (!attaches(second) ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return -1;
    return wf_is_too_recent_to_normalize(pair[0]) ? -1 : pair[0];
}

static int compare_marks(const void *first, const void *second) {
    const wf_decomposed *a = first, *b = second;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return (a->order > b->order) - (a->order < b->order);
}

static void order_marks(wf_decomposed *characters, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && characters[end].combining_class != 0)
            end++;
        if (end - start > 1)
            qsort(characters + start, end - start, sizeof *characters, compare_marks);
    }
}

/* Returns how many characters are left. */
static size_t compose(wf_decomposed *characters, size_t count) {
    wf_decomposed *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        wf_decomposed next = characters[i];
        bool reaches = starter && (starter == &characters[kept - 1] ||
                                   characters[kept - 1].combining_class < next.combining_class);
        int32_t composite = reaches ? composite_of(starter->code, next.code) : -1;
        if (composite >= 0) {
            starter->code = composite;
            starter->consumed += next.consumed;
            continue;
        }
        if (next.combining_class == 0)
            starter = &characters[kept];
        characters[kept++] = next;
    }
    return kept;
}

/* Decomposes the character at `*at` and those that attach to it into run->characters. */
static weft_status read_cluster(size_t *count, size_t *at, wf_run *run, const wf_step *step,
                                wf_bytes text) {
    *count = 0;
    do {
        size_t next = *at;
        int32_t parts[LONGEST_DECOMPOSITION];
        size_t part_count = decompose(parts, step, wf_utf8_next(text.data, &next));
        if (*count > 0 && !attaches(parts[0]))
            break;
        WF_TRY(WF_RESERVE(run->characters, run->character_capacity, *count + part_count));
        for (size_t i = 0; i < part_count; i++, ++*count) {
            int combining_class = utf8proc_get_property(parts[i])->combining_class;
            if (combining_class != 0 && wf_is_too_recent_to_normalize(parts[i]))
                combining_class = 0;
            run->characters[*count] = (wf_decomposed){parts[i], combining_class, *count, i == 0};
        }
        *at = next;
    } while (*at < text.length);
    return WEFT_OK;
}

static weft_status write_cluster(wf_rewrite *out, const wf_decomposed *characters, size_t count,
                                 const wf_piece *source, size_t at) {
    for (size_t i = 0; i < count; i++) {
        size_t origin = characters[i].consumed > 0 || at == 0 ? at : at - 1;
        wf_utf8 character = wf_utf8_of(characters[i].code);
        WF_TRY(
            wf_rewrite_insert(out, (wf_bytes){character.data, character.length}, source, origin));
        for (size_t taken = 0; taken < characters[i].consumed; taken++)
            wf_utf8_next(source->text.data, &at);
    }
    return WEFT_OK;
}

static weft_status normalize(wf_run *run, const wf_step *step, const wf_piece *piece) {
    wf_rewrite *out = wf_rewrite_begin(run, step);
    wf_bytes text = piece->text;
    size_t copied = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at, count;
        while (at < text.length && (uint8_t)text.data[at] < 0x80)
            at++;
        if (at == text.length)
            break;
        start = at -= at > start; /* the last ASCII character may take a mark */
        WF_TRY(read_cluster(&count, &at, run, step, text));
        order_marks(run->characters, count);
        if (step->composes)
            count = compose(run->characters, count);
        wf_bytes cluster = {text.data + start, at - start};
        if (count == 1 && run->characters[0].code == wf_utf8_only_character(cluster))
            continue;
        WF_TRY(wf_rewrite_copy(out, piece, copied, start));
        WF_TRY(write_cluster(out, run->characters, count, piece, start));
        copied = at;
    }
    if (copied == 0)
        return wf_run_from(run, step + 1, piece);
    WF_TRY(wf_rewrite_copy(out, piece, copied, text.length));
    return wf_rewrite_pass_on(run, step, piece);
}

/* Whether the character starts a cluster, and is its own normal form. */
static bool is_stable(const wf_step *step, int32_t code) {
    int32_t parts[LONGEST_DECOMPOSITION];
    size_t count = decompose(parts, step, code);
    int32_t whole = attaches(parts[0]) ? -1 : parts[0];
    for (size_t i = 1; i < count && whole >= 0; i++)
        whole = step->composes ? composite_of(whole, parts[i]) : -1;
    return whole == code;
}

/* The first two are then whole clusters, and stay. Marks may yet compose with the third, so a
 * second normal form could not rely on it; pipeline.c allows no cut in that case. */
static bool normalize_allows_cut(wf_cut *cut, const wf_step *step) {
    return is_stable(step, cut->before) && is_stable(step, cut->after[0]) &&
           is_stable(step, cut->after[1]);
}

const wf_step_kind wf_step_normalize = {normalize, normalize_allows_cut};
