version: 1
cases:
  rerun:
    settings: {model.config: model.json, data.path: text.txt, data.seq_len: 16, train.steps: 3}
    checks:
      - {metric: [loss, grad_norm], same_as: baseline, relative: 1.0e-5}
