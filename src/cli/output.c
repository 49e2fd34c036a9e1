#include "output.h"

#include "command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool is_muted, reader_left;

static weft_status check(bool written) {
    if (written)
        return WEFT_OK;
    reader_left = errno == EPIPE;
    return cli_fail(WEFT_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
}

void output_mute(void) {
    is_muted = true;
}

bool output_reader_left(void) {
    return reader_left;
}

void output_forget_reader(void) {
    reader_left = false;
}

weft_status output_bytes(const char *bytes, size_t size) {
    return check(is_muted || fwrite(bytes, 1, size, stdout) == size);
}

weft_status output_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = is_muted ? 0 : vprintf(format, arguments);
    va_end(arguments);
    return check(length >= 0);
}

weft_status output_ids(const int32_t *ids, size_t count) {
    CLI_TRY(output_format("["));
    for (size_t i = 0; i < count; i++)
        CLI_TRY(output_format(i > 0 ? ",%" PRId32 : "%" PRId32, ids[i]));
    return output_format("]");
}

weft_status output_flush(void) {
    return check(fflush(stdout) == 0);
}
