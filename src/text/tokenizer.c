#include "text/parts.h"

#include "base/abi.h"
#include "base/log.h"
#include "io/path.h"

#include <xxhash.h>

/* Part of the fingerprint: raise it with any change that gives other ids from the same files. */
enum {
    ENCODING_VERSION = 1
};

/* No data when the tokenizer lacks the id. */
static wf_bytes token_of(bool *is_special, const weft_tokenizer *tokenizer, int32_t id) {
    const wf_bpe *bpe = &tokenizer->bpe;
    int32_t added = id < 0 ? -1 : wf_pairs_find(&tokenizer->added.index_of_id, id, 0);
    *is_special = added >= 0 && tokenizer->added.items[added].special;
    if (added >= 0) {
        const wf_buffer *text = &tokenizer->added.items[added].text;
        return (wf_bytes){text->data, text->length};
    }
    if (id >= 0 && id < bpe->id_limit && bpe->index_of_id[id] >= 0)
        return wf_strings_get(&bpe->tokens, bpe->index_of_id[id]);
    return (wf_bytes){0};
}

static int32_t id_of(const weft_tokenizer *tokenizer, wf_bytes token) {
    int32_t added = wf_strings_find(&tokenizer->added.contents, token);
    return added >= 0 ? tokenizer->added.items[added].id : wf_bpe_id(&tokenizer->bpe, token);
}

static weft_status check_frame(const weft_tokenizer *tokenizer, const wf_ids *side) {
    bool is_special;
    for (size_t i = 0; i < side->count; i++)
        if (!token_of(&is_special, tokenizer, side->items[i]).data)
            return wf_fail(WEFT_ERROR_FORMAT, "post_processor: no token has the id %d",
                           side->items[i]);
    return WEFT_OK;
}

static weft_status read_parts(weft_tokenizer *tokenizer, const json_t *root) {
    const json_t *model = wf_field(root, "model");
    if (!json_is_object(model))
        return wf_fail(WEFT_ERROR_FORMAT, "it has no \"model\", so it is not a tokenizer.json");
    weft_status status = wf_bpe_read(&tokenizer->bpe, model);
    if (status != WEFT_OK)
        return wf_fail_within(status, "model");
    WF_TRY(wf_added_tokens_read(&tokenizer->added, root, &tokenizer->bpe));
    WF_TRY(wf_pipeline_read(&tokenizer->pipeline, root, &tokenizer->added));
    /* Then only words that are new to the cache are spelled. A fallback needs the real spelling. */
    tokenizer->bpe.takes_bytes =
        !tokenizer->bpe.byte_fallback && wf_pipeline_drop_spelling(&tokenizer->pipeline);
    WF_TRY(wf_frame_read(&tokenizer->frame, root));
    WF_TRY(check_frame(tokenizer, &tokenizer->frame.before));
    WF_TRY(check_frame(tokenizer, &tokenizer->frame.after));
    return wf_decoder_read(&tokenizer->decoder, root);
}

static weft_status read_definition(weft_tokenizer *tokenizer, const wf_buffer *file,
                                   const char *origin) {
    json_t *root;
    WF_TRY(wf_json_parse(&root, file->data, file->length, origin));
    weft_status status = read_parts(tokenizer, root);
    static const char *const unused[] = {"truncation", "padding"};
    for (size_t i = 0; status == WEFT_OK && i < WF_COUNT(unused); i++)
        if (wf_field(root, unused[i]))
            wf_log_info("the %s in %s is not applied: texts are encoded whole", unused[i], origin);
    json_decref(root);
    return status == WEFT_OK ? WEFT_OK : wf_fail_within(status, "%s", origin);
}

/* A token is named by a string, or by an object with its "content". */
static weft_status read_named_token(int32_t *id, const weft_tokenizer *tokenizer,
                                    const json_t *config, const char *key, const char *file_name) {
    const json_t *value = wf_field(config, key);
    if (*id >= 0 || !value)
        return WEFT_OK;
    wf_bytes token = wf_json_bytes(json_is_object(value) ? wf_field(value, "content") : value);
    if (!token.data)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "%s: \"%s\" must be a string, or an object with a \"content\"", file_name,
                       key);
    *id = id_of(tokenizer, token);
    if (*id < 0 && token.length > 0)
        wf_log_warning("%s names the %s \"%s\", which tokenizer.json lacks; it is not used",
                       file_name, key, token.data);
    return WEFT_OK;
}

static weft_status read_named_tokens(weft_tokenizer *tokenizer, const char *file_name) {
    const wf_buffer *file = wf_tokenizer_files_find(&tokenizer->files, file_name);
    if (!file)
        return WEFT_OK;
    json_t *config;
    weft_status status;
    WF_TRY(wf_json_parse_reals(&config, file->data, file->length, file_name));
    WF_CHECK(
        read_named_token(&tokenizer->info.start_id, tokenizer, config, "bos_token", file_name));
    WF_CHECK(read_named_token(&tokenizer->info.end_id, tokenizer, config, "eos_token", file_name));
done:
    json_decref(config);
    return status;
}

