/* weft data */
#include "command.h"
#include "console.h"
#include "output.h"
#include "show.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ROWS_PER_READ = 16
};

static weft_status print_row(const weft_batch *batch, int64_t row, const char *record) {
    size_t length = (size_t)batch->row_length, start = (size_t)row * length;
    CLI_TRY(output_format("{\"input_ids\":"));
    CLI_TRY(output_ids(batch->input_ids + start, length));
    CLI_TRY(output_format(",\"targets\":"));
    CLI_TRY(output_ids(batch->targets + start, length));
    CLI_TRY(output_format(",\"segment_ids\":"));
    CLI_TRY(output_ids(batch->segment_ids + start, length));
    /* The record is an object, whose members and closing brace become the row's. */
    return record ? output_format(",%s\n", record + 1) : output_format("}\n");
}

static weft_status print_batch(weft_loader *loader, int64_t step) {
    for (int64_t first_row = 0;; first_row += ROWS_PER_READ) {
        weft_batch batch = WEFT_INIT(weft_batch);
        CLI_TRY(weft_loader_read(&batch, loader, step, first_row, ROWS_PER_READ));
        if (batch.rows == 0)
            return WEFT_OK;
        const int64_t *numbers = weft_loader_row_numbers(loader);
        for (int64_t row = 0; row < batch.rows; row++)
            CLI_TRY(print_row(&batch, row, weft_loader_record(loader, numbers[row])));
    }
}

static weft_status print_epoch(weft_loader *loader, const weft_settings *settings) {
    char *show;
    CLI_TRY(weft_settings_get(&show, settings, "show"));
    int64_t shown = strtoll(show, NULL, 10);
    weft_free(show);
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    CLI_TRY(weft_loader_get_info(&info, loader));
    /* First, so that it is there when only the first rows are read. */
    console_line("%" PRId64 " documents, %" PRId64 " tokens, %" PRId64 " targets; %" PRId64
                 " rows of %" PRId64 ", fill rate %.1f%%; %" PRId64 " steps an epoch",
                 info.documents, info.tokens, info.targets, info.rows, info.row_length,
                 100 * info.fill_rate, info.steps_per_epoch);
    if (shown > 0)
        return show_rows(loader, settings, shown < info.rows ? shown : info.rows);
    for (int64_t step = 1; step <= info.steps_per_epoch; step++)
        CLI_TRY(print_batch(loader, step));
    return WEFT_OK;
}

static weft_status run(const weft_settings *settings) {
    weft_loader *loader;
    CLI_TRY(weft_run_open_loader(&loader, settings, WEFT_SPLIT_TRAIN));
    weft_status status = print_epoch(loader, settings);
    weft_loader_close(loader);
    return status;
}

const cli_command cli_data = {
    .name = "data",
    .id = WEFT_COMMAND_DATA,
    .summary = "print the packed rows that training would see",
    .description =
        "Prints the first epoch as JSON Lines, a row each: input_ids, targets (what "
        "each position must predict, -100 for none) and segment_ids (from 1; 0 is "
        "padding). Under train.objective=grpo a row is a prompt, and also has what the reward is "
        "told of it. With show=N, prints N rows as text instead, with the targets "
        "highlighted. Statistics go to standard error.",
    .examples = "  weft data model.path=runs/mine data.path=chats.jsonl show=3\n"
                "  weft data data.path=corpus.txt data.seq_len=64 | head -n 1\n"
                "  weft data runs/mine/config.yaml > rows.jsonl\n",
    .run = run,
};
