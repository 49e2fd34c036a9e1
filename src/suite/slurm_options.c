#include "suite/slurm_options.h"

#include "base/memory.h"
#include "base/text.h"
#include "config/table.h"
#include "config/words.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    USUAL_SIGNAL_SECONDS = 300
};

/* ---- Values with units ---- */

weft_status wf_slurm_memory(int64_t *out, const wf_slurm_settings *resources) {
    *out = 0;
    const char *text = resources->memory_per_task;
    if (!text)
        return WEFT_OK;
    static const char units[] = "MGT";
    static const wf_setting amount = {.key = "", .values = "", .range = {0, 1e9, true}};
    int length = (int)strspn(text, DIGITS ".");
    const char *unit = text + length + strspn(text + length, " ");
    const char *power = *unit ? strchr(units, toupper((unsigned char)*unit)) : NULL;
    char digits[32];
    double number;
    if (!power || (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0) ||
        snprintf(digits, sizeof digits, "%.*s", length, text) >= (int)sizeof digits ||
        wf_setting_parse_number(&number, &amount, digits) != WEFT_OK)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.memory_per_task cannot be \"%.200s\"; it takes a size with a unit, "
                       "such as 800M, 16G or 1.5T",
                       text);
    *out = (int64_t)ceil(ldexp(number, 10 * (int)(power - units)));
    return WEFT_OK;
}

/* Reads up to six digits. Returns -1 if there are none. */
static int64_t take_number(const char **at) {
    int64_t number = -1;
    for (int i = 0; i < 6 && isdigit((unsigned char)**at); i++)
        number = 10 * wf_max(number, 0) + (*(*at)++ - '0');
    return number;
}

/* These two return seconds, or 0 for text of another form. First 1d12h and the like. */
static int64_t read_units(const char *text) {
    static const int64_t lengths[] = {DAY, HOUR, MINUTE, 1};
    int64_t seconds = 0;
    for (size_t i = 0; i < WF_COUNT(lengths); i++) {
        const char *after = text;
        int64_t number = take_number(&after);
        if (number >= 0 && *after == "dhms"[i]) {
            seconds += number * lengths[i];
            text = after + 1;
        }
    }
    return *text ? 0 : seconds;
}

/* Slurm's H:M:S and D-H[:M[:S]]. Its M and M:S are too easily meant as hours. */
static int64_t read_clock(const char *text) {
    bool has_days = strchr(text, '-');
    int64_t days = has_days ? take_number(&text) : 0;
    if (days < 0 || (has_days && *text++ != '-'))
        return 0;
    int64_t seconds = days * DAY;
    for (int64_t length = HOUR;; length /= 60) {
        int64_t number = take_number(&text);
        if (number < 0)
            return 0;
        seconds += number * length;
        if (!*text)
            return has_days || length == 1 ? seconds : 0;
        if (length == 1 || *text++ != ':')
            return 0;
    }
}

/* In seconds, rounded up to minutes as Slurm does; 0 if it is not set. */
static weft_status read_time(int64_t *out, const wf_slurm_settings *resources) {
    const char *text = resources->time;
    *out = text ? wf_round_up(wf_max(read_units(text), read_clock(text)), MINUTE) : 0;
    if (text && *out == 0)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.time cannot be \"%.200s\"; it takes a time with units, such as 30m, "
                       "4h or 1d12h, or Slurm's HH:MM:SS or D-HH:MM:SS",
                       text);
    return WEFT_OK;
}

/* ---- Checks ---- */

static weft_status check_one_line(const char *text, const char *what) {
    for (const char *at = text; at && *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            return wf_fail(WEFT_ERROR_SETTINGS,
                           "%s has a line break or another control character, which an #SBATCH "
                           "line cannot hold; leave it out",
                           what);
    return WEFT_OK;
}

static weft_status check_variable(const char *word) {
    size_t length = strspn(word, LETTERS DIGITS "_");
    if (length == 0 || isdigit((unsigned char)word[0]) || word[length] != '=')
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.environment has \"%.200s\", which is not NAME=value with a name of "
                       "letters, digits and underscores",
                       word);
    return WEFT_OK;
}

