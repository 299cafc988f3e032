# The paper's recipe: Inception-v3 fine-tuned end to end, its grid, and a refit on train plus validation. It needs GPUs.
#   dcbm sweep DATASET --config tune/paper-recipe.yaml
# The paper repeats the refit for each beta in 0, 0.01, 0.1, 1 and 10: add --setting beta=VALUE for another one.
# No validation rows are left to check the refitted model on, so promoting it needs --force.
search: grid
plain: true
backbone: torchvision/inception_v3
early_stopping: false
space:
  alpha: [0.005, 0.01, 0.05, 0.1, 0.5, 1]
  learning_rate: [0.001, 0.01]
  weight_decay: [4e-5, 4e-4]
train:
  beta: 0.1
  implicit_dim: 256
  finetune: all
  backbone_rate_factor: 1
  smallest_crop: 0.08
  optimizer: sgd
  schedule: step
  step_epochs: 20
  epochs: 100
  batch_size: 64
  refit: true
