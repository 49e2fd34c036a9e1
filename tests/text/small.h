/* Small tokenizers, written as JSON with ` for each double quote. */
#ifndef WF_TESTS_TEXT_SMALL_H
#define WF_TESTS_TEXT_SMALL_H

#include "support/test.h"

#include "text/tokenizer.h"

/* SentencePiece-style: falls back on the bytes of é alone, and fuses what is unknown. */
#define PIECE_MODEL                                                                                \
    "`model`: {`type`: `BPE`, `unk_token`: `<unk>`, `fuse_unk`: true, `byte_fallback`: true,"      \
    "`vocab`: {`<unk>`: 0, `<s>`: 1, `<0xC3>`: 2, `<0xA9>`: 3, `▁`: 4, `a`: 5, `b`: 6, `ab`: 7," \
    "`▁ab`: 8, `中`: 9, `文`: 10, `中文`: 11, `▁▁`: 12},"                                \
    "`merges`: [`a b`, `▁ ab`, `中 文`, `▁ ▁`]}"

#define LLAMA_2                                                                                      \
    "`added_tokens`: [{`id`: 1, `content`: `<s>`, `special`: true, `normalized`: false}],"           \
    "`normalizer`: {`type`: `Sequence`, `normalizers`: [{`type`: `Prepend`, `prepend`: `▁`},"      \
    "  {`type`: `Replace`, `pattern`: {`String`: ` `}, `content`: `▁`}]},"                         \
    "`post_processor`: {`type`: `TemplateProcessing`, `special_tokens`: {`<s>`: {`ids`: [1]}},"      \
    "  `single`: [{`SpecialToken`: {`id`: `<s>`}}, {`Sequence`: {`id`: `A`}}]},"                     \
    "`decoder`: {`type`: `Sequence`, `decoders`: ["                                                  \
    "  {`type`: `Replace`, `pattern`: {`String`: `▁`}, `content`: ` `}, {`type`: `ByteFallback`}," \
    "  {`type`: `Fuse`}, {`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}]}," PIECE_MODEL

/* Byte-level: Ġ is a space, and Ã© the bytes of é. No merge leads to "ba". */
#define BYTE_MODEL(fields)                                                                         \
    "`model`: {" fields "`vocab`: {`a`: 0, `b`: 1, `Ġ`: 2, `ab`: 3, `Ġab`: 4, `ba`: 5, `Ã`: 6," \
    "`©`: 7, `.`: 8, `aa`: 9, `ĠĠ`: 10, `..`: 11, `bĠ`: 12},"                                  \
    "`merges`: [[`b`, `Ġ`], [`a`, `b`], [`Ġ`, `ab`], [`a`, `a`], [`Ġ`, `Ġ`], [`.`, `.`]]}"

#define BYTE_LEVEL                                                                                 \
    "`pre_tokenizer`: {`type`: `ByteLevel`, `add_prefix_space`: false},"                           \
    "`decoder`: {`type`: `ByteLevel`},"

#define GPT_2 BYTE_LEVEL BYTE_MODEL("")

/* `members` are those of one JSON object. */
void small_write(const char *path, const char *members);

/* These write tokenizer.json in the working folder. */
weft_status small_try(const char *members);
weft_tokenizer *small_open(const char *members);

/* `expected` is like "1 8 4". Special tokens are added. */
void assert_ids(const weft_tokenizer *tokenizer, const char *text, const char *expected);

#endif
