/* A model's config.json. */
#include "fuzz.h"

#include <weft/model.h>

static weft_status run(wf_bytes input) {
    fuzz_write("config.json", input);
    weft_settings *settings;
    assert_ok(weft_settings_new(&settings));
    assert_ok(weft_settings_set(settings, "model.config", "./config.json"));
    weft_model *model;
    weft_model_info info = WEFT_INIT(weft_model_info);
    weft_status status;
    WF_CHECK(weft_model_open(&model, settings));
    assert_ok(weft_model_get_info(&info, model));
    assert_in_range(info.active_parameters, 1, info.parameters);
    assert_true(info.parameters > 0 && info.default_row_length > 0);
done:
    weft_model_close(model);
    weft_settings_free(settings);
    return status;
}

const fuzz_target fuzz_model = {"model", run};
