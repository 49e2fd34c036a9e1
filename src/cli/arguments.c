/* From the command line to settings. */
#include "command.h"
#include "console.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    LONGEST_KEY = 256 /* longer than any, so one that is cut short stays unknown */
};

typedef struct command_line {
    const cli_command *command;
    int count;
    char *const *arguments;
} command_line;

static bool names_yaml(const char *argument) {
    const char *extension = strrchr(argument, '.');
    return extension && (strcmp(extension, ".yaml") == 0 || strcmp(extension, ".yml") == 0);
}

static bool is_given(const command_line *line, const char *key) {
    size_t length = strlen(key);
    for (int i = 0; i < line->count; i++)
        if (strncmp(line->arguments[i], key, length) == 0 && line->arguments[i][length] == '=')
            return true;
    return false;
}

static weft_status is_changed(bool *out, const weft_settings *settings, const char *key) {
    weft_settings *defaults;
    CLI_TRY(weft_settings_new(&defaults));
    char *value = NULL, *initial = NULL;
    weft_status status = weft_settings_get(&value, settings, key);
    if (status == WEFT_OK)
        status = weft_settings_get(&initial, defaults, key);
    *out = value && (!initial || strcmp(value, initial) != 0);
    weft_free(value);
    weft_free(initial);
    weft_settings_free(defaults);
    return status;
}

/* Later values win, also over a file's other way of deciding the same thing. Two ways on the
 * command line itself are a mistake, which the library reports. */
static weft_status displace_rivals(weft_settings *settings, const command_line *line,
                                   const weft_setting_info *winner) {
    bool changed;
    CLI_TRY(is_changed(&changed, settings, winner->key));
    if (!changed)
        return WEFT_OK;
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info rival = WEFT_INIT(weft_setting_info);
        CLI_TRY(weft_setting_at(&rival, i));
        if (!rival.decides || strcmp(rival.decides, winner->decides) != 0 ||
            is_given(line, rival.key))
            continue;
        CLI_TRY(is_changed(&changed, settings, rival.key));
        if (changed)
            console_line("note: %s takes the place of the file's %s", winner->key, rival.key);
        CLI_TRY(weft_settings_set(settings, rival.key, NULL));
    }
    return WEFT_OK;
}

/* Operands go before the first NULL, and the settings that are passed on before the second. */
static void add_operand(cli_operands *operands, const char *argument, bool is_setting) {
    const char **end = operands->paths + operands->count + 1;
    while (*end)
        end++;
    const char **place = is_setting ? end : operands->paths + operands->count++;
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = argument;
}

static weft_status apply_setting(weft_settings *settings, cli_operands *operands,
                                 const command_line *line, const char *argument) {
    const char *equals = strchr(argument, '=');
    char key[LONGEST_KEY];
    snprintf(key, sizeof key, "%.*s", (int)(equals - argument), argument);
    weft_setting_info info = WEFT_INIT(weft_setting_info);
    CLI_TRY(weft_setting_find(&info, key));
    CLI_TRY(weft_settings_set(settings, key, equals + 1));
    if (!(info.commands & line->command->id) && line->command->passes_settings_on)
        add_operand(operands, argument, true);
    else if (!(info.commands & line->command->id))
        console_line("note: `weft %s` does not use %s", line->command->name, key);
    return info.decides ? displace_rivals(settings, line, &info) : WEFT_OK;
}

static bool is_key(const char *word) {
    weft_setting_info info = WEFT_INIT(weft_setting_info);
    return weft_setting_find(&info, word) == WEFT_OK;
}

static bool holds(const char *folder, const char *name) {
    char path[4096];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path && access(path, F_OK) == 0;
}

