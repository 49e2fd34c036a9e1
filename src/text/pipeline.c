#include "text/pipeline.h"

#include "base/memory.h"

#include <string.h>

static const wf_bytes space = {" ", 1};

/* `*out` belongs to the pipeline at once, which releases whatever is then put in it. */
static weft_status add_step(wf_step **out, wf_pipeline *pipeline, wf_step step) {
    if (pipeline->step_count == WF_MOST_STEPS)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a tokenizer may have at most %d steps",
                       WF_MOST_STEPS);
    *out = &pipeline->steps[pipeline->step_count++];
    **out = step;
    return WEFT_OK;
}

static weft_status add_prefix(wf_pipeline *pipeline, wf_bytes text, wf_prefix_rule rule) {
    wf_step *step;
    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_prefix, .prefix_rule = rule}));
    return wf_buffer_append(&step->text, text.data, text.length);
}

static weft_status read_normal_form(void *pipeline, const json_t *json) {
    wf_bytes name;
    wf_step *step;
    WF_TRY(wf_field_bytes(&name, json, "type"));
    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_normalize}));
    step->composes = strchr(name.data, 'C') != NULL;
    step->compatibility = strchr(name.data, 'K') != NULL;
    return WEFT_OK;
}

static weft_status read_prepend(void *pipeline, const json_t *json) {
    wf_bytes text;
    WF_TRY(wf_field_bytes(&text, json, "prepend"));
    return add_prefix(pipeline, text, WF_PREFIX_ALWAYS);
}

static weft_status read_replace(void *pipeline, const json_t *json) {
    wf_bytes content;
    wf_step *step;
    WF_TRY(wf_field_bytes(&content, json, "content"));
    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_replace}));
    WF_TRY(wf_pattern_read(&step->pattern, json));
    return wf_buffer_append(&step->text, content.data, content.length);
}

static const wf_component normalizers[] = {
    {"NFC", read_normal_form},  {"NFD", read_normal_form}, {"NFKC", read_normal_form},
    {"NFKD", read_normal_form}, {"Prepend", read_prepend}, {"Replace", read_replace},
};

static weft_status read_byte_level(void *pipeline, const json_t *json) {
    bool add_prefix_space = true, use_regex = true;
    wf_step *step;
    WF_TRY(wf_field_boolean(&add_prefix_space, json, "add_prefix_space"));
    WF_TRY(wf_field_boolean(&use_regex, json, "use_regex"));
    if (add_prefix_space)
        WF_TRY(add_prefix(pipeline, space, WF_PREFIX_IF_MISSING));
    if (use_regex) {
        WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_split}));
        WF_TRY(wf_pattern_regex(&step->pattern, wf_gpt2_pattern));
        WF_TRY(wf_split_prepare(step));
    }
    return add_step(&step, pipeline, (wf_step){&wf_step_spell_bytes});
}

static weft_status read_split(void *pipeline, const json_t *json) {
    static const char *const behaviors[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                            "MergedWithNext", "Contiguous", NULL};
    int behavior = -1;
    wf_step *step;
    WF_TRY(wf_field_choice(&behavior, json, "behavior", behaviors));
    if (behavior < 0)
        return wf_fail(WEFT_ERROR_FORMAT, "\"behavior\" is missing");
    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_split, .behavior = (wf_behavior)behavior}));
    WF_TRY(wf_field_boolean(&step->invert, json, "invert"));
    WF_TRY(wf_pattern_read(&step->pattern, json));
    return wf_split_prepare(step);
}

static weft_status read_digits(void *pipeline, const json_t *json) {
    bool individual = false;
    wf_step *step;
    WF_TRY(wf_field_boolean(&individual, json, "individual_digits"));
    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_split, .matches_one_character = true}));
    step->behavior = individual ? WF_SPLIT_ISOLATED : WF_SPLIT_CONTIGUOUS;
    /* This one component of `tokenizers` knows the numbers of Unicode 17. */
    return wf_pattern_regex(&step->pattern, "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]");
}

weft_status wf_prepend_scheme_read(wf_prepend_scheme *out, const json_t *metaspace) {
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool add_prefix_space = true; /* the older way to say it */
    int scheme = WF_PREPEND_ALWAYS;
    WF_TRY(wf_field_boolean(&add_prefix_space, metaspace, "add_prefix_space"));
    WF_TRY(wf_field_choice(&scheme, metaspace, "prepend_scheme", schemes));
    *out = add_prefix_space ? (wf_prepend_scheme)scheme : WF_PREPEND_NEVER;
    return WEFT_OK;
}

static bool only_finds_tokens(const wf_pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->step_count; i++)
        if (pipeline->steps[i].kind != &wf_step_find_tokens)
            return false;
    return true;
}

