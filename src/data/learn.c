/* Learning a tokenizer from a data set, through the cache. */
#include "base/log.h"
#include "base/memory.h"
#include "config/settings.h"
#include "data/cache.h"
#include "data/record.h"
#include "data/texts.h"
#include "text/learner.h"

enum {
    SAMPLE_SIZE = 64 << 20,
    LEARNING_VERSION = 1 /* in the cache's key: raise it when the same files give other merges */
};

typedef struct lesson {
    wf_sources sources;
    wf_columns columns;
    int64_t vocab_size;
    wf_learner *learner;
    int64_t bytes; /* fed so far */
} lesson;

static weft_status feed(const char *text, size_t length, void *user) {
    lesson *self = user;
    self->bytes += (int64_t)length;
    return wf_learner_feed(self->learner, text, length);
}

static weft_status learn(const char *folder, void *user) {
    lesson *self = user;
    weft_tokenizer *tokenizer = NULL;
    weft_tokenizer_info info = WEFT_INIT(weft_tokenizer_info);
    weft_status status;
    WF_CHECK(wf_learner_open(&self->learner));
    WF_CHECK(wf_texts_sample(&self->sources, &self->columns, SAMPLE_SIZE, feed, self));
    WF_CHECK(wf_learner_finish(&tokenizer, self->learner, self->vocab_size));
    WF_CHECK(weft_tokenizer_get_info(&info, tokenizer));
    WF_CHECK(weft_tokenizer_save(tokenizer, folder));
    wf_log_info(
        "Learned a tokenizer of %s tokens from %s%s of text", wf_label_count(info.vocab_size).text,
        self->sources.bytes > SAMPLE_SIZE ? "a sample of " : "", wf_label_bytes(self->bytes).text);
done:
    weft_tokenizer_close(tokenizer);
    wf_learner_close(self->learner);
    return status;
}

weft_status weft_tokenizer_learn(weft_tokenizer **out, const weft_settings *settings,
                                 int64_t vocab_size) {
    WF_REQUIRE(out);
    *out = NULL;
    WF_REQUIRE(settings);
    lesson self = {.columns = settings->data.columns, .vocab_size = vocab_size};
    wf_cache_entry entry = {
        .root = settings->data.cache_dir, .kind = "tokenizer", .build = learn, .user = &self};
    wf_hasher *key = NULL;
    char *folder = NULL;
    weft_status status;
    WF_CHECK(wf_texts_find(&self.sources, settings));
    WF_CHECK(wf_hasher_open(&key));
    wf_hasher_add_number(key, LEARNING_VERSION);
    wf_hasher_add_number(key, (uint64_t)vocab_size);
    wf_columns_digest(key, &self.columns);
    WF_CHECK(wf_sources_digest(&self.sources, key));
    entry.key = wf_hasher_digest(key);
    WF_CHECK(wf_cache_fetch(&folder, &entry));
    status = weft_tokenizer_open(out, folder);
done:
    wf_free(folder);
    wf_hasher_close(key);
    wf_sources_release(&self.sources);
    return status;
}