/* The options that the script depends on, each with the setting that gives it, if one does. */
static const struct {
    const char *name, *setting;
} reserved[] = {{"nodes", "nodes"},
                {"ntasks", "tasks"},
                {"cpus-per-task", "cpus_per_task"},
                {"mem-per-cpu", "memory_per_task"},
                {"gpus-per-task", "gpus_per_task"},
                {"time", "time"},
                {"partition", "partition"},
                {"account", "account"},
                {"qos", "qos"},
                {"nice", "nice"},
                {"job-name", "name"},
                {"signal", "signal_seconds"},
                {"requeue", "requeue"},
                {"no-requeue", "requeue"},
                {"array"},
                {"chdir"},
                {"error"},
                {"open-mode"},
                {"output"},
                {"quiet"},
                {"test-only"},
                {"wait"},
                {"wrap"}};

/* sbatch takes the start of a name for the whole, unless that is an option of its own. */
static bool stands_for(const char *given, size_t length, const char *name) {
    bool is_own_option = (length == strlen("mem") && wf_text_starts_with(given, "mem")) ||
                         (length == strlen("gpus") && wf_text_starts_with(given, "gpus"));
    return !is_own_option && strncmp(name, given, length) == 0;
}

static weft_status check_option(const char *word) {
    WF_TRY(check_one_line(word, "slurm.options"));
    size_t length = wf_text_starts_with(word, "--") ? strspn(word + 2, LETTERS DIGITS "-_") : 0;
    if (length == 0 || (word[2 + length] && word[2 + length] != '='))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.options has \"%.200s\"; write each as --name or --name=value, as in "
                       "[--exclusive, --constraint=ib]",
                       word);
    for (size_t i = 0; i < WF_COUNT(reserved); i++) {
        const char *name = reserved[i].name, *setting = reserved[i].setting;
        if (stands_for(word + 2, length, name))
            return wf_fail(WEFT_ERROR_SETTINGS, "slurm.options cannot have --%s; %s%s", name,
                           setting ? "use slurm." : "the job's script would not work with it",
                           setting ? setting : "");
    }
    return WEFT_OK;
}

static weft_status check_words(const char *value, weft_status (*check)(const char *)) {
    wf_names words;
    weft_status status = wf_words_parse(&words, value);
    for (size_t i = 0; status == WEFT_OK && i < words.count; i++)
        status = check(words.items[i]);
    wf_names_release(&words);
    return status;
}

int64_t wf_slurm_tasks(const wf_slurm_settings *resources) {
    return resources->tasks == WF_AUTO ? wf_max(resources->nodes, 1) : resources->tasks;
}

weft_status wf_slurm_check(const wf_slurm_settings *resources) {
    int64_t memory, seconds;
    WF_TRY(wf_slurm_memory(&memory, resources));
    WF_TRY(read_time(&seconds, resources));
    if (seconds > 0 && resources->signal_seconds >= seconds)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.signal_seconds=%" PRId64 " would stop a job of slurm.time=%s as soon "
                       "as it starts; lower the one or raise the other",
                       resources->signal_seconds, resources->time);
    if (resources->nodes > wf_slurm_tasks(resources))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "slurm.nodes=%" PRId64 " is more than the job's %" PRId64
                       " tasks; slurm.tasks counts those of all nodes",
                       resources->nodes, resources->tasks);
    WF_TRY(check_one_line(resources->name, "slurm.name"));
    WF_TRY(check_one_line(resources->partition, "slurm.partition"));
    WF_TRY(check_one_line(resources->account, "slurm.account"));
    WF_TRY(check_one_line(resources->qos, "slurm.qos"));
    WF_TRY(check_words(resources->environment, check_variable));
    return check_words(resources->options, check_option);
}

/* ---- Places ---- */

weft_status wf_slurm_places_find(wf_slurm_places *out, const wf_slurm_request *request) {
    *out = (wf_slurm_places){0};
    WF_TRY(wf_path_absolute(&out->folder, request->folder));
    WF_TRY(wf_path_join(&out->log, out->folder, WF_SLURM_LOG));
    WF_TRY(wf_path_absolute(&out->working_folder, "."));
    if (wf_text_ends_with(out->working_folder, "/."))
        out->working_folder[strlen(out->working_folder) - 1] = '\0';
    return request->checkpoints ? wf_path_absolute(&out->checkpoints, request->checkpoints)
                                : WEFT_OK;
}

void wf_slurm_places_release(wf_slurm_places *places) {
    wf_free(places->folder);
    wf_free(places->log);
    wf_free(places->working_folder);
    wf_free(places->checkpoints);
    *places = (wf_slurm_places){0};
}