static weft_status read_files(weft_tokenizer *tokenizer, const char *origin) {
    const wf_buffer *file = wf_tokenizer_files_find(&tokenizer->files, "tokenizer.json");
    if (!file)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no %s%s", origin,
                       tokenizer->files.count == 0
                           ? ""
                           : "; make it from the folder's other files with transformers: "
                             "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)");
    WF_TRY(read_definition(tokenizer, file, origin));

    weft_tokenizer_info *info = &tokenizer->info;
    *info = (weft_tokenizer_info){sizeof *info, .start_id = -1, .end_id = -1};
    info->vocab_size = wf_max(tokenizer->bpe.id_limit, tokenizer->added.id_limit);
    weft_status status = read_named_tokens(tokenizer, "tokenizer_config.json");
    if (status == WEFT_OK)
        status = read_named_tokens(tokenizer, "special_tokens_map.json");
    if (status != WEFT_OK)
        return wf_fail_within(status, "beside %s", origin);

    int32_t rest[] = {ENCODING_VERSION, info->start_id, info->end_id};
    tokenizer->fingerprint =
        XXH3_64bits_withSeed(file->data, file->length, XXH3_64bits(rest, sizeof rest));
    return WF_NEW(tokenizer->has_warned_of_loss, 1);
}

weft_status wf_tokenizer_from_files(weft_tokenizer **out, wf_tokenizer_files *files,
                                    const char *origin) {
    weft_status status;
    WF_CHECK(WF_NEW(*out, 1));
    (*out)->files = *files;
    *files = (wf_tokenizer_files){0};
    status = read_files(*out, origin);
done:
    wf_tokenizer_files_release(files);
    if (status != WEFT_OK) {
        weft_tokenizer_close(*out);
        *out = NULL;
    }
    return status;
}

weft_status weft_tokenizer_open(weft_tokenizer **out, const char *path) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(path);
    wf_tokenizer_files files = {0};
    char *joined = NULL;
    weft_status status;
    if (wf_path_is_folder(path))
        WF_CHECK(wf_path_join(&joined, path, "tokenizer.json"));
    WF_CHECK(wf_tokenizer_files_load(&files, path));
    status = wf_tokenizer_from_files(out, &files, joined ? joined : path);
done:
    wf_tokenizer_files_release(&files);
    wf_free(joined);
    return status;
}

void weft_tokenizer_close(weft_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    wf_tokenizer_files_release(&tokenizer->files);
    wf_bpe_release(&tokenizer->bpe);
    wf_added_tokens_release(&tokenizer->added);
    wf_pipeline_release(&tokenizer->pipeline);
    wf_free(tokenizer->frame.before.items);
    wf_free(tokenizer->frame.after.items);
    wf_decoder_release(&tokenizer->decoder);
    wf_free((void *)tokenizer->has_warned_of_loss);
    wf_free(tokenizer);
}

weft_status weft_tokenizer_save(const weft_tokenizer *tokenizer, const char *folder) {
    WF_REQUIRE(tokenizer);
    WF_REQUIRE(folder);
    return wf_tokenizer_files_store(&tokenizer->files, folder);
}

weft_status weft_tokenizer_get_info(weft_tokenizer_info *out, const weft_tokenizer *tokenizer) {
    WF_REQUIRE(out);
    WF_REQUIRE(tokenizer);
    return WF_STRUCT_OUT(out, tokenizer->info);
}

uint64_t wf_tokenizer_fingerprint(const weft_tokenizer *tokenizer) {
    return tokenizer->fingerprint;
}

static weft_status list_tokens(wf_token_list *out, const weft_tokenizer *tokenizer,
                               const int32_t *ids, size_t count, bool skip_special) {
    for (size_t i = 0; i < count; i++) {
        bool is_special;
        wf_bytes token = token_of(&is_special, tokenizer, ids[i]);
        if (!token.data)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the tokenizer has no token with id %d (its vocabulary size is %d)",
                           ids[i], (int)tokenizer->info.vocab_size);
        if (!(skip_special && is_special))
            WF_TRY(wf_token_list_add(out, token));
    }
    return WEFT_OK;
}

weft_status weft_tokenizer_decode(char **text, size_t *length, const weft_tokenizer *tokenizer,
                                  const int32_t *ids, size_t count, bool skip_special) {
    WF_REQUIRE(text);
    *text = NULL;
    WF_REQUIRE(length);
    *length = 0;
    WF_REQUIRE(tokenizer);
    if (count > 0)
        WF_REQUIRE(ids);
    wf_token_list tokens = {0};
    weft_status status;
    WF_CHECK(list_tokens(&tokens, tokenizer, ids, count, skip_special));
    WF_CHECK(wf_decoder_apply(&tokens, &tokenizer->decoder));
    *text = tokens.bytes.data;
    *length = tokens.bytes.length;
    tokens.bytes = (wf_buffer){0};
done:
    wf_token_list_release(&tokens);
    return status;
}
