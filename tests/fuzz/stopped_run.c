#include "stopped_run.h"

#include "support/small_engine.h"

weft_settings *stopped_run_make(void) {
    test_write("pairs.jsonl", "{\"prompt\": \"a\", \"chosen\": \"cat\", \"rejected\": \"at\"}\n"
                              "{\"prompt\": \"b\", \"chosen\": \"t\", \"rejected\": \"rat\"}\n");
    small_config("\"num_hidden_layers\": 1, \"hidden_size\": 2, \"intermediate_size\": 2, "
                 "\"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"head_dim\": 2, "
                 "\"vocab_size\": 258");
    weft_settings *settings = small_settings(
        "run.dir=work/run data.path=pairs.jsonl data.cache_dir=work/cache data.seq_len=12 "
        "train.objective=dpo train.batch_size=1 train.steps=2 train.stop_at=1");
    assert_ok(weft_train(NULL, settings, NULL));
    assert_ok(weft_settings_set(settings, "train.stop_at", NULL));
    return settings;
}
