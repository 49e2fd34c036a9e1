/* A command's --help, from its description and the table of settings. */
#include "command.h"
#include "output.h"

#include <stdio.h>
#include <string.h>

enum {
    WIDTH = 80,
    SETTING_INDENT = 6
};

static weft_status print_wrapped(int indent, const char *text) {
    size_t room = (size_t)(WIDTH - indent);
    while (*text) {
        size_t length = strcspn(text, " ");
        while (text[length]) {
            size_t longer = length + 1 + strcspn(text + length + 1, " ");
            if (longer > room)
                break;
            length = longer;
        }
        CLI_TRY(output_format("%*s%.*s\n", indent, "", (int)length, text));
        text += length + strspn(text + length, " ");
    }
    return WEFT_OK;
}

static weft_status print_setting(const weft_setting_info *info) {
    char details[512];
    snprintf(details, sizeof details, "Takes %s. Default: %s.", info->values, info->default_value);
    CLI_TRY(output_format("  %s\n", info->key));
    CLI_TRY(print_wrapped(SETTING_INDENT, info->help));
    return print_wrapped(SETTING_INDENT, details);
}

const char *cli_operands_name(const cli_command *command) {
    return command->operands ? command->operands : "[CONFIG.yaml]";
}

weft_status cli_print_help(const cli_command *command) {
    CLI_TRY(output_format("Usage: weft %s %s [key=value ...]\n\n", command->name,
                          cli_operands_name(command)));
    CLI_TRY(print_wrapped(0, command->description));
    CLI_TRY(
        output_format("\nExamples:\n%s\nSettings (later values win; null restores a default):\n",
                      command->examples));
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info info = WEFT_INIT(weft_setting_info);
        CLI_TRY(weft_setting_at(&info, i));
        if (info.commands & command->id)
            CLI_TRY(print_setting(&info));
    }
    return output_format("\nExit status: " CLI_EXIT_STATUSES "\n");
}
