/* A tokenizer with one token for each byte, then an end-of-text token. */
#ifndef WF_TESTS_BYTE_TOKENIZER_H
#define WF_TESTS_BYTE_TOKENIZER_H

#include <weft/tokenizer.h>

enum {
    BYTE_TOKENS = 257
};

weft_tokenizer *byte_tokenizer(void);

#endif
