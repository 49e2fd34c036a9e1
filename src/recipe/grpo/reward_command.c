#include "recipe/grpo/reward_command.h"

#include "base/memory.h"
#include "base/process.h"
#include "base/system.h"
#include "config/sync.h"
#include "config/words.h"
#include "io/http_server.h"
#include "io/json.h"

#include <math.h>
#include <string.h>

enum {
    LONGEST_LINE = 1 << 20,
    LONGEST_QUOTE = 80
};

static const double POLL_SECONDS = 0.05, GRACE_SECONDS = 1;

typedef struct exchange {
    wf_process process;
    double *rewards;
    size_t count, taken;
} exchange;

/* The line may echo generated text, which must not reach a terminal as it is. */
static weft_status refuse_line(const exchange *e, char *line) {
    for (char *at = line; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return wf_fail(WEFT_ERROR_FORMAT,
                   "line %zu of its output is not a finite number, null or {\"reward\": one of "
                   "those}: %.*s (print anything else to standard error)",
                   e->taken + 1, LONGEST_QUOTE, line);
}

static weft_status take_line(exchange *e, char *line) {
    if (!line[strspn(line, " \t\r")] && e->taken == e->count)
        return WEFT_OK;
    if (e->taken == e->count)
        return wf_fail(WEFT_ERROR_FORMAT, "it printed more than a line for each of %zu completions",
                       e->count);
    json_t *parsed;
    json_error_t error;
    WF_TRY(wf_json_decode(&parsed, &error, line, strlen(line),
                          JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL));
    const json_t *value = json_is_object(parsed) ? json_object_get(parsed, "reward") : parsed;
    bool is_reward = json_is_number(value) || json_is_null(value);
    if (is_reward)
        e->rewards[e->taken++] = json_is_null(value) ? NAN : json_number_value(value);
    json_decref(parsed);
    return is_reward ? WEFT_OK : refuse_line(e, line);
}

static weft_status check_ending(const exchange *e) {
    if (e->process.signal != 0)
        return wf_fail(WEFT_ERROR_IO, "it was killed by signal %d", e->process.signal);
    if (e->process.exit_status != 0)
        return wf_fail(WEFT_ERROR_IO, "it exited with status %d", e->process.exit_status);
    if (e->taken < e->count)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "it printed %zu rewards for %zu completions; print null for one that has "
                       "none",
                       e->taken, e->count);
    return WEFT_OK;
}

static weft_status collect(exchange *e, double seconds, wf_feed *feed) {
    double deadline = wf_system_seconds() + seconds;
    while (!wf_feed_wants_stop(feed)) {
        char *line;
        WF_TRY(wf_process_read_line(&line, &e->process, POLL_SECONDS));
        if (!line && e->process.ended)
            return check_ending(e);
        weft_status status = line ? take_line(e, line) : WEFT_OK;
        if (!line && e->process.output.length > LONGEST_LINE)
            status = wf_fail(WEFT_ERROR_FORMAT, "it printed a line of more than %s",
                             wf_label_bytes(LONGEST_LINE).text);
        wf_free(line);
        WF_TRY(status);
        if (wf_system_seconds() > deadline)
            return wf_fail(WEFT_ERROR_IO,
                           "it had not ended after %g s, with %zu of %zu rewards printed; raise "
                           "reward.timeout if it needs longer",
                           seconds, e->taken, e->count);
    }
    return WEFT_OK;
}

static weft_status start(exchange *e, wf_names *words, const char *const *lines) {
    WF_TRY(WF_RESERVE(words->items, words->capacity, words->count + 1));
    words->items[words->count] = NULL;
    wf_process_options options = {
        .arguments = (const char *const *)words->items,
        /* It may run generated code, and has no use for our tokens. */
        .environment =
            (const char *const[]){WF_HTTP_TOKEN_VARIABLE, WF_RELOAD_TOKEN_VARIABLE, NULL},
        .input = {WF_REDIRECT_PIPE},
        .output = {WF_REDIRECT_PIPE},
        .errors = {WF_REDIRECT_INHERIT}};
    WF_TRY(wf_process_start(&e->process, &options));
    for (size_t i = 0; i < e->count; i++) {
        WF_TRY(wf_process_send(&e->process, lines[i], strlen(lines[i])));
        WF_TRY(wf_process_send(&e->process, "\n", 1));
    }
    wf_process_close_input(&e->process);
    return WEFT_OK;
}

weft_status wf_reward_command_run(double *out, const char *const *lines, size_t count,
                                  const wf_reward_settings *settings, wf_feed *feed) {
    exchange e = {.count = count};
    e.rewards = out;
    wf_names words;
    weft_status status;
    WF_CHECK(wf_words_parse(&words, settings->command));
    WF_CHECK(start(&e, &words, lines));
    status = collect(&e, settings->timeout, feed);
done:
    wf_process_end(&e.process, GRACE_SECONDS);
    wf_names_release(&words);
    return status == WEFT_OK
               ? WEFT_OK
               : wf_fail_within(status, "reward.command (%.200s) failed", settings->command);
}
