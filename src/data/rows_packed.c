/* The rows of a data set's files: tokenized, packed, and divided between training and validation.
 */
#include "data/rows.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/system.h"
#include "data/pairs.h"
#include "data/reader.h"
#include "data/tokenize.h"

typedef struct packed {
    wf_rows rows;
    wf_corpus corpus;
    wf_packer *packer;
    weft_split split;
} packed;

static int64_t packed_row(const packed *self, int64_t index) {
    return wf_rows_in_split(self->split, index, self->rows.info.rows, wf_packer_rows(self->packer));
}

static int64_t predicting_positions(const wf_piece *piece) {
    return piece->length - !piece->continues;
}

static void fill_row(const wf_row *out, wf_rows *rows, int64_t index) {
    packed *self = (packed *)rows;
    wf_packer_seek(self->packer, packed_row(self, index));
    int64_t at = 0;
    int32_t segment = 0;
    for (wf_piece whole, pieces[2]; wf_packer_next(&whole, self->packer);) {
        int count = wf_piece_documents(pieces, &self->corpus, &whole);
        for (const wf_piece *piece = pieces; piece < pieces + count; piece++) {
            wf_corpus_read_ids(out->input_ids + at, &self->corpus, &piece->document, piece->start,
                               piece->length);
            wf_corpus_read_labels(out->targets + at, &self->corpus, &piece->document,
                                  piece->start + 1, predicting_positions(piece));
            segment++;
            for (int64_t end = at + piece->length; at < end; at++)
                out->segment_ids[at] = segment;
        }
    }
}

static void close_rows(wf_rows *rows) {
    packed *self = (packed *)rows;
    wf_packer_close(self->packer);
    wf_corpus_close(&self->corpus);
    wf_free(self);
}

static int64_t count_targets(wf_corpus *corpus, const wf_piece *piece) {
    int64_t positions = predicting_positions(piece), targets = positions;
    int32_t labels[256];
    for (int64_t done = 0, count; piece->document.labelled && done < positions; done += count) {
        count = wf_min(positions - done, WF_COUNT(labels));
        wf_corpus_read_labels(labels, corpus, &piece->document, piece->start + 1 + done, count);
        for (int64_t i = 0; i < count; i++)
            targets -= labels[i] == WEFT_NO_TARGET;
    }
    return targets;
}

/* A document counts in each split that has a piece of it. */
static weft_status count_split(packed *self, int64_t *labelled_without_targets) {
    weft_loader_info *info = &self->rows.info;
    uint8_t *seen;
    WF_TRY(WF_NEW(seen, self->corpus.summary.documents / 8 + 1));
    for (int64_t index = 0; index < info->rows; index++) {
        wf_packer_seek(self->packer, packed_row(self, index));
        for (wf_piece piece, parts[2]; wf_packer_next(&piece, self->packer);) {
            uint8_t bit = (uint8_t)(1U << piece.number % 8);
            int count = wf_piece_documents(parts, &self->corpus, &piece);
            info->documents += seen[piece.number / 8] & bit ? 0 : count;
            seen[piece.number / 8] |= bit;
            for (int i = 0; i < count; i++) {
                int64_t targets = count_targets(&self->corpus, &parts[i]);
                info->tokens += parts[i].length;
                info->targets += targets;
                *labelled_without_targets += piece.document.labelled && targets == 0;
            }
        }
    }
    wf_free(seen);
    return WEFT_OK;
}

static weft_status refuse_no_targets(const packed *self, const wf_rows_request *request) {
    const wf_corpus_summary *summary = &self->corpus.summary;
    const char *why = "a document needs at least two tokens";
    if (summary->documents == 0)
        return wf_fail(WEFT_ERROR_FORMAT, "%s is empty: it has no record with any tokens",
                       request->path);
    if (request->fraction > 0 && self->rows.info.rows > 0)
        why = "none are in the rows on one side of eval.fraction; add data, or give eval.path";
    else if (summary->longest_labelled.value > request->row_length)
        why = "none lie within a row; raise data.seq_len";
    else if (summary->chats > 0)
        why = "no chat has a message from the assistant that the chat template writes";
    else if (summary->longest_labelled.value > 0)
        why = "every label after a record's first is -100";
    return wf_fail(WEFT_ERROR_FORMAT, "%s has no targets: %s", request->path, why);
}