/* ---- Options ---- */

/* These two add nothing for a value that is not set. */
static weft_status add_text(wf_names *options, const char *name, const char *value) {
    if (!value)
        return WEFT_OK;
    char *option;
    WF_TRY(wf_text_format(&option, "--%s=%s", name, value));
    weft_status status = wf_names_add(options, option);
    wf_free(option);
    return status;
}

static weft_status add_number(wf_names *options, const char *name, const char *prefix,
                              int64_t value, const char *unit) {
    char text[64];
    snprintf(text, sizeof text, "%s%" PRId64 "%s", prefix, value, unit);
    return add_text(options, name, value > 0 ? text : NULL);
}

static weft_status add_resources(wf_names *options, const wf_slurm_settings *resources) {
    int64_t memory, seconds, tasks = wf_slurm_tasks(resources);
    WF_TRY(wf_slurm_memory(&memory, resources));
    WF_TRY(read_time(&seconds, resources));
    WF_TRY(add_number(options, "nodes", "", resources->nodes, ""));
    WF_TRY(add_number(options, "ntasks", "", tasks, ""));
    /* Or Slurm may fill one node and leave the others a task each. */
    if (resources->nodes > 1 && tasks % resources->nodes == 0)
        WF_TRY(add_number(options, "ntasks-per-node", "", tasks / resources->nodes, ""));
    WF_TRY(add_number(options, "cpus-per-task", "", resources->cpus_per_task, ""));
    /* Slurm has no option for a task's memory. */
    WF_TRY(add_number(options, "mem-per-cpu", "",
                      wf_divide_up(memory, wf_max(resources->cpus_per_task, 1)), "M"));
    WF_TRY(add_number(options, "gpus-per-task", "", resources->gpus_per_task, ""));
    /* Or Slurm hides each task's GPU from the others, and NCCL cannot connect them. */
    if (resources->gpus_per_task > 0 && tasks > 1)
        WF_TRY(add_text(options, "gpu-bind", "none"));
    WF_TRY(add_number(options, "time", "", seconds / MINUTE, ""));
    WF_TRY(add_text(options, "partition", resources->partition));
    WF_TRY(add_text(options, "account", resources->account));
    WF_TRY(add_text(options, "qos", resources->qos));
    WF_TRY(add_number(options, "nice", "", resources->nice, ""));

    int64_t notice = resources->signal_seconds;
    if (notice == WF_AUTO)
        notice = seconds ? wf_min(USUAL_SIGNAL_SECONDS, seconds / 4) : USUAL_SIGNAL_SECONDS;
    return add_number(options, "signal", "B:USR1@", notice, "");
}

/* In the name of a log Slurm replaces %j and the like, and takes %% for %. But if the name has a
 * backslash it replaces nothing, and takes \\ for \. */
static weft_status add_log(wf_names *options, const char *log) {
    WF_TRY(check_one_line(log, "the path of the job's folder"));
    char special = strchr(log, '\\') ? '\\' : '%';
    wf_buffer pattern = {0};
    weft_status status;
    for (const char *at = log; *at; at++)
        WF_CHECK(wf_buffer_format(&pattern, "%.*s%c", *at == special, at, *at));
    WF_CHECK(add_text(options, "output", pattern.data));
    status = add_text(options, "open-mode", "append");
done:
    wf_buffer_release(&pattern);
    return status;
}

weft_status wf_slurm_options(wf_names *out, const wf_slurm_request *request,
                             const wf_slurm_places *places) {
    *out = (wf_names){0};
    const wf_slurm_settings *resources = request->resources;
    const char *name = resources->name ? resources->name : request->name;
    WF_TRY(wf_slurm_check(resources));
    WF_TRY(check_one_line(name, "the job's name"));
    WF_TRY(add_text(out, "job-name", name));
    WF_TRY(add_resources(out, resources));
    bool requeues = resources->requeue && request->checkpoints;
    WF_TRY(wf_names_add(out, requeues ? "--requeue" : "--no-requeue"));
    WF_TRY(add_log(out, places->log));
    wf_names more;
    weft_status status = wf_words_parse(&more, resources->options);
    for (size_t i = 0; status == WEFT_OK && i < more.count; i++)
        status = wf_names_add(out, more.items[i]);
    wf_names_release(&more);
    return status;
}
