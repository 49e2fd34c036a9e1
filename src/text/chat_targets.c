/* Which of a chat's tokens are the assistant's.
 *
 * Generation tags say so, where a template has them. Otherwise an answer is what the template's
 * loop wrote for an assistant's message, less the header before it and the space after its
 * terminator. Both come from the one rendering of the whole chat, so it does not matter if the
 * template writes a turn differently once others follow it. */
#include "text/chat_parts.h"

#include "base/memory.h"
#include "text/parts.h"
#include "text/template/value.h"

#include <weft/batch.h>

#define TRIAL_ANSWER "Zq"

typedef struct conversation {
    const wf_chat *chat;
    const json_t *messages, *tools;
    wf_rendering whole;
} conversation;

static wf_bytes bytes_in(const wf_buffer *buffer) {
    return (wf_bytes){buffer->data ? buffer->data : "", buffer->length};
}

static size_t shared_length(wf_bytes a, wf_bytes b) {
    size_t length = 0;
    while (length < a.length && length < b.length && a.data[length] == b.data[length])
        length++;
    return length;
}

static bool ends_with(wf_bytes text, wf_bytes end) {
    return end.length <= text.length &&
           wf_bytes_start_with(wf_bytes_part(text, text.length - end.length, text.length), end);
}

static bool is_answer(const json_t *message) {
    wf_bytes role = wf_json_bytes(wf_field(message, "role"));
    return role.data && wf_bytes_are(role, "assistant");
}

static bool is_learned(const json_t *message) {
    const json_t *weight = wf_field(message, "weight");
    return !json_is_number(weight) || json_number_value(weight) != 0;
}

static weft_status render_first(wf_rendering *out, const conversation *talk, size_t count,
                                bool prompts) {
    json_t *messages = json_array(), *variables = json_object();
    weft_status status;
    WF_CHECK(wf_json_set(variables, "messages", messages));
    for (size_t i = 0; i < count; i++)
        WF_CHECK(wf_json_append(messages, json_incref(json_array_get(talk->messages, i))));
    WF_CHECK(wf_json_set(variables, "add_generation_prompt", json_boolean(prompts)));
    if (talk->tools)
        WF_CHECK(wf_json_set(variables, "tools", json_incref((json_t *)talk->tools)));
    status = wf_chat_render(out, talk->chat, variables);
done:
    json_decref(variables);
    return status;
}

/* How far the rendering of the first `count` messages agrees with the whole chat's. */
static weft_status measure_first(size_t *out, const conversation *talk, size_t count) {
    wf_rendering part = {0};
    weft_status status = count > 0 ? render_first(&part, talk, count, false) : WEFT_OK;
    *out = shared_length(bytes_in(&part.text), bytes_in(&talk->whole.text));
    wf_rendering_release(&part);
    return status;
}

/* Leaves one span in `whole.turns` for each answer. A template that does not write the messages
 * from a loop over them is rendered up to each answer and past it instead. */
static weft_status find_turns(conversation *talk) {
    wf_spans *turns = &talk->whole.turns;
    size_t answers = 0, count = json_array_size(talk->messages);
    for (size_t i = 0; i < count; i++)
        answers += is_answer(json_array_get(talk->messages, i));
    if (turns->count == answers)
        return WEFT_OK;
    WF_TRY(WF_RESERVE(turns->items, turns->capacity, answers));
    turns->count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_answer(json_array_get(talk->messages, i)))
            continue;
        wf_span *turn = &turns->items[turns->count++];
        WF_TRY(measure_first(&turn->start, talk, i));
        WF_TRY(measure_first(&turn->end, talk, i + 1));
        if (turn->end <= turn->start)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "cannot tell where the chat template writes message %zu; put {%% "
                           "generation %%} tags around the assistant's part of it",
                           i + 1);
    }
    return WEFT_OK;
}

