#include "data/texts.h"

#include "base/log.h"
#include "base/memory.h"
#include "config/paths.h"
#include "config/settings.h"
#include "data/reader.h"
#include "data/record.h"
#include "text/unicode.h"

enum {
    SMALLEST_SAMPLE = 64 /* records, so that a few huge ones cannot use up the budget */
};

typedef struct text_walk {
    wf_reader reader;
    bool takes_chats; /* and completions, as their strings */
    size_t longest;   /* bytes visited of one record */
    weft_text_fn visit;
    void *user;
    int64_t texts, others; /* records that were looked at */
} text_walk;

weft_status wf_texts_find(wf_sources *out, const weft_settings *settings) {
    *out = (wf_sources){0};
    if (wf_is_synthetic(settings->data.path))
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "synthetic data has no text; set data.path to files that have some");
    return wf_sources_find(out, settings->data.path, settings);
}

static const wf_format *current_format(const wf_reader *reader) {
    return reader->sources->items[reader->record.source].format;
}

static weft_status parse_current(json_t **fields, const wf_reader *reader) {
    return wf_record_parse(fields, &reader->record, reader->sources, reader->columns);
}

static weft_status settle_current(weft_status status, wf_reader *reader) {
    return wf_record_settle(status, &reader->remarks, &reader->record, reader->sources);
}

static bool is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* Before the last white space that follows a word; in text with none, before the last character. */
static size_t cut_between_words(const void *user, const char *text, size_t length) {
    (void)user;
    for (size_t at = length - 1; at > 0; at--)
        if (is_space(text[at]) && !is_space(text[at - 1]))
            return at;
    size_t at = length - 1;
    while (at > 0 && wf_utf8_is_tail(text[at]))
        at--;
    return at;
}

static const wf_cutter word_cutter = {.find = cut_between_words};

static weft_status visit_current(text_walk *walk) {
    json_t *fields = NULL, *words = NULL;
    const json_t *value = NULL;
    weft_status status = parse_current(&fields, &walk->reader);
    if (status == WEFT_OK)
        status = walk->takes_chats ? wf_record_words(&words, fields, walk->reader.columns)
                                   : wf_record_text(&value, fields, walk->reader.columns);
    value = words ? words : value;
    if (status != WEFT_OK) {
        status = settle_current(status, &walk->reader);
    } else if (!value) {
        walk->others++;
    } else {
        const char *text = json_string_value(value);
        size_t length = json_string_length(value);
        walk->texts++;
        if (length > walk->longest)
            length = cut_between_words(NULL, text, walk->longest);
        status = walk->visit(text, length, walk->user);
    }
    json_decref(words);
    json_decref(fields);
    return status;
}

/* Takes a record whenever the bytes taken are not ahead of their share of the bytes read. */
static weft_status visit_share(text_walk *walk, double share, const char *progress) {
    const wf_sources *sources = walk->reader.sources;
    const wf_record *record = &walk->reader.record;
    double seen = 0, taken = 0;
    weft_status status;
    for (int percent = 0;;) {
        WF_CHECK(wf_reader_next(&walk->reader));
        if (!record->bytes)
            break;
        if (taken <= seen * share) {
            WF_CHECK(visit_current(walk));
            taken += (double)(record->length < walk->longest ? record->length : walk->longest);
        }
        seen += (double)record->length;
        if (progress && wf_reader_percent(&walk->reader) > percent) {
            percent = wf_reader_percent(&walk->reader);
            wf_log_progress("%s %s: %d%%", progress, sources->path, percent);
        }
    }
    if (walk->texts + walk->others == 0)
        WF_CHECK(wf_remarks_explain_nothing(&walk->reader.remarks, sources));
    if (walk->texts == 0)
        status = wf_fail(WEFT_ERROR_FORMAT, "%s %s", sources->path,
                         walk->others > 0 ? "holds chats, completions or token ids and no text"
                                          : "is empty");
done:
    wf_reader_close(&walk->reader);
    return status;
}

static weft_status measure_records(int64_t *bytes, const wf_sources *sources,
                                   const wf_columns *columns) {
    wf_reader reader = {.sources = sources, .columns = columns, .cutter = &word_cutter};
    weft_status status;
    for (*bytes = 0; (status = wf_reader_next(&reader)) == WEFT_OK && reader.record.bytes;)
        *bytes += (int64_t)reader.record.length;
    wf_reader_close(&reader);
    return status;
}

weft_status wf_texts_sample(const wf_sources *sources, const wf_columns *columns, int64_t budget,
                            weft_text_fn visit, void *user) {
    int64_t bytes = sources->bytes;
    if (sources->has_containers)
        WF_TRY(measure_records(&bytes, sources, columns));
    bool takes_all = bytes <= budget;
    text_walk walk = {.reader = {.sources = sources, .columns = columns, .cutter = &word_cutter},
                      .takes_chats = true,
                      .longest =
                          takes_all ? SIZE_MAX : (size_t)wf_divide_up(budget, SMALLEST_SAMPLE),
                      .visit = visit,
                      .user = user};
    return visit_share(&walk, takes_all ? 1 : (double)budget / (double)bytes, "Sampling");
}

weft_status weft_data_each_text(const weft_settings *settings, weft_text_fn visit, void *user) {
    WF_REQUIRE(settings);
    WF_REQUIRE(visit);
    wf_sources sources;
    wf_columns columns = settings->data.columns;
    text_walk walk = {.reader = {.sources = &sources, .columns = &columns},
                      .longest = SIZE_MAX,
                      .visit = visit,
                      .user = user};
    weft_status status;
    WF_CHECK(wf_texts_find(&sources, settings));
    wf_sources_report(&sources);
    WF_CHECK(visit_share(&walk, 1, NULL));
    wf_remarks_report(&walk.reader.remarks, &sources);
    if (walk.others > 0)
        wf_log_warning(
            "%s: records passed over for holding chats, completions or token ids and no text: %s",
            sources.path, wf_label_count(walk.others).text);
done:
    wf_sources_release(&sources);
    return status;
}

static weft_status is_current_text(bool *out, wf_reader *reader) {
    json_t *fields = NULL;
    weft_status status = parse_current(&fields, reader);
    if (status == WEFT_OK)
        status = wf_record_is_text(out, fields, reader->columns);
    json_decref(fields);
    return settle_current(status, reader);
}

weft_status weft_data_has_text(bool *out, const weft_settings *settings) {
    WF_REQUIRE(out);
    *out = false;
    WF_REQUIRE(settings);
    if (wf_is_synthetic(settings->data.path))
        return WEFT_OK;
    wf_sources sources;
    wf_columns columns = settings->data.columns;
    wf_reader reader = {.sources = &sources, .columns = &columns, .cutter = &word_cutter};
    int64_t records = 0;
    weft_status status;
    WF_CHECK(wf_texts_find(&sources, settings));
    /* The first record is always parsed, so that data of an unknown shape is refused as that. */
    for (; !*out; records++) {
        WF_CHECK(wf_reader_next(&reader));
        if (!reader.record.bytes)
            break;
        const wf_format *format = current_format(&reader);
        if (records == 0 || !format->may_hold_text || format->may_hold_text(&reader.record))
            WF_CHECK(is_current_text(out, &reader));
    }
    if (records == reader.remarks.kinds[WF_REMARK_SKIPPED].count)
        WF_CHECK(wf_remarks_explain_nothing(&reader.remarks, &sources));
    if (records == 0)
        status = wf_fail(WEFT_ERROR_FORMAT, "%s is empty", sources.path);
done:
    wf_reader_close(&reader);
    wf_sources_release(&sources);
    return status;
}