static weft_status read_metaspace(void *target, const json_t *json) {
    wf_pipeline *pipeline = target;
    wf_bytes replacement;
    wf_prepend_scheme scheme;
    bool split = true;
    wf_step *step;
    WF_TRY(wf_field_character(&replacement, json, "replacement"));
    WF_TRY(wf_prepend_scheme_read(&scheme, json));
    WF_TRY(wf_field_boolean(&split, json, "split"));
    /* Earlier steps may turn the first character into several pieces, or into none. */
    pipeline->needs_spans |= scheme == WF_PREPEND_FIRST && !only_finds_tokens(pipeline);

    WF_TRY(add_step(&step, pipeline, (wf_step){&wf_step_replace}));
    WF_TRY(wf_pattern_literal(&step->pattern, space));
    WF_TRY(wf_buffer_append(&step->text, replacement.data, replacement.length));
    if (scheme != WF_PREPEND_NEVER)
        WF_TRY(add_prefix(pipeline, replacement,
                          scheme == WF_PREPEND_FIRST ? WF_PREFIX_IF_MISSING_AT_START
                                                     : WF_PREFIX_IF_MISSING));
    if (!split)
        return WEFT_OK;
    WF_TRY(add_step(&step, pipeline,
                    (wf_step){&wf_step_split, .behavior = WF_SPLIT_MERGED_WITH_NEXT}));
    WF_TRY(wf_pattern_literal(&step->pattern, replacement));
    return wf_split_prepare(step);
}

static const wf_component pre_tokenizers[] = {
    {"ByteLevel", read_byte_level},
    {"Split", read_split},
    {"Digits", read_digits},
    {"Metaspace", read_metaspace},
};

static weft_status append_word(void *buffer, const wf_piece *word) {
    return wf_buffer_append(buffer, word->text.data, word->text.length);
}

/* Adds a step that finds the tokens of one kind, if there are any. Each is first put through the
 * steps from `first_normalizer` on. */
static weft_status add_finder(wf_pipeline *pipeline, wf_added_tokens *added, bool normalized,
                              size_t first_normalizer) {
    wf_token_finder *finder = normalized ? &pipeline->normalized_tokens : &pipeline->raw_tokens;
    wf_run run = {pipeline->steps + first_normalizer, pipeline->steps + pipeline->step_count,
                  append_word};
    weft_status status = WEFT_OK;
    for (int32_t i = 0; (size_t)i < added->contents.count; i++) {
        if (added->items[i].normalized != normalized)
            continue;
        run.user = &added->items[i].text;
        WF_CHECK(wf_run_text(&run, wf_strings_get(&added->contents, i), true, false));
        WF_CHECK(wf_token_finder_add(finder, &added->items[i]));
    }
    wf_step *step;
    if (finder->tokens)
        status = add_step(&step, pipeline, (wf_step){&wf_step_find_tokens, .finder = finder});
done:
    wf_run_release(&run);
    return status;
}

weft_status wf_pipeline_read(wf_pipeline *out, const json_t *root, wf_added_tokens *added) {
    static const wf_section normalizer = {"normalizer", "normalizers", normalizers,
                                          WF_COUNT(normalizers)};
    static const wf_section pre_tokenizer = {"pre_tokenizer", "pretokenizers", pre_tokenizers,
                                             WF_COUNT(pre_tokenizers)};
    WF_TRY(add_finder(out, added, false, 0));
    size_t first_normalizer = out->step_count;
    WF_TRY(wf_section_read(out, &normalizer, root));
    WF_TRY(add_finder(out, added, true, first_normalizer));
    return wf_section_read(out, &pre_tokenizer, root);
}

void wf_pipeline_release(wf_pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->step_count; i++) {
        wf_buffer_release(&pipeline->steps[i].text);
        wf_pattern_close(pipeline->steps[i].pattern);
        wf_pattern_close(pipeline->steps[i].boundary);
    }
    wf_token_finder_release(&pipeline->raw_tokens);
    wf_token_finder_release(&pipeline->normalized_tokens);
}

bool wf_pipeline_drop_spelling(wf_pipeline *pipeline) {
    size_t count = pipeline->step_count;
    if (count == 0 || pipeline->steps[count - 1].kind != &wf_step_spell_bytes)
        return false;
    pipeline->step_count--;
    return true;
}

bool wf_pipeline_allows_cut(wf_cut *cut, const wf_pipeline *pipeline) {
    int normal_forms = 0;
    for (const wf_step *step = pipeline->steps; step < pipeline->steps + pipeline->step_count;
         step++) {
        normal_forms += step->kind == &wf_step_normalize;
        if (normal_forms > 1 || (!cut->separated && !step->kind->allows_cut(cut, step)))
            return false;
        /* What follows the cut is a new piece, due a prefix that WF_PLACE_CUT would withhold. */
        if (cut->separated && step->kind == &wf_step_prefix &&
            step->prefix_rule != WF_PREFIX_IF_MISSING_AT_START)
            return false;
    }
    return true;
}