static weft_status check_overlong(packed *self, const wf_sources *sources,
                                  const wf_rows_request *request, bool aloud) {
    const wf_extreme *longest = &self->corpus.summary.longest_labelled;
    if (longest->value <= request->row_length)
        return WEFT_OK;
    int64_t count = 0;
    for (int64_t i = 0; i < self->corpus.summary.documents; i++) {
        wf_document document = wf_corpus_document(&self->corpus, i);
        count += document.labelled && document.length > request->row_length;
    }
    int overlong = request->settings->data.overlong;
    if (overlong == WF_OVERLONG_ERROR) {
        wf_error_set("the record has labels and %s tokens, but a row holds %s (too long in all: "
                     "%s); raise data.seq_len, or set data.overlong to truncate or drop",
                     wf_label_count(longest->value).text, wf_label_count(request->row_length).text,
                     wf_label_count(count).text);
        return wf_record_blame(WEFT_ERROR_FORMAT, sources, (size_t)longest->source, longest->line);
    }
    if (aloud)
        wf_log_warning("%s: %s %s of %s records, for having labels and more than %s tokens; "
                       "data.seq_len=%lld would keep them whole",
                       request->path, overlong == WF_OVERLONG_DROP ? "dropped" : "truncated",
                       wf_label_count(count).text,
                       wf_label_count(self->corpus.summary.documents).text,
                       wf_label_count(request->row_length).text, (long long)longest->value);
    return WEFT_OK;
}

static void report_count(const char *path, const char *what, int64_t count) {
    if (count > 0)
        wf_log_warning("%s: %s: %s", path, what, wf_label_count(count).text);
}

static weft_status pack(packed *self, const wf_rows_request *request) {
    if (request->rules.wants_pairs && request->row_length < WF_SHORTEST_PAIR)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "a preference pair needs a row of at least %d tokens; raise data.seq_len",
                       WF_SHORTEST_PAIR);
    int packing = request->settings->data.packing;
    if (packing == WF_AUTO)
        packing = self->corpus.summary.longest_labelled.value > 0 ? WF_PACKING_BEST_FIT
                                                                  : WF_PACKING_CONCAT;
    self->rows.info.packing = wf_packing_names[packing];
    wf_packer_options options = {.packing = (enum wf_packing)packing,
                                 .row_length = request->row_length,
                                 .drop_overlong =
                                     request->settings->data.overlong == WF_OVERLONG_DROP};
    return wf_packer_open(&self->packer, &self->corpus, &options);
}

static weft_status prepare(packed *self, wf_sources *sources, const wf_rows_request *request) {
    const wf_corpus_summary *summary = &self->corpus.summary;
    /* The held-out part leaves it to the train split to describe the files that they share. */
    bool aloud = request->split == WEFT_SPLIT_TRAIN || request->fraction == 0;
    wf_tokenize_options options = {.rules = request->rules,
                                   .vocab_size = request->vocab_size,
                                   .cache_dir = request->settings->data.cache_dir,
                                   .threads = wf_system_threads(request->settings->run.threads)};
    if (aloud)
        wf_sources_report(sources);
    WF_TRY(wf_tokenize(&self->corpus, sources, &options));
    if (summary->documents == 0)
        WF_TRY(wf_remarks_explain_nothing(&summary->remarks, sources));
    if (aloud)
        wf_remarks_report(&summary->remarks, sources);
    self->rows.info.has_chats = summary->chats > 0;
    if (aloud && summary->chats > 0 && wf_chat_get_info(request->rules.chat)->chatml)
        wf_log_info("The tokenizer has no chat template, so the chats in %s are written in ChatML, "
                    "which an export will carry",
                    request->path);
    else if (aloud && summary->chats > 0 && wf_chat_get_info(request->rules.chat)->end_id < 0)
        wf_log_warning("The chat template ends an answer with no special token, so the model may "
                       "not learn to stop; end the assistant's turn with {{ eos_token }}");
    WF_TRY(check_overlong(self, sources, request, aloud));
    WF_TRY(pack(self, request));
    WF_TRY(wf_rows_count_split(&self->rows.info.rows, wf_packer_rows(self->packer), request));
    int64_t without_targets = 0;
    WF_TRY(count_split(self, &without_targets));
    if (self->rows.info.targets == 0)
        return refuse_no_targets(self, request);
    if (aloud) {
        report_count(request->path, "records passed over for having no tokens",
                     summary->empty_records);
        report_count(request->path, "tokens left out because their attention_mask is 0",
                     summary->padding);
        report_count(request->path, "records whose labels leave no target", without_targets);
    }
    return WEFT_OK;
}

weft_status wf_rows_open_packed(wf_rows **out, const wf_rows_request *request) {
    *out = NULL;
    packed *self;
    WF_TRY(WF_NEW(self, 1));
    self->rows = (wf_rows){
        .info = {.row_length = request->row_length}, .fill = fill_row, .close = close_rows};
    self->split = request->split;
    *out = &self->rows;
    wf_sources sources;
    weft_status status = wf_sources_find(&sources, request->path, request->settings);
    if (status == WEFT_OK)
        status = prepare(self, &sources, request);
    wf_sources_release(&sources);

    /* Truncation and holding out each take a part of the corpus, which these counts tell apart. */
    weft_loader_info *info = &self->rows.info;
    const int64_t parts[] = {info->tokens, info->targets, request->fraction > 0 && self->split};
    info->fingerprint = self->corpus.summary.fingerprint;
    for (size_t i = 0; i < WF_COUNT(parts); i++)
        info->fingerprint = wf_random_bits(info->fingerprint, (uint64_t)parts[i]);
    return status;
}
