# Fine-tunes the backbone's last four blocks. Each trial takes a whole GPU where there is one.
#   dcbm sweep DATASET --config tune/finetune.yaml [--finetune all]
trials: 16
space:
  alpha: {low: 0.3, high: 3, log: true}
  beta: {low: 0.03, high: 1, log: true}
  learning_rate: {low: 5e-4, high: 4e-3, log: true}
  backbone_rate_factor: {low: 0.003, high: 0.3, log: true}
train:
  finetune: 4
  epochs: 15
early_stopping:
  first: 0.2
  keep_one_in: 2
selection:
  finalists: 2
  seeds: 2
resources:
  checkpoint_seconds: 120
