/* weft tokenize */
#include "command.h"
#include "console.h"
#include "output.h"

static weft_status print_record(const char *text, size_t length, void *tokenizer) {
    int32_t *ids;
    size_t count;
    CLI_TRY(weft_tokenizer_encode(&ids, &count, tokenizer, text, length, true));
    console_clear();
    weft_status status = output_ids(ids, count);
    weft_free(ids);
    return status == WEFT_OK ? output_format("\n") : status;
}

static weft_status run(const weft_settings *settings) {
    char *path;
    CLI_TRY(cli_require(&path, settings, "data.path", "corpus.txt"));
    weft_free(path);
    weft_tokenizer *tokenizer;
    CLI_TRY(weft_run_open_tokenizer(&tokenizer, settings));
    weft_status status = weft_data_each_text(settings, print_record, tokenizer);
    weft_tokenizer_close(tokenizer);
    return status;
}

const cli_command cli_tokenize = {
    .name = "tokenize",
    .id = WEFT_COMMAND_TOKENIZE,
    .summary = "print the token ids of each text",
    .description = "Prints one JSON array of ids for each text record of data.path, as the "
                   "`tokenizers` library would encode it: with the tokenizer's own special "
                   "tokens, and without the end-of-text token that training adds.",
    .examples = "  weft tokenize tokenizer.path=tokenizer.json data.path=texts.jsonl\n"
                "  weft tokenize model.path=runs/mine data.path=corpus.txt\n",
    .run = run,
};