/* The longest added token that the text ends with, or else starts with. */
static void find_end(wf_chat *chat, wf_bytes text, bool at_start) {
    const wf_added_tokens *added = &chat->tokenizer->added;
    for (int32_t i = 0; (size_t)i < added->contents.count; i++) {
        wf_bytes token = wf_strings_get(&added->contents, i);
        if (token.length > chat->end.length &&
            (at_start ? wf_bytes_start_with(text, token) : ends_with(text, token))) {
            chat->end = token;
            chat->info.end_id = added->items[i].id;
        }
    }
}

static weft_status learn_from_trial(wf_chat *chat, conversation *trial, wf_rendering *asked) {
    WF_TRY(render_first(&trial->whole, trial, json_array_size(trial->messages), false));
    WF_TRY(find_turns(trial));
    if (!trial->whole.turns.items)
        return wf_fail(WEFT_ERROR_INTERNAL, "the trial chat has no answers");
    wf_bytes text = bytes_in(&trial->whole.text);
    wf_span first = trial->whole.turns.items[0], last = trial->whole.turns.items[1];
    find_end(chat, wf_bytes_strip(wf_bytes_part(text, last.start, last.end), WF_RIGHT), false);
    if (chat->info.end_id < 0)
        find_end(chat, wf_bytes_strip(wf_bytes_part(text, last.end, text.length), WF_LEFT), true);
    size_t content = wf_bytes_find(text, wf_bytes_of(TRIAL_ANSWER), first.start);
    if (content < first.end)
        WF_TRY(wf_buffer_append(&chat->header, text.data + first.start, content - first.start));
    WF_TRY(render_first(asked, trial, 1, true));
    if (shared_length(bytes_in(&asked->text), text) < first.start)
        return WEFT_OK;
    return wf_buffer_append(&chat->prompt, asked->text.data + first.start,
                            asked->text.length - first.start);
}

weft_status wf_chat_try_template(wf_chat *chat) {
    json_t *messages = json_pack("[{ssss}{ssss}{ssss}{ssss}]", "role", "user", "content", "A",
                                 "role", "assistant", "content", TRIAL_ANSWER, "role", "user",
                                 "content", "B", "role", "assistant", "content", "C");
    if (!messages)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    conversation trial = {chat, messages};
    wf_rendering asked = {0};
    weft_status status = learn_from_trial(chat, &trial, &asked);
    wf_rendering_release(&asked);
    wf_rendering_release(&trial.whole);
    json_decref(messages);
    if (status != WEFT_OK)
        wf_failure_keep(&chat->trial_failure,
                        wf_fail_within(status, "in a trial with a plain chat"));
    return status == WEFT_ERROR_MEMORY ? status : WEFT_OK;
}

static wf_span answer_in(const wf_chat *chat, wf_bytes text, wf_span turn) {
    wf_bytes own = wf_bytes_part(text, turn.start, turn.end);
    bool has_prompt = chat->prompt.length > 0 && wf_bytes_start_with(own, bytes_in(&chat->prompt));
    wf_span answer = {turn.start + (has_prompt ? chat->prompt.length
                                               : shared_length(own, bytes_in(&chat->header))),
                      turn.end};
    if (chat->info.end_id < 0)
        return answer;
    wf_bytes trimmed = wf_bytes_strip(own, WF_RIGHT);
    wf_bytes after = wf_bytes_strip(wf_bytes_part(text, turn.end, text.length), WF_LEFT);
    if (ends_with(trimmed, chat->end))
        answer.end = turn.start + trimmed.length;
    else if (wf_bytes_start_with(after, chat->end))
        answer.end = text.length - after.length + chat->end.length;
    return answer;
}

/* Empties the tagged spans that start within the turn. */
static void drop_tagged(wf_spans *tagged, wf_span turn) {
    for (size_t i = 0; i < tagged->count; i++)
        if (tagged->items[i].start >= turn.start && tagged->items[i].start < turn.end)
            tagged->items[i].end = tagged->items[i].start;
}

