/* The post-processor of a tokenizer.json. */
#include "text/parts.h"

#include <string.h>

static weft_status add_special_token(wf_ids *side, const json_t *item, const json_t *processor) {
    wf_bytes name;
    WF_TRY(wf_field_bytes(&name, wf_field(item, "SpecialToken"), "id"));
    const json_t *ids = wf_field(wf_field(wf_field(processor, "special_tokens"), name.data), "ids");
    if (!json_is_array(ids))
        return wf_fail(WEFT_ERROR_FORMAT, "\"special_tokens\" has no ids for \"%s\"", name.data);
    WF_TRY(WF_RESERVE(side->items, side->capacity, side->count + json_array_size(ids)));
    for (size_t i = 0; i < json_array_size(ids); i++)
        WF_TRY(wf_json_token_id(&side->items[side->count++], json_array_get(ids, i)));
    return WEFT_OK;
}

static weft_status read_template(void *target, const json_t *json) {
    wf_frame *frame = target;
    if (frame->has_template)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a second template is not supported");
    frame->has_template = true;
    const json_t *items;
    WF_TRY(wf_field_array(&items, json, "single"));
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *sequence = json_string_value(wf_field(wf_field(item, "Sequence"), "id"));
        if (sequence && strcmp(sequence, "A") == 0)
            texts++;
        else
            WF_TRY(add_special_token(texts ? &frame->after : &frame->before, item, json));
    }
    if (texts != 1)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "\"single\" must hold the text exactly once");
    return WEFT_OK;
}

/* It changes no id. It may trim spaces from offsets, where a token's span keeps them. */
static weft_status read_byte_level(void *frame, const json_t *json) {
    (void)frame;
    (void)json;
    return WEFT_OK;
}

static const wf_component processors[] = {
    {"ByteLevel", read_byte_level},
    {"TemplateProcessing", read_template},
};

weft_status wf_frame_read(wf_frame *out, const json_t *root) {
    static const wf_section section = {"post_processor", "processors", processors,
                                       WF_COUNT(processors)};
    return wf_section_read(out, &section, root);
}

bool wf_tokenizer_drop_second_start(wf_ids *ids, size_t first, const weft_tokenizer *tokenizer) {
    if (tokenizer->frame.before.count != 1 || ids->count < first + 2 ||
        ids->items[first] != ids->items[first + 1])
        return false;
    memmove(ids->items + first, ids->items + first + 1,
            (--ids->count - first) * sizeof *ids->items);
    return true;
}
