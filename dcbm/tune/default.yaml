# What `dcbm sweep` searches unless a file says otherwise. The first trial is what `dcbm train` would train.
space:
  alpha: {low: 0.2, high: 5, log: true}
  beta: {low: 0.03, high: 1, log: true}
  learning_rate: {low: 1e-3, high: 8e-3, log: true}
  weight_decay: {low: 0.02, high: 1, log: true}
  implicit_dim: [32, 64, 128, 256]