/* `*out` is one of the rendering's lists, changed to hold the text that is learned, in order. */
static weft_status find_answers(const wf_spans **out, conversation *talk) {
    wf_rendering *whole = &talk->whole;
    size_t count = json_array_size(talk->messages);
    bool is_tagged = whole->tagged.count > 0, learns_all = true;
    for (size_t i = 0; i < count; i++)
        learns_all &= is_learned(json_array_get(talk->messages, i));
    *out = is_tagged ? &whole->tagged : &whole->turns;
    if (is_tagged && learns_all)
        return WEFT_OK;
    const wf_failure *trial = &talk->chat->trial_failure;
    if (!is_tagged && trial->status != WEFT_OK)
        return wf_fail(trial->status, "%s", trial->message);
    WF_TRY(find_turns(talk));
    for (size_t i = 0, next = 0; next < whole->turns.count; i++) {
        const json_t *message = json_array_get(talk->messages, i);
        if (!is_answer(message))
            continue;
        wf_span *turn = &whole->turns.items[next++];
        if (!is_learned(message))
            drop_tagged(&whole->tagged, *turn);
        *turn = is_learned(message) ? answer_in(talk->chat, bytes_in(&whole->text), *turn)
                                    : (wf_span){0};
    }
    return WEFT_OK;
}

/* A token that spans the start of an answer belongs to it, unless it is an added token that has
 * merely taken the answer's first spaces. */
static void label_tokens(int32_t *labels, const int32_t *ids, const wf_spans *tokens,
                         const wf_spans *answers, const wf_added_tokens *added) {
    for (size_t i = 0, next = 0; i < tokens->count; i++) {
        wf_span token = tokens->items[i];
        while (next < answers->count && (answers->items[next].end <= token.start ||
                                         answers->items[next].end <= answers->items[next].start))
            next++;
        size_t start = next < answers->count ? answers->items[next].start : SIZE_MAX;
        bool is_target = token.start >= start ||
                         (token.end > start && wf_pairs_find(&added->index_of_id, ids[i], 0) < 0);
        labels[i] = is_target ? ids[i] : WEFT_NO_TARGET;
    }
}

weft_status wf_chat_encode(wf_ids *ids, wf_ids *labels, const wf_chat *chat, wf_encoder *encoder,
                           const json_t *messages, const json_t *tools) {
    conversation talk = {chat, messages, tools};
    const wf_spans *answers = NULL;
    wf_spans tokens = {0};
    size_t first = ids->count;
    weft_status status;
    WF_CHECK(render_first(&talk.whole, &talk, json_array_size(messages), false));
    WF_CHECK(find_answers(&answers, &talk));
    WF_CHECK(wf_encoder_encode_with_spans(ids, &tokens, encoder, talk.whole.text.data,
                                          talk.whole.text.length,
                                          WF_ENCODE_FIRST | WF_ENCODE_LAST));
    WF_CHECK(WF_RESERVE(labels->items, labels->capacity, labels->count + tokens.count + 1));
    if (tokens.count > 0)
        label_tokens(labels->items + labels->count, ids->items + first, &tokens, answers,
                     &chat->tokenizer->added);
    labels->count += tokens.count;
done:
    wf_free(tokens.items);
    wf_rendering_release(&talk.whole);
    return status;
}

weft_status wf_chat_encode_prompt(wf_ids *ids, const wf_chat *chat, wf_encoder *encoder,
                                  const json_t *messages, const json_t *tools) {
    conversation talk = {chat, messages, tools};
    weft_status status = render_first(&talk.whole, &talk, json_array_size(messages), true);
    if (status == WEFT_OK)
        status = wf_encoder_encode(ids, encoder, talk.whole.text.data, talk.whole.text.length,
                                   WF_ENCODE_FIRST | WF_ENCODE_LAST);
    wf_rendering_release(&talk.whole);
    return status;
}
