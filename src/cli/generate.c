/* weft generate */
#include "command.h"
#include "console.h"
#include "job.h"
#include "output.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_TOKENS = 200
};

typedef struct generation {
    weft_settings *settings;
    weft_tokenizer *tokenizer;
    weft_engine *engine;
    char *prompt;
    char *chat; /* the prompt as a chat, or NULL */
    int32_t chat_end_id;
    int32_t *stop_ids;
    size_t stop_id_count;

    int32_t *ids; /* the prompt and then the completion */
    size_t count;
    weft_text_cursor shown;

    /* Printing happens on the engine's thread, whose error message this one cannot see. */
    weft_status print_status;
    char print_error[512];
} generation;

static weft_status print_new_text(generation *job, bool is_last) {
    char *text;
    size_t length;
    CLI_TRY(weft_tokenizer_decode_more(&text, &length, &job->shown, job->tokenizer, job->ids,
                                       job->count, is_last));
    weft_status status = output_bytes(text, length);
    weft_free(text);
    return status == WEFT_OK ? output_flush() : status;
}

static bool on_token(size_t prompt, int32_t id, void *user) {
    (void)prompt;
    generation *job = user;
    for (size_t i = 0; i < job->stop_id_count; i++)
        if (id == job->stop_ids[i])
            return true;
    job->ids[job->count++] = id;
    job->print_status = print_new_text(job, false);
    if (job->print_status != WEFT_OK)
        snprintf(job->print_error, sizeof job->print_error, "%s", weft_last_error());
    return job->print_status == WEFT_OK;
}

static weft_status read_sampling(weft_generate_options *out, const weft_settings *settings) {
    static const char *const keys[] = {"generate.max_tokens", "generate.temperature",
                                       "generate.top_p", "generate.seed"};
    char *values[4] = {NULL};
    weft_status status = WEFT_OK;
    for (size_t i = 0; status == WEFT_OK && i < 4; i++)
        status = weft_settings_get(&values[i], settings, keys[i]);
    if (status == WEFT_OK) {
        out->max_tokens = values[0] ? strtoll(values[0], NULL, 10) : 0;
        out->temperature = strtod(values[1], NULL);
        out->top_p = strtod(values[2], NULL);
        out->seed = strtoull(values[3], NULL, 10);
    }
    for (size_t i = 0; i < 4; i++)
        weft_free(values[i]);
    return status;
}

static weft_status list_stop_ids(generation *job, const weft_model_info *model, int32_t end_id) {
    job->stop_ids = calloc(model->end_id_count + 2, sizeof *job->stop_ids);
    if (!job->stop_ids)
        return cli_fail(WEFT_ERROR_MEMORY, "out of memory");
    if (end_id >= 0 && end_id < model->vocab_size)
        job->stop_ids[job->stop_id_count++] = end_id;
    if (job->chat && job->chat_end_id >= 0 && job->chat_end_id < model->vocab_size)
        job->stop_ids[job->stop_id_count++] = job->chat_end_id;
    for (size_t i = 0; i < model->end_id_count; i++)
        job->stop_ids[job->stop_id_count++] = model->end_ids[i];
    return WEFT_OK;
}

/* A model needs one token to go on. A tokenizer that adds no start token has trained it on
 * documents that begin anywhere, so an empty prompt is the start of a line. */
static weft_status encode_prompt(generation *job, weft_generate_options *options,
                                 int64_t positions) {
    const char *prompt = job->chat ? job->chat : job->prompt ? job->prompt : "";
    int32_t *ids;
    CLI_TRY(weft_tokenizer_encode(&ids, &job->count, job->tokenizer, prompt, strlen(prompt),
                                  !job->chat));
    if (job->count == 0) {
        weft_free(ids);
        CLI_TRY(weft_tokenizer_encode(&ids, &job->count, job->tokenizer, "\n", 1, true));
    }
    int64_t room = positions - (int64_t)job->count;
    if (options->max_tokens == 0)
        options->max_tokens = room > 0 && room < DEFAULT_TOKENS ? room : DEFAULT_TOKENS;
    job->shown = (weft_text_cursor){.struct_size = sizeof job->shown, .decoded = job->count};
    job->ids = calloc(job->count + (size_t)options->max_tokens, sizeof *job->ids);
    if (job->ids)
        memcpy(job->ids, ids, job->count * sizeof *ids);
    weft_free(ids);
    return job->ids ? WEFT_OK : cli_fail(WEFT_ERROR_MEMORY, "out of memory");
}

