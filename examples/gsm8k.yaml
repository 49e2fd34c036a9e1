# Fine-tunes a small chat model on grade-school maths. Give it GSM8K's train.jsonl:
#   weft train examples/gsm8k.yaml data.path=train.jsonl run.dir=runs/full
#   weft train examples/gsm8k.yaml data.path=train.jsonl run.dir=runs/lora model.lora.rank=16
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
eval:
  fraction: 0.004
  every: 20
train:
  batch_size: 1 # a row of 1,024 tokens holds about five problems
  steps: 40
