# The paper's method and its whole grid, on cached features: 120 trials, none stopped early.
#   dcbm sweep DATASET --config tune/paper-grid.yaml
search: grid
plain: true
early_stopping: false
space:
  alpha: [0.005, 0.01, 0.05, 0.1, 0.5, 1]
  beta: [0, 0.01, 0.1, 1, 10]
  learning_rate: [0.001, 0.01]
  weight_decay: [4e-5, 4e-4]
train:
  implicit_dim: 256
  optimizer: sgd
  schedule: step
  step_epochs: 30
  epochs: 90
