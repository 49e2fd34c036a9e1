#include "fuzz.h"

#include "io/file.h"
#include "io/path.h"
#include "text/template/value.h"

extern const fuzz_target fuzz_checkpoint, fuzz_delta, fuzz_model, fuzz_records, fuzz_report,
    fuzz_request, fuzz_safetensors, fuzz_settings, fuzz_sync, fuzz_template, fuzz_tokenizer;

const fuzz_target *const fuzz_targets[] = {
    &fuzz_checkpoint,  &fuzz_delta,    &fuzz_model, &fuzz_records,  &fuzz_report,   &fuzz_request,
    &fuzz_safetensors, &fuzz_settings, &fuzz_sync,  &fuzz_template, &fuzz_tokenizer};
const size_t fuzz_target_count = WF_COUNT(fuzz_targets);

weft_status fuzz_run(const fuzz_target *target, wf_bytes input) {
    wf_error_set("%s", "");
    weft_status status = target->run(input);
    if (status != WEFT_OK &&
        (!weft_last_error()[0] || status == WEFT_ERROR_INTERNAL || status == WEFT_ERROR_MEMORY))
        fail_msg("status %d is no proper refusal: %s", status, weft_last_error());
    return status;
}

wf_bytes fuzz_take_part(wf_bytes *input) {
    wf_bytes part = *input, divider = wf_bytes_of(FUZZ_DIVIDER);
    size_t at = part.data ? wf_bytes_find(part, divider, 0) : SIZE_MAX;
    *input = (wf_bytes){0};
    if (at == SIZE_MAX)
        return part;
    *input = (wf_bytes){part.data + at + divider.length, part.length - at - divider.length};
    return (wf_bytes){part.data, at};
}

void fuzz_write(const char *path, wf_bytes part) {
    if (!part.data) {
        assert_ok(wf_path_remove(path));
        return;
    }
    wf_file file;
    assert_ok(wf_file_open(&file, path, WF_FILE_CREATE));
    assert_ok(wf_file_write(&file, part.data, part.length));
    wf_file_close(&file);
}
