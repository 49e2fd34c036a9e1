/* Text to token ids and back, as the `tokenizers` library does it. */
#ifndef WEFT_TOKENIZER_H
#define WEFT_TOKENIZER_H

#include <weft/common.h>

/* Never changes once open, so any number of threads may share one. */
typedef struct weft_tokenizer weft_tokenizer;

/* `path` is a tokenizer.json, a folder that holds one, or org/name[@revision] on the hub. A
 * tokenizer_config.json beside it names the start and end-of-text tokens. */
WEFT_API weft_status weft_tokenizer_open(weft_tokenizer **out, const char *path);
WEFT_API void weft_tokenizer_close(weft_tokenizer *tokenizer);

/* Writes the tokenizer's files into `folder`, which is made if need be. Files that it was opened
 * from are written back byte for byte. */
WEFT_API weft_status weft_tokenizer_save(const weft_tokenizer *tokenizer, const char *folder);

typedef struct weft_tokenizer_info {
    size_t struct_size;
    int64_t vocab_size; /* the largest id plus one */
    int32_t start_id;   /* -1 when the tokenizer names none */
    int32_t end_id;     /* likewise */
} weft_tokenizer_info;

WEFT_API weft_status weft_tokenizer_get_info(weft_tokenizer_info *out,
                                             const weft_tokenizer *tokenizer);

/* `text` is `length` bytes of UTF-8. `add_special` applies the tokenizer's own template, such as a
 * start token. `*ids` is the caller's to weft_free. */
WEFT_API weft_status weft_tokenizer_encode(int32_t **ids, size_t *count,
                                           const weft_tokenizer *tokenizer, const char *text,
                                           size_t length, bool add_special);

/* `*text` is `*length` bytes of valid UTF-8 and a terminator, the caller's to weft_free. Bytes that
 * form no character become U+FFFD. An id that the tokenizer lacks is an error. */
WEFT_API weft_status weft_tokenizer_decode(char **text, size_t *length,
                                           const weft_tokenizer *tokenizer, const int32_t *ids,
                                           size_t count, bool skip_special);

/* A place in ids that grow. A token's text can depend on those before it, so the ids from `context`
 * are decoded again. Start with `decoded` at the first id whose text is wanted. */
typedef struct weft_text_cursor {
    size_t struct_size;
    size_t context, decoded;
} weft_text_cursor;

/* As above, skipping special tokens, but gives only the text past the cursor, and moves that. Text
 * that may end inside a character waits for a later call, unless this one `is_last`. */
WEFT_API weft_status weft_tokenizer_decode_more(char **text, size_t *length,
                                                weft_text_cursor *cursor,
                                                const weft_tokenizer *tokenizer, const int32_t *ids,
                                                size_t count, bool is_last);

/* Writes a chat with the tokenizer's template, as transformers' apply_chat_template does, or in
 * ChatML if it has none. `json` is an object of the template's variables: "messages", and any of
 * "tools", "add_generation_prompt" and the template's own. `*text` is the caller's to weft_free. It
 * has its special tokens already, so encode it without `add_special`. */
WEFT_API weft_status weft_tokenizer_render_chat(char **text, size_t *length,
                                                const weft_tokenizer *tokenizer, const char *json);

typedef struct weft_chat_info {
    size_t struct_size;
    int32_t end_id;    /* ends the assistant's turn, and so should end generation; or -1 */
    bool has_template; /* otherwise chats are written in ChatML */
} weft_chat_info;

/* Fails if the template cannot be read. */
WEFT_API weft_status weft_tokenizer_get_chat_info(weft_chat_info *out,
                                                  const weft_tokenizer *tokenizer);

#endif
