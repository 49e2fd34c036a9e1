/* `weft --man`: the manual page, in roff, from the tables of commands, options and settings. */
#include "command.h"
#include "output.h"

#include <string.h>

/* So that roff shows it as it is, and what is copied from the page works in a shell. */
static weft_status print_text(const char *text) {
    static const char special[] = "\\-'`^~\"";
    static const char *const escapes[] = {"\\e",   "\\-",   "\\(aq", "\\(ga",
                                          "\\(ha", "\\(ti", "\\(dq"};
    for (const char *at = text; *at; at++) {
        const char *found = strchr(special, *at);
        if (*at == '.' && (at == text || at[-1] == '\n'))
            CLI_TRY(output_format("\\&"));
        CLI_TRY(found ? output_format("%s", escapes[found - special]) : output_bytes(at, 1));
    }
    return WEFT_OK;
}

/* `before` and `after` are roff. */
static weft_status print_between(const char *before, const char *text, const char *after) {
    CLI_TRY(output_format("%s", before));
    CLI_TRY(print_text(text));
    return output_format("%s", after);
}

static weft_status print_command(const cli_command *command) {
    CLI_TRY(print_between(".SS weft ", command->name, " "));
    CLI_TRY(print_between("", cli_operands_name(command), " [key=value ...]\n"));
    CLI_TRY(print_between("", command->description, "\n"));
    return print_between(".PP\n.EX\n", command->examples, ".EE\n");
}

static weft_status print_option(const cli_option *option) {
    CLI_TRY(print_between(".TP\n\\fB", option->name, "\\fR"));
    if (option->operands)
        CLI_TRY(print_between(" ", option->operands, ""));
    return print_between("\n", option->summary, "\n");
}

static weft_status print_setting(const weft_setting_info *info) {
    CLI_TRY(print_between(".TP\n.B ", info->key, "\n"));
    CLI_TRY(print_between("", info->help, "\n"));
    CLI_TRY(print_between("Takes ", info->values, ".\n"));
    CLI_TRY(print_between("Default: ", info->default_value, ".\n"));
    const char *separator = "For ";
    for (const cli_command *const *command = cli_commands; *command; command++)
        if (info->commands & (*command)->id) {
            CLI_TRY(print_between(separator, (*command)->name, ""));
            separator = ", ";
        }
    return output_format(".\n");
}

weft_status cli_print_manual(void) {
    CLI_TRY(output_format(".TH WEFT 1 \"\" \"Weft %s\"\n.nr HY 0\n.ad l\n"
                          ".SH NAME\nweft \\- train language models\n"
                          ".SH SYNOPSIS\n.B weft\n" CLI_USAGE "\n.SH COMMANDS\n",
                          weft_version()));
    for (const cli_command *const *command = cli_commands; *command; command++)
        CLI_TRY(print_command(*command));
    CLI_TRY(output_format(".SH OPTIONS\n"));
    for (const cli_option *option = cli_options; option->name; option++)
        CLI_TRY(print_option(option));
    CLI_TRY(output_format(".SH SETTINGS\nA dotted key is a path into the YAML file. Later values "
                          "win, and null restores a default.\n"));
    for (size_t i = 0; i < weft_setting_count(); i++) {
        weft_setting_info info = WEFT_INIT(weft_setting_info);
        CLI_TRY(weft_setting_at(&info, i));
        CLI_TRY(print_setting(&info));
    }
    return output_format(".SH EXIT STATUS\n" CLI_EXIT_STATUSES "\n");
}
