/* An adapter_config.json over real weights, and optionally the generation_config.json of its base.
 */
#include "fuzz.h"

#include "support/small_engine.h"

static void export_adapter(void) {
    small_config("\"num_hidden_layers\": 1, \"hidden_size\": 4, \"intermediate_size\": 4, "
                 "\"vocab_size\": 260");
    small_model_folder("base");
    weft_engine *engine = small_engine("model.path=base model.lora.rank=2");
    assert_ok(weft_engine_export_adapter(engine, "adapter"));
    assert_ok(weft_engine_close(engine));
}

static weft_status run(wf_bytes input) {
    fuzz_write("adapter/adapter_config.json", fuzz_take_part(&input));
    fuzz_write("base/generation_config.json", input);
    weft_engine *engine;
    WF_TRY(small_engine_try(&engine, "model.path=adapter"));
    const int32_t *prompt = &(int32_t){1};
    weft_generate_options options = {sizeof options, 1, &prompt, &(size_t){1}, .max_tokens = 2};
    weft_completion *completion;
    weft_status status = weft_engine_generate(&completion, engine, &options);
    weft_completion_free(completion);
    assert_ok(weft_engine_close(engine));
    return status;
}

const fuzz_target fuzz_adapter = {"adapter", run, export_adapter};
