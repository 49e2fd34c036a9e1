#include "data/reader.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <inttypes.h>
#include <stdio.h>

static weft_status finish_file(wf_reader *reader, const wf_source *source) {
    const wf_stream *stream = &reader->stream;
    if (reader->sources->digested &&
        !wf_digest_equal(source->digest, wf_hasher_digest(stream->input.hasher)))
        return wf_fail(WEFT_ERROR_IO,
                       "%s changed while it was being read; wait until it is complete, then try "
                       "again",
                       source->path);
    if (stream->legacy_line > 0)
        wf_remarks_add(&reader->remarks, WF_REMARK_LEGACY, reader->record.source,
                       stream->legacy_line);
    reader->bytes_before += stream->input.bytes_read;
    wf_reader_close(reader);
    reader->record = (wf_record){.source = reader->record.source + 1};
    return WEFT_OK;
}

weft_status wf_reader_next(wf_reader *reader) {
    while (reader->record.source < reader->sources->count) {
        const wf_source *source = &reader->sources->items[reader->record.source];
        if (!reader->stream.input.file.path)
            WF_TRY(wf_stream_open(&reader->stream, source->path, source->format->has_records));
        WF_TRY(source->format->next(reader));
        if (reader->record.bytes)
            break;
        WF_TRY(finish_file(reader, source));
    }
    return WEFT_OK;
}

void wf_reader_close(wf_reader *reader) {
    if (reader->state)
        reader->sources->items[reader->record.source].format->release(reader->state);
    reader->state = NULL;
    wf_stream_close(&reader->stream);
}

int wf_reader_percent(const wf_reader *reader) {
    int64_t bytes = reader->bytes_before + reader->stream.input.bytes_read;
    return (int)wf_min(100 * bytes / reader->sources->bytes, 100);
}

weft_status wf_record_parse(json_t **fields, const wf_record *record, const wf_sources *sources,
                            const wf_columns *columns) {
    const wf_format *format = sources->items[record->source].format;
    *fields = NULL;
    if (record->is_fault)
        return wf_fail(WEFT_ERROR_FORMAT, "%.*s", (int)record->length, record->bytes);
    if (format->has_records &&
        wf_utf8_valid_length((wf_bytes){record->bytes, record->length}) < record->length)
        return wf_fail(WEFT_ERROR_FORMAT, "not valid UTF-8; " WF_NOT_UTF8);
    return format->parse(fields, record, columns);
}

weft_status wf_record_settle(weft_status status, wf_remarks *remarks, const wf_record *record,
                             const wf_sources *sources) {
    if (status == WEFT_OK)
        return WEFT_OK;
    if (record->item > 0)
        wf_error_prefix("item %" PRId64 " of the array", record->item);
    if (status != WEFT_ERROR_FORMAT || !sources->items[record->source].format->has_records)
        return wf_record_blame(status, sources, record->source, record->line);
    if (sources->skips_bad_records) {
        wf_remarks_add_skipped(remarks, record, weft_last_error());
        return WEFT_OK;
    }
    char reason[WF_MESSAGE_SIZE];
    snprintf(reason, sizeof reason, "%s", weft_last_error());
    wf_error_set("%s (data.bad_records=skip would leave such records out)", reason);
    return wf_record_blame(status, sources, record->source, record->line);
}

weft_status wf_record_blame(weft_status status, const wf_sources *sources, size_t source,
                            int64_t line) {
    if (status == WEFT_OK)
        return WEFT_OK;
    const wf_source *file = &sources->items[source];
    return wf_fail_within(status, "%s, %s %" PRId64, file->path, file->format->unit, line);
}
