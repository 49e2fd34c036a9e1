/* The work goes in rounds of chunks. While the other threads encode one round, one thread writes
 * the round before and reads the next in its place. */
#include "data/tokenize.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "data/cache.h"
#include "data/reader.h"

#include <omp.h>
#include <string.h>

enum {
    CHUNK_SIZE = 48 << 10, /* bytes, which the last record may pass */
    CHUNK_RECORDS = 2048,
    CHUNKS_PER_THREAD = 16,
    PROGRESS_PER_SECOND = 5
};

typedef struct item {
    wf_record record;   /* its bytes follow those of the item before, in the chunk's */
    wf_example example; /* likewise its ids and then its labels, in the chunk's numbers */
    bool is_good;
} item;

typedef struct chunk {
    item *items;
    size_t count, capacity;
    wf_buffer bytes;
    wf_ids numbers;
    wf_remarks remarks;
    wf_failure failure; /* of the record after the last item */
} chunk;

typedef struct worker {
    wf_encoder *encoder;
    wf_example example;
} worker;

typedef struct job {
    const wf_sources *sources;
    const wf_tokenize_options *options;
    wf_reader reader;
    bool read_all; /* or failed to */
    wf_corpus_writer writer;
    wf_failure failure; /* the first in the order of the data, whatever the threads */
    worker *workers;    /* [threads] */
    chunk *chunks;      /* [2 rounds, round_size] */
    int round_size;
} job;

static weft_status check_vocabulary(const job *work, const wf_corpus_summary *summary) {
    const wf_extreme *id = &summary->largest_id;
    int64_t size = work->options->vocab_size;
    if (size == 0 || id->value < size)
        return WEFT_OK;
    wf_error_set("token id %lld is outside the vocabulary of %lld tokens; the data, the tokenizer "
                 "and the model must belong together",
                 (long long)id->value, (long long)size);
    return wf_record_blame(WEFT_ERROR_FORMAT, work->sources, (size_t)id->source, id->line);
}

static weft_status read_chunk(job *work, chunk *into) {
    const wf_record *record = &work->reader.record;
    while (into->bytes.length < CHUNK_SIZE && into->count < CHUNK_RECORDS) {
        WF_TRY(wf_reader_next(&work->reader));
        if (!record->bytes)
            break;
        WF_TRY(WF_RESERVE(into->items, into->capacity, into->count + 1));
        WF_TRY(wf_buffer_append(&into->bytes, record->bytes, record->length));
        into->items[into->count++] = (item){.record = *record};
    }
    return WEFT_OK;
}

/* Large records make a round shorter, down to one for each thread. */
static void read_round(job *work, chunk *round) {
    size_t bytes = 0, budget = 2 * (size_t)work->round_size * CHUNK_SIZE;
    for (int i = 0; i < work->round_size && !work->read_all; i++) {
        if (bytes >= budget && i >= work->options->threads)
            return;
        weft_status status = read_chunk(work, &round[i]);
        wf_failure_keep(&round[i].failure, status);
        work->read_all = status != WEFT_OK || !work->reader.record.bytes;
        bytes += round[i].bytes.length;
    }
}

static weft_status append_numbers(wf_ids *to, const wf_ids *from) {
    WF_TRY(WF_RESERVE(to->items, to->capacity, to->count + from->count + 1));
    if (from->count > 0)
        memcpy(to->items + to->count, from->items, from->count * sizeof *from->items);
    to->count += from->count;
    return WEFT_OK;
}

static weft_status encode_item(const job *work, worker *self, chunk *in, item *next) {
    const wf_record_rules *rules = &work->options->rules;
    const wf_record *record = &next->record;
    json_t *fields = NULL;
    weft_status status;
    if (rules->tokenizer && !self->encoder)
        WF_CHECK(wf_encoder_open(&self->encoder, rules->tokenizer));
    WF_CHECK(wf_record_parse(&fields, record, work->sources, &rules->columns));
    WF_CHECK(wf_record_encode(&self->example, fields, record, rules, self->encoder));
    WF_CHECK(append_numbers(&in->numbers, &self->example.ids));
    WF_CHECK(append_numbers(&in->numbers, &self->example.labels));
    next->example = self->example;
    next->is_good = true;
    for (unsigned kind = 0; kind < WF_REMARK_KINDS; kind++)
        if (self->example.remarks & 1U << kind)
            wf_remarks_add(&in->remarks, kind, record->source, record->line);
done:
    json_decref(fields);
    return wf_record_settle(status, &in->remarks, record, work->sources);
}

static void encode_chunk(const job *work, worker *self, chunk *in) {
    const char *bytes = in->bytes.data;
    for (size_t i = 0; i < in->count; i++) {
        in->items[i].record.bytes = bytes;
        bytes += in->items[i].record.length;
        weft_status status = encode_item(work, self, in, &in->items[i]);
        if (status != WEFT_OK) {
            in->count = i;
            in->failure.status = WEFT_OK; /* a failure to read lies later in the data */
            wf_failure_keep(&in->failure, status);
        }
    }
}

static weft_status write_chunk(job *work, chunk *from) {
    int32_t *numbers = from->numbers.items;
    wf_remarks_merge(&work->writer.summary.remarks, &from->remarks);
    for (size_t i = 0; i < from->count; i++) {
        if (!from->items[i].is_good)
            continue;
        wf_example *example = &from->items[i].example;
        example->ids.items = numbers;
        example->labels.items = numbers + example->ids.count;
        numbers += example->ids.count + example->labels.count;
        WF_TRY(wf_corpus_writer_add(&work->writer, example, &from->items[i].record));
        WF_TRY(check_vocabulary(work, &work->writer.summary));
    }
    return wf_failure_take(&from->failure);
}

