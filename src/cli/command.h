/* A command of the `weft` program. Each is one file, and main.c lists them. */
#ifndef WEFT_CLI_COMMAND_H
#define WEFT_CLI_COMMAND_H

#include <weft/weft.h>

enum {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_SIGNAL_BASE = 128
};

typedef struct cli_command {
    const char *name;
    unsigned id; /* weft_command bits: whose settings it takes */
    const char *summary;
    const char *description;
    const char *examples; /* lines, each with its newline */
    bool on_every_rank;   /* otherwise rank 0 alone runs it */
    weft_status (*run)(const weft_settings *settings);

    /* For a command that works on files or folders, in place of `run` and of CONFIG.yaml: how the
     * help names them, and what takes them. There is at least one. */
    const char *operands;
    weft_status (*run_on)(const weft_settings *settings, size_t count, const char *const *operands);
    /* Such a command may run others. The key=value arguments that it has no use for itself then
     * follow the operands in that array, after a NULL, and another NULL ends them. */
    bool passes_settings_on;
} cli_command;

extern const cli_command cli_train, cli_eval, cli_generate, cli_serve, cli_data, cli_tokenize,
    cli_plan, cli_export, cli_submit, cli_check, cli_report;

extern const cli_command *const cli_commands[]; /* NULL ends it */

/* What may stand in a command's place. */
typedef struct cli_option {
    const char *name;
    const char *operands; /* how the help names them; NULL if it takes none */
    const char *summary;
    weft_status (*run)(int count, char *const *operands);
    bool ignores_launcher; /* a shell or an installer asks it, perhaps within a job */
} cli_option;

extern const cli_option cli_options[]; /* one without a name ends it */

/* The failure suggests the nearest. */
weft_status cli_find_command(const cli_command **out, const char *word);
bool cli_asks_for_help(const char *argument);

/* Returns a failure to the caller. */
#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        weft_status tried = (call);                                                                \
        if (tried != WEFT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

/* Sets the message that weft_last_error gives, and returns `status`. */
weft_status cli_fail(weft_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

typedef struct cli_operands {
    const char **paths; /* zeroed, with room for every argument and two NULLs */
    size_t count;
} cli_operands;

/* Applies `[CONFIG.yaml] [key=value ...]`, in order, or collects the command's operands. */
weft_status cli_read_arguments(weft_settings *settings, cli_operands *operands,
                               const cli_command *command, int count, char *const *arguments);

#define CLI_USAGE "COMMAND [CONFIG.yaml] [key=value ...]"
#define CLI_EXIT_STATUSES "0 done, 1 failed, 2 wrong usage or settings, 128+N on signal N."

/* What stands between the command and its settings in a line of usage. */
const char *cli_operands_name(const cli_command *command);

weft_status cli_print_help(const cli_command *command);
weft_status cli_print_manual(void);

/* `words` follow `weft` on a command line. Prints what the last may become, a line each, perhaps
 * with a tab and a description. */
weft_status cli_complete(int count, char *const *words);

/* A setting's value, for the caller to weft_free; without one, fails and shows `example`. */
weft_status cli_require(char **out, const weft_settings *settings, const char *key,
                        const char *example);

#endif
