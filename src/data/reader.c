#include "data/reader.h"

#include "base/memory.h"

#include <inttypes.h>

static weft_status finish_file(wf_reader *reader, const wf_source *source) {
    if (reader->sources->digested &&
        !wf_digest_equal(source->digest, wf_hasher_digest(reader->stream.hasher)))
        return wf_fail(WEFT_ERROR_IO,
                       "%s changed while it was being read; wait until it is complete, then try "
                       "again",
                       source->path);
    reader->bytes_before += reader->stream.bytes_read;
    reader->record = (wf_record){.source = reader->record.source + 1};
    wf_stream_close(&reader->stream);
    return WEFT_OK;
}

weft_status wf_reader_next(wf_reader *reader) {
    while (reader->record.source < reader->sources->count) {
        const wf_source *source = &reader->sources->items[reader->record.source];
        if (!reader->stream.file.path)
            WF_TRY(wf_stream_open(&reader->stream, source->path));
        WF_TRY(source->format->next(&reader->record, &reader->stream, reader->cutter));
        if (reader->record.bytes)
            break;
        WF_TRY(finish_file(reader, source));
    }
    return WEFT_OK;
}

void wf_reader_close(wf_reader *reader) {
    wf_stream_close(&reader->stream);
}

int wf_reader_percent(const wf_reader *reader) {
    int64_t bytes = reader->bytes_before + reader->stream.bytes_read;
    return (int)wf_min(100 * bytes / reader->sources->bytes, 100);
}

weft_status wf_record_blame(weft_status status, const wf_sources *sources, size_t source,
                            int64_t line) {
    if (status == WEFT_OK)
        return WEFT_OK;
    return wf_fail_within(status, "%s, line %" PRId64, sources->items[source].path, line);
}
