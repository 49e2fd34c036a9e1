#include "show.h"

#include "command.h"
#include "output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

typedef struct display {
    const weft_tokenizer *tokenizer;
    const char *open, *close; /* around targets */
} display;

/* The length of the character that `text` starts with, if a terminal would act on it; else 0. */
static size_t control_length(unsigned *code, const unsigned char *text) {
    if ((text[0] < ' ' && text[0] != '\n' && text[0] != '\t') || text[0] == 0x7f) {
        *code = text[0];
        return 1;
    }
    if (text[0] == 0xc2 && text[1] < 0xa0) {
        *code = text[1];
        return 2;
    }
    *code = text[0] == 0xe2 ? 0x2000U | (text[1] & 0x3fU) << 6 | (text[2] & 0x3fU) : 0;
    bool reorders = (*code >= 0x202a && *code <= 0x202e) || (*code >= 0x2066 && *code <= 0x2069);
    return reorders ? 3 : 0;
}

static weft_status print_harmless(const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        unsigned code;
        size_t size = control_length(&code, (const unsigned char *)text + at);
        CLI_TRY(size > 0 ? output_format("\\u%04x", code) : output_bytes(text + at, 1));
        at += size > 0 ? size : 1;
    }
    return WEFT_OK;
}

/* Tokens [start, end), decoded after those before them, on which their spaces can depend. */
static weft_status print_tokens(const display *style, const int32_t *ids, size_t start,
                                size_t end) {
    char *before = NULL, *all = NULL;
    size_t skipped = 0, length = 0, lost = strlen(REPLACEMENT_CHARACTER);
    weft_status status =
        weft_tokenizer_decode(&before, &skipped, style->tokenizer, ids, start, false);
    if (status == WEFT_OK)
        status = weft_tokenizer_decode(&all, &length, style->tokenizer, ids, end, false);
    while (status == WEFT_OK && skipped >= lost &&
           (skipped > length || memcmp(before, all, skipped) != 0))
        skipped -= lost;
    if (status == WEFT_OK && length > skipped)
        status = print_harmless(all + skipped, length - skipped);
    weft_free(before);
    weft_free(all);
    return status;
}

/* A token is a target of the position before it. */
static bool is_target(const int32_t *targets, size_t at) {
    return at > 0 && targets[at - 1] != WEFT_NO_TARGET;
}

static weft_status print_document(const display *style, const int32_t *ids, const int32_t *targets,
                                  size_t length) {
    for (size_t start = 0, end = 0; start < length; start = end) {
        bool is_marked = is_target(targets, start);
        while (end < length && is_target(targets, end) == is_marked)
            end++;
        CLI_TRY(output_format("%s", is_marked ? style->open : ""));
        weft_status status = print_tokens(style, ids, start, end);
        CLI_TRY(output_format("%s", is_marked ? style->close : ""));
        CLI_TRY(status);
    }
    return output_format("\n");
}

static weft_status print_row(const display *style, const weft_batch *row, int64_t number) {
    size_t length = (size_t)row->row_length;
    for (size_t start = 0, end = 0; start < length && row->segment_ids[start] != 0; start = end) {
        size_t targets = 0;
        for (; end < length && row->segment_ids[end] == row->segment_ids[start]; end++)
            targets += row->targets[end] != WEFT_NO_TARGET;
        CLI_TRY(output_format("--- row %" PRId64 ", document %d: %zu tokens, %zu targets\n", number,
                              (int)row->segment_ids[start], end - start, targets));
        CLI_TRY(print_document(style, row->input_ids + start, row->targets + start, end - start));
    }
    return WEFT_OK;
}

static weft_status print_rows(const display *style, weft_loader *loader, int64_t count) {
    for (int64_t step = 1, place = 0, shown = 0; shown < count;) {
        weft_batch row = WEFT_INIT(weft_batch);
        CLI_TRY(weft_loader_read(&row, loader, step, place, 1));
        if (row.rows > 0)
            CLI_TRY(print_row(style, &row, ++shown));
        step += row.rows == 0;
        place = row.rows > 0 ? place + 1 : 0;
    }
    return WEFT_OK;
}

weft_status show_rows(weft_loader *loader, const weft_settings *settings, int64_t count) {
    weft_tokenizer *tokenizer;
    CLI_TRY(weft_run_open_tokenizer(&tokenizer, settings));
    const char *plain = getenv("NO_COLOR");
    bool has_colour = isatty(STDOUT_FILENO) && !(plain && *plain);
    display style = {tokenizer, has_colour ? "\033[1;32m" : "[[", has_colour ? "\033[0m" : "]]"};
    weft_status status = print_rows(&style, loader, count);
    weft_tokenizer_close(tokenizer);
    return status;
}