/* Says what was probably meant by a word that would not load as a file of settings. */
static weft_status refuse_word(const command_line *line, int index) {
    const char *word = line->arguments[index];
    char reason[1024];
    snprintf(reason, sizeof reason, "%s", weft_last_error());
    bool exists = access(word, F_OK) == 0, is_run = holds(word, "config.yaml");
    if (!exists && is_key(word))
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "%s has no value; write %s=VALUE, with no space around the =", word, word);
    if (is_run && (line->command->id & (WEFT_COMMAND_TRAIN | WEFT_COMMAND_SUBMIT)))
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "%s is a run's folder; %s/config.yaml resumes that run, and model.path=%s "
                        "starts another from its model",
                        word, word, word);
    if (is_run || holds(word, "config.json"))
        return cli_fail(WEFT_ERROR_SETTINGS, "%s is a folder; name it as model.path=%s", word,
                        word);
    const char *before = index > 0 ? line->arguments[index - 1] : "";
    const char *equals = strchr(before, '=');
    if (!exists && equals && !strpbrk(word, "./"))
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "%s is neither key=value nor a file; a value with spaces needs quotes, as "
                        "in %.*s=\"%s %s\"",
                        word, (int)(equals - before), before, equals + 1, word);
    bool is_prompt = line->command->id == WEFT_COMMAND_GENERATE;
    const char *quote = strchr(word, ' ') ? "\"" : "";
    return cli_fail(WEFT_ERROR_SETTINGS,
                    "%s is neither key=value, as in %s=%s%s%s, nor a YAML file of settings (%s)",
                    word, is_prompt ? "prompt" : "data.path", quote, word, quote, reason);
}

static weft_status apply_file(weft_settings *settings, const command_line *line, int index) {
    const char *path = line->arguments[index];
    weft_status status = weft_settings_load(settings, path);
    if (status == WEFT_OK || status == WEFT_ERROR_MEMORY)
        return status;
    return names_yaml(path) ? WEFT_ERROR_SETTINGS : refuse_word(line, index);
}

static weft_status refuse_option(const command_line *line, const char *argument) {
    const char *name = argument + strspn(argument, "-");
    char key[LONGEST_KEY];
    snprintf(key, sizeof key, "%.*s", (int)strcspn(name, "="), name);
    if (is_key(key))
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "unknown option %s; settings are written key=value, as in %s%s", argument,
                        name, strchr(name, '=') ? "" : "=VALUE");
    return cli_fail(WEFT_ERROR_SETTINGS,
                    "unknown option %s; settings are written key=value, and `weft %s --help` lists "
                    "them",
                    argument, line->command->name);
}

/* One file serves every command, so most of what it has for others goes unremarked. But whoever
 * wrote resources into it may believe that training will get them. */
static weft_status note_unused_resources(const weft_settings *settings, const command_line *line) {
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info info = WEFT_INIT(weft_setting_info);
        bool changed = false;
        CLI_TRY(weft_setting_at(&info, i));
        if (info.commands == WEFT_COMMAND_SUBMIT && !is_given(line, info.key))
            CLI_TRY(is_changed(&changed, settings, info.key));
        if (changed) {
            console_line("note: `weft train` runs where it is started, and does not use the file's "
                         "%s or the like; `weft submit` does",
                         info.key);
            break;
        }
    }
    return WEFT_OK;
}

weft_status cli_read_arguments(weft_settings *settings, cli_operands *operands,
                               const cli_command *command, int count, char *const *arguments) {
    command_line line = {command, count, arguments};
    for (int i = 0; i < count; i++) {
        const char *argument = arguments[i];
        if (argument[0] == '-')
            return refuse_option(&line, argument);
        /* A sweep's folders have names like lr=0.1/. */
        bool is_file = !strchr(argument, '=') ||
                       ((command->operands || names_yaml(argument)) && access(argument, F_OK) == 0);
        if (!is_file)
            CLI_TRY(apply_setting(settings, operands, &line, argument));
        else if (command->operands)
            add_operand(operands, argument, false);
        else
            CLI_TRY(apply_file(settings, &line, i));
    }
    if (command->operands && operands->count == 0)
        return cli_fail(WEFT_ERROR_SETTINGS, "usage: weft %s %s [key=value ...]", command->name,
                        command->operands);
    return command->id == WEFT_COMMAND_TRAIN ? note_unused_resources(settings, &line) : WEFT_OK;
}

weft_status cli_require(char **out, const weft_settings *settings, const char *key,
                        const char *example) {
    CLI_TRY(weft_settings_get(out, settings, key));
    if (!*out)
        return cli_fail(WEFT_ERROR_SETTINGS, "%s is not set; give it, as in %s=%s", key, key,
                        example);
    return WEFT_OK;
}
