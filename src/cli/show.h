/* Rows as text, for a person to check which tokens are learned. */
#ifndef WEFT_CLI_SHOW_H
#define WEFT_CLI_SHOW_H

#include <weft/weft.h>

/* Prints the first `count` rows of the first epoch. */
weft_status show_rows(weft_loader *loader, const weft_settings *settings, int64_t count);

#endif
