#include "scenarios.h"

#include "base/memory.h"
#include "support/small_engine.h"

#include <stdio.h>

const scenario scenarios[] = {
    {"plain", "", "data.path=text.txt eval.fraction=0.2 eval.every=2", "model.path=work/exported"},
    {"lora_dpo", "",
     "model.path=base model.lora.rank=1 model.lora.targets=[v_proj] train.objective=dpo "
     "data.path=pairs.jsonl eval.path=pairs.jsonl data.seq_len=128",
     "model.path=work/run/adapter", .exports_twice = true},
    {"experts_soap",
     ", \"model_type\": \"qwen3_moe\", \"num_experts\": 2, \"num_experts_per_tok\": 2, "
     "\"moe_intermediate_size\": 2",
     "data.path=text.txt tokenizer.path=base optimizer.name=soap optimizer.precondition_start=1 "
     "optimizer.precondition_every=3",
     "model.path=work/exported"},
    {"grpo", "",
     "model.path=base train.objective=grpo data.path=prompts.csv eval.path=prompts.csv "
     "grpo.group_size=3 grpo.max_tokens=2 grpo.beta=0.1 reward.pattern=[@-~]",
     "model.path=work/exported"},
    {"generation", "", NULL, "model.path=base"},
};
const size_t scenario_count = WF_COUNT(scenarios);

void scenario_write_inputs(const scenario *chosen) {
    test_write("text.txt", "the cat sat on the mat, and the rat ate the hat; then the cat ate.\n");
    test_write("prompts.csv", "prompt,answer\nthe,cat\na,rat\n");
    test_write("pairs.jsonl",
               "{\"prompt\": \"a \", \"chosen\": \"cat\", \"rejected\": \"rat\"}\n"
               "{\"prompt\": [{\"role\": \"user\", \"content\": \"a\"}], \"chosen\": \"b\", "
               "\"rejected\": \"c\"}\n");
    char fields[512];
    snprintf(fields, sizeof fields,
             "\"num_hidden_layers\": 1, \"hidden_size\": 2, \"intermediate_size\": 2, "
             "\"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"head_dim\": 2, "
             "\"vocab_size\": 260%s",
             chosen->config);
    small_config(fields);
    small_model_folder("base");
}