static weft_status complete(generation *job) {
    weft_model_info model = WEFT_INIT(weft_model_info);
    weft_tokenizer_info tokens = WEFT_INIT(weft_tokenizer_info);
    weft_generate_options options = WEFT_INIT(weft_generate_options);
    CLI_TRY(weft_model_get_info(&model, weft_engine_model(job->engine)));
    CLI_TRY(weft_tokenizer_get_info(&tokens, job->tokenizer));
    CLI_TRY(read_sampling(&options, job->settings));
    CLI_TRY(list_stop_ids(job, &model, tokens.end_id));
    CLI_TRY(encode_prompt(job, &options, model.max_positions));
    const int32_t *prompt = job->ids;
    size_t prompt_length = job->count;
    options.prompt_count = 1;
    options.prompts = &prompt;
    options.prompt_lengths = &prompt_length;
    options.stop_id_count = job->stop_id_count;
    options.stop_ids = job->stop_ids;
    options.vocab_limit = tokens.vocab_size < model.vocab_size ? tokens.vocab_size : 0;
    options.on_token = on_token;
    options.user = job;

    console_clear();
    /* mpirun gives its ranks a terminal, wherever its own output goes. */
    if (job->prompt && !job->chat && isatty(STDOUT_FILENO) && weft_world_size(job_world()) == 1)
        CLI_TRY(output_format("%s", job->prompt));
    weft_completion *completion;
    CLI_TRY(weft_engine_generate(&completion, job->engine, &options));
    weft_completion_free(completion);
    if (job->print_status != WEFT_OK)
        return cli_fail(job->print_status, "%s", job->print_error);
    CLI_TRY(print_new_text(job, true));
    CLI_TRY(output_format("\n"));
    if (job->count == prompt_length)
        console_line("note: the model ended the text at once%s",
                     job->chat ? "" : "; to ask a chat model a question, add chat=true");
    return WEFT_OK;
}

/* The JSON of a chat in which the user says `text`, for the caller to free; NULL on failure. */
static char *chat_of(const char *text) {
    static const char start[] =
        "{\"add_generation_prompt\":true,\"messages\":[{\"role\":\"user\",\"content\":\"";
    static const char end[] = "\"}]}";
    const size_t escape_size = sizeof "\\u0000";
    char *json = malloc(sizeof start + strlen(text) * escape_size + sizeof end);
    if (!json)
        return NULL;
    char *at = stpcpy(json, start);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            at += snprintf(at, escape_size, "\\u%04x", (unsigned char)*text);
        else
            *at++ = *text;
    }
    memcpy(at, end, sizeof end);
    return json;
}

static weft_status read_chat(generation *job, const weft_settings *settings) {
    char *wanted;
    CLI_TRY(weft_settings_get(&wanted, settings, "chat"));
    bool is_wanted = strcmp(wanted, "true") == 0;
    weft_free(wanted);
    if (!is_wanted)
        return WEFT_OK;
    if (!job->prompt)
        return cli_fail(WEFT_ERROR_SETTINGS, "chat=true needs the user's message; add prompt=...");
    weft_chat_info info = WEFT_INIT(weft_chat_info);
    CLI_TRY(weft_tokenizer_get_chat_info(&info, job->tokenizer));
    job->chat_end_id = info.end_id;
    if (!info.has_template)
        console_line("The tokenizer has no chat template, so the prompt is written in ChatML");
    char *json = chat_of(job->prompt);
    size_t length;
    weft_status status = json
                             ? weft_tokenizer_render_chat(&job->chat, &length, job->tokenizer, json)
                             : cli_fail(WEFT_ERROR_MEMORY, "out of memory");
    free(json);
    return status;
}

static weft_status read_inputs(generation *job, const weft_settings *settings) {
    CLI_TRY(weft_run_inference_settings(&job->settings, settings, job_world()));
    CLI_TRY(weft_settings_get(&job->prompt, settings, "prompt"));
    CLI_TRY(weft_run_open_tokenizer(&job->tokenizer, job->settings));
    return read_chat(job, settings);
}

static weft_status generate(generation *job, const weft_settings *settings) {
    CLI_TRY(job_agree(read_inputs(job, settings)));
    CLI_TRY(weft_engine_open_on(&job->engine, job->settings, job_world()));
    return complete(job);
}

static weft_status run(const weft_settings *settings) {
    generation job = {0};
    weft_status status = generate(&job, settings);
    weft_status closed = weft_engine_close(job.engine);
    free(job.ids);
    free(job.stop_ids);
    weft_free(job.prompt);
    weft_free(job.chat);
    weft_tokenizer_close(job.tokenizer);
    weft_settings_free(job.settings);
    return status != WEFT_OK ? status : closed;
}

const cli_command cli_generate = {
    .name = "generate",
    .id = WEFT_COMMAND_GENERATE,
    .summary = "complete a prompt",
    .description = "Prints a completion of the prompt as it is sampled, until an end-of-text "
                   "token or generate.max_tokens. A terminal is shown the prompt first; a pipe or "
                   "a file gets the completion alone.",
    .examples = "  weft generate model.path=runs/mine prompt=\"ROMEO:\"\n"
                "  weft generate model.path=runs/mine prompt=\"2 + 2 =\" generate.temperature=0\n"
                "  weft generate model.path=runs/mine chat=true prompt=\"What is 12 x 12?\"\n",
    .on_every_rank = true,
    .run = run,
};
