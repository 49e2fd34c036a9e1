# Reinforcement learning from reward alone. A model with random weights sees prompts like "304172=",
# and is rewarded for answering with the largest digit and then stopping. From the checkout:
#   weft train examples/grpo.yaml run.dir=runs/grpo
#   weft generate model.path=runs/grpo prompt=518203=
# docs/grpo.md shows the same run on two workers. grpo/make_task.py generated the files in grpo/.
model:
  config: examples/grpo/config.json
tokenizer:
  path: examples/grpo
data:
  path: examples/grpo/train.csv
  seq_len: 128
eval:
  path: examples/grpo/held-out.csv
train:
  objective: grpo
  batch_size: 16 # prompts
  steps: 300
grpo:
  group_size: 16
  max_tokens: 2
  beta: 0.02 # the starting model is nearly uniform, so this keeps every answer in play
reward:
  match: exact
optimizer:
  lr: 0.001
  warmup_steps: 10
  schedule: wsd
