#include "fuzz.h"

#include "io/file.h"
#include "io/path.h"
#include "text/template/value.h"

#include <stdlib.h>

extern const fuzz_target fuzz_adapter, fuzz_checkpoint, fuzz_damage, fuzz_delta, fuzz_metrics,
    fuzz_model, fuzz_records, fuzz_report, fuzz_request, fuzz_reward, fuzz_rollouts,
    fuzz_run_record, fuzz_safetensors, fuzz_settings, fuzz_suite, fuzz_sync, fuzz_template,
    fuzz_tokenizer;

const fuzz_target *const fuzz_targets[] = {
    &fuzz_adapter,  &fuzz_checkpoint, &fuzz_damage,      &fuzz_delta,    &fuzz_metrics,
    &fuzz_model,    &fuzz_records,    &fuzz_report,      &fuzz_request,  &fuzz_reward,
    &fuzz_rollouts, &fuzz_run_record, &fuzz_safetensors, &fuzz_settings, &fuzz_suite,
    &fuzz_sync,     &fuzz_template,   &fuzz_tokenizer};
const size_t fuzz_target_count = WF_COUNT(fuzz_targets);

void fuzz_check_refusal(weft_status status) {
    if (status != WEFT_OK &&
        (!weft_last_error()[0] || status == WEFT_ERROR_INTERNAL || status == WEFT_ERROR_MEMORY))
        fail_msg("status %d is no proper refusal: %s", status, weft_last_error());
}

weft_status fuzz_run(const fuzz_target *target, wf_bytes input) {
    setenv("HF_HUB_OFFLINE", "1", 0); /* since an input may name any model */
    wf_error_set("%s", "");
    weft_status status = target->run(input);
    fuzz_check_refusal(status);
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

char *fuzz_text_of(wf_bytes part) {
    char *text;
    assert_ok(wf_text_format(&text, "%.*s", (int)part.length, part.data ? part.data : ""));
    return text;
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
