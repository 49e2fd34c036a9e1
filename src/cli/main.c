/* The `weft` program: finds the command, runs it, and turns its status into an exit status. */
#include "command.h"
#include "console.h"
#include "job.h"
#include "output.h"
#include "signals.h"

#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const cli_command *const cli_commands[] = {&cli_train,  &cli_eval,     &cli_generate, &cli_serve,
                                           &cli_data,   &cli_tokenize, &cli_plan,     &cli_export,
                                           &cli_submit, &cli_check,    &cli_report,   NULL};

weft_status cli_fail(weft_status status, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    weft_set_error(message);
    return status;
}

static weft_status print_overview(void) {
    CLI_TRY(output_format("Weft trains language models.\n\n"
                          "Usage: weft " CLI_USAGE "\n\nCommands:\n"));
    for (size_t i = 0; cli_commands[i]; i++)
        CLI_TRY(output_format("  %-10s%s\n", cli_commands[i]->name, cli_commands[i]->summary));
    CLI_TRY(output_format("\nOptions:\n"));
    for (const cli_option *option = cli_options; option->name; option++)
        CLI_TRY(output_format("  %-12s%s\n", option->name, option->summary));
    return output_format("\nTo begin:\n"
                         "  weft train data.path=corpus.txt run.dir=runs/first\n"
                         "  weft generate model.path=runs/first prompt=\"Once upon a time\"\n\n"
                         "`weft COMMAND --help` lists a command's settings.\n");
}

/* Letters in common count for a name, wherever they stand, and the others against it. */
static long likeness(const char *word, const char *name) {
    long score = (word[0] == name[0]) - (long)strlen(name);
    for (const char *letter = name; *letter; letter++)
        score += strchr(word, *letter) ? 3 : 0;
    return score;
}

/* What other tools call a command, or NULL. */
static const cli_command *usual_meaning(const char *word) {
    static const struct {
        const char *word;
        const cli_command *command;
    } meanings[] = {{"finetune", &cli_train}, {"fine-tune", &cli_train}, {"pretrain", &cli_train},
                    {"sft", &cli_train},      {"lora", &cli_train},      {"dpo", &cli_train},
                    {"grpo", &cli_train},     {"resume", &cli_train},    {"run", &cli_train},
                    {"chat", &cli_generate},  {"sample", &cli_generate}, {"infer", &cli_generate},
                    {"merge", &cli_export},   {"convert", &cli_export}};
    for (size_t i = 0; i < sizeof meanings / sizeof *meanings; i++)
        if (strcmp(word, meanings[i].word) == 0)
            return meanings[i].command;
    return NULL;
}

weft_status cli_find_command(const cli_command **out, const char *word) {
    *out = &cli_train;
    for (size_t i = 0; cli_commands[i]; i++) {
        if (strcmp(word, cli_commands[i]->name) == 0) {
            *out = cli_commands[i];
            return WEFT_OK;
        }
        if (likeness(word, cli_commands[i]->name) > likeness(word, (*out)->name))
            *out = cli_commands[i];
    }
    if (usual_meaning(word))
        *out = usual_meaning(word);
    if (strpbrk(word, "=./") || word[0] == '-')
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "expected a command, such as train, before %s; see `weft --help`", word);
    return cli_fail(WEFT_ERROR_SETTINGS, "unknown command %s; did you mean %s? See `weft --help`",
                    word, (*out)->name);
}

bool cli_asks_for_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static weft_status run_on_ranks(const cli_command *command, const weft_settings *settings,
                                const cli_operands *operands) {
    weft_world *world = job_world();
    CLI_TRY(weft_world_check_same(world, command->name, "the command"));
    if (command->on_every_rank || weft_world_rank(world) == 0)
        return command->operands ? command->run_on(settings, operands->count, operands->paths)
                                 : command->run(settings);
    /* The wait for rank 0 lasts as long as its work does. */
    return weft_world_set_timeout(world, INFINITY);
}

static weft_status run_command(const cli_command *command, int count, char *const *arguments) {
    for (int i = 0; i < count; i++)
        if (cli_asks_for_help(arguments[i]))
            return cli_print_help(command);
    weft_settings *settings = NULL;
    cli_operands operands = {.paths = calloc((size_t)count + 2, sizeof *operands.paths)};
    weft_status status = operands.paths ? weft_settings_new(&settings)
                                        : cli_fail(WEFT_ERROR_MEMORY, "out of memory");
    if (status == WEFT_OK)
        status = cli_read_arguments(settings, &operands, command, count, arguments);
    status = job_agree(status);
    if (status == WEFT_OK)
        status = run_on_ranks(command, settings, &operands);
    free(operands.paths);
    weft_settings_free(settings);
    return status;
}

static weft_status print_help(int count, char *const *operands) {
    if (count == 0)
        return print_overview();
    const cli_command *command;
    CLI_TRY(cli_find_command(&command, operands[0]));
    return cli_print_help(command);
}

static weft_status print_version(int count, char *const *operands) {
    (void)count, (void)operands;
    if (weft_world_rank(job_world()) > 0)
        return WEFT_OK;
    char *features;
    CLI_TRY(weft_build_describe(&features));
    weft_status status = output_format("weft %s\n%s", weft_version(), features);
    weft_free(features);
    return status;
}

static weft_status print_manual(int count, char *const *operands) {
    (void)count, (void)operands;
    return cli_print_manual();
}

const cli_option cli_options[] = {
    {"--help", "[COMMAND]", "list the commands, or one command's settings", print_help},
    {"--version", NULL, "print the version, and the features of this build", print_version},
    {"--man", NULL, "print the manual page, in roff", print_manual, .ignores_launcher = true},
    {"--complete", "WORD...", "list what the last word of a command line may become", cli_complete,
     .ignores_launcher = true},
    {0}};

static const cli_option *find_option(const char *word) {
    if (cli_asks_for_help(word) || strcmp(word, "help") == 0)
        word = "--help";
    for (const cli_option *option = cli_options; option->name; option++)
        if (strcmp(word, option->name) == 0)
            return option;
    return NULL;
}

static weft_status dispatch(int count, char *const *arguments) {
    const cli_option *option = count > 0 ? find_option(arguments[0]) : NULL;
    if (!option || !option->ignores_launcher)
        CLI_TRY(job_open());
    if (count < 1)
        return cli_fail(WEFT_ERROR_SETTINGS, "usage: weft " CLI_USAGE "; see `weft --help`");
    if (option && !option->operands && count > 1)
        return cli_fail(WEFT_ERROR_SETTINGS, "%s takes nothing after it; leave out %s",
                        option->name, arguments[1]);
    if (option)
        return option->run(count - 1, arguments + 1);
    const cli_command *command;
    CLI_TRY(cli_find_command(&command, arguments[0]));
    return run_command(command, count - 1, arguments + 1);
}

/* A closed standard stream's number would go to the next file opened, and messages into that. */
static bool occupy_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != stream)
            return false;
    return true;
}

int main(int count, char **arguments) {
    if (!occupy_closed_streams())
        return EXIT_FAILED;
    console_open();
    signals_install();
    weft_status status = dispatch(count - 1, arguments + 1);
    if (status == WEFT_OK)
        status = output_flush();
    console_clear();
    status = job_agree(output_reader_left() ? WEFT_OK : status);
    int exit_status = status == WEFT_OK               ? signals_exit_status()
                      : status == WEFT_ERROR_SETTINGS ? EXIT_USAGE
                                                      : EXIT_FAILED;
    job_close(status, exit_status);
    return exit_status;
}
