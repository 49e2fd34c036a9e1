/* `weft --complete`, which the scripts in share/completion/ ask at each Tab. */
#include "command.h"
#include "output.h"

#include <string.h>

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static weft_status offer(const char *typed, const char *word, const char *summary) {
    return starts_with(word, typed) ? output_format("%s\t%s\n", word, summary) : WEFT_OK;
}

static weft_status offer_commands(const char *typed) {
    for (const cli_command *const *command = cli_commands; *command; command++)
        CLI_TRY(offer(typed, (*command)->name, (*command)->summary));
    return WEFT_OK;
}

static weft_status offer_options(const char *typed) {
    for (const cli_option *option = cli_options; option->name; option++)
        CLI_TRY(offer(typed, option->name, option->summary));
    return WEFT_OK;
}

/* Its key, or once that is typed with its "=", its choices. */
static weft_status offer_setting(const char *typed, const weft_setting_info *info) {
    size_t length = strlen(info->key);
    if (starts_with(info->key, typed))
        return output_format("%s=\t%s\n", info->key, info->help);
    if (!starts_with(typed, info->key) || typed[length] != '=')
        return WEFT_OK;
    for (const char *const *choice = info->choices; choice && *choice; choice++)
        if (starts_with(*choice, typed + length + 1))
            CLI_TRY(output_format("%s=%s\n", info->key, *choice));
    return WEFT_OK;
}

static weft_status offer_settings(const char *typed, const cli_command *command) {
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info info = WEFT_INIT(weft_setting_info);
        CLI_TRY(weft_setting_at(&info, i));
        if (info.commands & command->id)
            CLI_TRY(offer_setting(typed, &info));
    }
    return WEFT_OK;
}

weft_status cli_complete(int count, char *const *words) {
    const char *typed = count > 0 ? words[count - 1] : "";
    if (count <= 1)
        return typed[0] == '-' ? offer_options(typed) : offer_commands(typed);
    if (cli_asks_for_help(words[0]) || strcmp(words[0], "help") == 0)
        return count == 2 ? offer_commands(typed) : WEFT_OK;
    const cli_command *command;
    if (cli_find_command(&command, words[0]) != WEFT_OK)
        return WEFT_OK; /* running it will say why */
    return typed[0] == '-' ? offer(typed, "--help", "list this command's settings")
                           : offer_settings(typed, command);
}
