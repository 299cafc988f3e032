# What `dcbm sweep` searches unless a file says otherwise. The first trial is what `dcbm train` would train.
space:
  alpha: {low: 0.1, high: 10, log: true}
  beta: {low: 0.01, high: 1, log: true}
  learning_rate: {low: 5e-4, high: 8e-3, log: true}
  weight_decay: {low: 1e-4, high: 0.3, log: true}
  implicit_dim: [32, 64, 128, 256, 512]
