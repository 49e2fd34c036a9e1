# Weft's own suite; docs/check.md says how to run it and where its tolerances come from.
# The sentences in train.jsonl and test.jsonl were generated from a small grammar. Never edit them.
# prompts.jsonl has the starts of the first few.
version: 1

defaults:
  timeout: 300
  environment:
    OMPI_ALLOW_RUN_AS_ROOT: 1
    OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: 1
  settings:
    model.config: dense.json
    data: {path: train.jsonl, seq_len: 32}
    eval: {path: test.jsonl, every: 8}
    train: {steps: 16, batch_size: 6}
    optimizer: {lr: 3.0e-3, warmup_steps: 2}
    run.threads: 1

cases:
  dense:
    steps:
      - train
      - &test {eval: {settings: {data.path: test.jsonl}}}
    checks:
      - &losses {metric: [loss, eval_loss], same_as: baseline, relative: 1.0e-5}
      - &gradients {metric: grad_norm, same_as: baseline, relative: 1.0e-4}
      - {metric: eval.loss, same_as: baseline, relative: 1.0e-5}
      - {metric: [lr, tokens], same_as: baseline, relative: 1.0e-7}

  resume:
    steps:
      - train: {stop_at: 5}
      - resume: {stop_at: 11}
      - resume
      - *test
    checks:
      - {metric: [loss, eval_loss, grad_norm, eval.loss], same_as: dense}

  recompute:
    settings: {model.recompute: 1}
    checks: &as-dense
      - {metric: [loss, eval_loss, grad_norm], same_as: dense, relative: 1.0e-5}

  compile-off:
    settings: {model.compile: false}
    checks: *as-dense

  micro-batches:
    settings: {train.micro_batch_size: 4, run.threads: 2}
    checks: *as-dense

  # A difference in the last bit can send a value to the next level, so these have no baselines.
  bf16:
    settings: {model.precision: bf16}
    checks: &near-dense
      - {metric: [loss, eval_loss], same_as: dense, relative: 1.0e-2}

  int8:
    settings: {model.precision: int8}
    checks: *near-dense

  mesh-data:
    settings: {mesh.data: 2}
    checks: *as-dense

  mesh-fsdp:
    settings: {mesh.fsdp: 2}
    checks: *as-dense

  mesh-tensor:
    settings: {mesh.tensor: 2}
    checks: *as-dense

  mesh-sequence:
    settings: {mesh.sequence: 2}
    checks: *as-dense

  resume-on-another-mesh:
    steps:
      - train: {stop_at: 7, settings: {mesh.fsdp: 2}}
      - resume
    checks: *as-dense

  # Routing is not continuous: with other data or settings, rounding might send a token to another
  # expert. After changing them, see that the loads stay the same when the rate moves by 0.01%,
  # which is far more than rounding does.
  moe:
    settings: {model.config: moe.json}
    checks:
      - *losses
      - *gradients
      - {metric: [balance_loss, expert_load_max], same_as: baseline, relative: 1.0e-5}

  mesh-expert:
    like: moe
    settings: {mesh.expert: 2}
    checks:
      - {metric: [loss, eval_loss, grad_norm, balance_loss], same_as: moe, relative: 1.0e-5}

  lora:
    settings: {model.lora.rank: 4, optimizer.lr: 1.0e-2}
    checks: [*losses, *gradients]

  sgd:
    settings: {optimizer.name: sgd, optimizer.lr: 0.3}
    checks: [*losses, *gradients]

  muon:
    settings: {optimizer.name: muon}
    checks: [*losses, *gradients]

  shampoo:
    settings:
      optimizer: {name: shampoo, precondition_start: 4, precondition_every: 4}
    checks: [*losses, *gradients]

  soap:
    like: shampoo
    settings: {optimizer.name: soap}
    checks: [*losses, *gradients]

  mesh-diloco:
    settings: {mesh.diloco: 2, diloco.every: 4, diloco.lr: 0.7, diloco.momentum: 0.9}
    checks: [*losses, *gradients]

  # A difference in the last bit can send a value to the next of 255 levels.
  mesh-diloco-int8:
    like: mesh-diloco
    settings: {diloco.precision: int8}
    checks:
      - {metric: [loss, eval_loss], same_as: baseline, relative: 1.0e-4}
      - {metric: grad_norm, same_as: baseline, relative: 2.0e-3}

  # Sampling is not continuous either, so this run draws only about 200 tokens. Its loss is little
  # more than the KL term, a small difference of large numbers.
  grpo:
    settings:
      train: {objective: grpo, steps: 6, batch_size: 3}
      data.path: prompts.jsonl
      eval: {path: null, every: null}
      grpo: {group_size: 4, max_tokens: 3, beta: 0.1}
      reward.pattern: "[a-z]{2}"
    checks:
      - {metric: loss, same_as: baseline, relative: 1.0e-3, absolute: 1.0e-6}
      - *gradients
      - {metric: [reward, tokens, logprob_gap], same_as: baseline}