static void empty_chunk(chunk *spent) {
    wf_free(spent->items);
    wf_free(spent->numbers.items);
    wf_buffer_release(&spent->bytes);
    *spent = (chunk){0};
}

static weft_status replace_round(job *work, chunk *round) {
    for (int i = 0; i < work->round_size; i++) {
        WF_TRY(write_chunk(work, &round[i]));
        empty_chunk(&round[i]);
    }
    read_round(work, round);
    return WEFT_OK;
}

static void advance(job *work, chunk *encoding, chunk *other) {
#pragma omp parallel for schedule(dynamic) num_threads(work->options->threads)
    for (int i = -1; i < work->round_size; i++) {
        if (i < 0)
            wf_failure_keep(&work->failure, replace_round(work, other));
        else
            encode_chunk(work, &work->workers[omp_get_thread_num()], &encoding[i]);
    }
}

static weft_status run_rounds(job *work) {
    double reported = wf_system_seconds();
    /* After the last round is read, one turn encodes it and one more writes it. */
    for (int turn = 0, turns_left = 2; turns_left > 0; turn ^= 1) {
        turns_left -= work->read_all;
        advance(work, work->chunks + (turn ? work->round_size : 0),
                work->chunks + (turn ? 0 : work->round_size));
        WF_TRY(wf_failure_take(&work->failure));
        if (wf_system_seconds() - reported >= 1.0 / PROGRESS_PER_SECOND) {
            reported = wf_system_seconds();
            wf_log_progress("Tokenizing %s: %d%%, %s tokens", work->sources->path,
                            wf_reader_percent(&work->reader),
                            wf_label_count(work->writer.summary.tokens).text);
        }
    }
    return WEFT_OK;
}

/* With no tokenizer any place will do, since the first part is refused. */
static size_t find_cut(const void *tokenizer, const char *text, size_t length) {
    return tokenizer ? wf_tokenizer_find_cut(tokenizer, text, length) : length;
}

static void release_job(job *work) {
    for (int i = 0; work->chunks && i < 2 * work->round_size; i++)
        empty_chunk(&work->chunks[i]);
    for (int i = 0; work->workers && i < work->options->threads; i++) {
        wf_encoder_close(work->workers[i].encoder);
        wf_free(work->workers[i].example.ids.items);
        wf_free(work->workers[i].example.labels.items);
    }
    wf_free(work->chunks);
    wf_free(work->workers);
    wf_corpus_writer_close(&work->writer);
    wf_reader_close(&work->reader);
}

static weft_status build_corpus(const char *folder, void *user) {
    job *work = user;
    wf_cutter cutter = {find_cut, work->options->rules.tokenizer};
    work->reader = (wf_reader){
        .sources = work->sources, .columns = &work->options->rules.columns, .cutter = &cutter};
    work->round_size = work->options->threads * CHUNKS_PER_THREAD;
    weft_status status;
    WF_CHECK(WF_NEW(work->workers, work->options->threads));
    WF_CHECK(WF_NEW(work->chunks, 2 * (size_t)work->round_size));
    WF_CHECK(wf_corpus_writer_open(&work->writer, folder));
    WF_CHECK(run_rounds(work));
    wf_remarks_merge(&work->writer.summary.remarks, &work->reader.remarks);
    WF_CHECK(wf_corpus_writer_finish(&work->writer));
    wf_log_info("Tokenized %s (%s) into %s tokens, cached for next time", work->sources->path,
                wf_label_bytes(work->sources->bytes).text,
                wf_label_count(work->writer.summary.tokens).text);
done:
    release_job(work);
    work->reader.cutter = NULL;
    return status;
}

static weft_status compute_key(wf_digest *out, wf_sources *sources, const wf_record_rules *rules) {
    wf_hasher *key;
    WF_TRY(wf_hasher_open(&key));
    wf_hasher_add_number(key, WF_CORPUS_VERSION);
    wf_hasher_add_number(key, rules->tokenizer ? wf_tokenizer_fingerprint(rules->tokenizer) : 0);
    wf_hasher_add_number(key, (uint64_t)rules->end_id);
    wf_hasher_add_number(key, rules->chat ? wf_chat_get_info(rules->chat)->fingerprint : 0);
    wf_hasher_add_number(key, rules->wants_pairs);
    wf_columns_digest(key, &rules->columns);
    weft_status status = wf_sources_digest(sources, key);
    *out = wf_hasher_digest(key);
    wf_hasher_close(key);
    return status;
}

weft_status wf_tokenize(wf_corpus *out, wf_sources *sources, const wf_tokenize_options *options) {
    *out = (wf_corpus){0};
    job work = {.sources = sources, .options = options};
    wf_cache_entry entry = {
        .root = options->cache_dir, .kind = "tokens", .build = build_corpus, .user = &work};
    WF_TRY(compute_key(&entry.key, sources, &options->rules));
    char *folder;
    WF_TRY(wf_cache_fetch(&folder, &entry));
    weft_status status = wf_corpus_open(out, folder);
    wf_free(folder);
    WF_TRY(status);
    return check_vocabulary(&work, &out->summary);
}
