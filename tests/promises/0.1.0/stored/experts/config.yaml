version: 1
run:
  dir: "@STORED@/experts"
  device: cpu
  threads: 1
  profile: false
model:
  path: null
  config: "@STORED@/experts.json"
  preset: null
  revision: null
  precision: fp32
  compile: true
  recompute: 0
  export_dtype: fp32
  lora:
    rank: 0
    alpha: auto
    targets: null
    train_embeddings: false
tokenizer:
  path: null
data:
  path: "@STORED@/ids.jsonl"
  seq_len: 16
  packing: concat
  overlong: truncate
  bad_records: error
  shuffle: true
  cache_dir: null
  columns:
    text: null
    prompt: null
    completion: null
    messages: null
    chosen: null
    rejected: null
eval:
  path: null
  fraction: 0
  every: 0
train:
  objective: lm
  steps: 6
  epochs: null
  stop_at: 0
  seed: 0
  batch_size: 4
  micro_batch_size: auto
  max_inflight_computations: 2
  spike_factor: 0
  spike_window: 32
dpo:
  beta: 0.1
moe:
  balance_coef: 0.001
  z_coef: 0
grpo:
  group_size: 8
  max_tokens: auto
  temperature: 1
  top_p: 1
  scale_advantages: true
  beta: 0
  iterations: 1
  clip_low: 0.2
  clip_high: 0.2
  workers: null
  max_staleness: 1
  importance_cap: 2
  request_timeout: 600
  worker_patience: 300
reward:
  match: null
  pattern: null
  command: null
  timeout: 300
optimizer:
  name: adamw
  lr: 0.03
  beta1: 0.9
  beta2: 0.95
  eps: 1.0e-08
  weight_decay: 0.1
  grad_clip: 1
  schedule: cosine
  warmup_steps: 1
  final_lr_ratio: 0.1
  block_size: auto
  precondition_start: auto
  precondition_every: auto
mesh:
  data: 1
  fsdp: 1
  sequence: 1
  tensor: 1
  expert: 2
  diloco: 1
  keep_gathered: false
  timeout: 1800
diloco:
  every: 50
  lr: 1
  momentum: 0.5
  precision: fp32
checkpoint:
  every: auto
  keep: 2
sync:
  dir: null
  every: 1
  dtype: auto
  keep: 2
  listen: null
  sglang: null
  vllm: null
  reload_timeout: 300
