/* Standard output, where results go. Every write is checked. */
#ifndef WEFT_CLI_OUTPUT_H
#define WEFT_CLI_OUTPUT_H

#include <weft/common.h>

/* From here on, what is written is dropped. */
void output_mute(void);

weft_status output_bytes(const char *bytes, size_t size);
weft_status output_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A JSON array. */
weft_status output_ids(const int32_t *ids, size_t count);

weft_status output_flush(void);

/* Whether a write failed because the reader had closed the pipe, as `head` does. */
bool output_reader_left(void);

/* For a command whose exit status is itself a result, which a reader's leaving must not change. */
void output_forget_reader(void);

#endif
