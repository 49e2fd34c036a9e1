/* Standard error: messages, and progress that is one live line on a terminal and plain lines in a
 * log. Thread safe. A failed write is ignored, since a lost terminal should not cost a run. */
#ifndef WEFT_CLI_CONSOLE_H
#define WEFT_CLI_CONSOLE_H

#include <stdbool.h>

/* Also takes the library's messages. */
void console_open(void);

bool console_is_live(void);

/* While muted, nothing is written. */
void console_mute(bool muted);

/* A line that stays. It replaces the live line. */
void console_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A passing state. A log gets one only when nothing has been written for some seconds. */
void console_progress(const char *text);

/* Removes the live line. */
void console_clear(void);

/* Monotonic. */
double console_seconds(void);

#endif
