# A first look: the default search space, with fewer and shorter trials, and no reruns.
#   dcbm sweep DATASET --config tune/quick.yaml
trials: 8
train:
  epochs: 12
selection:
  seeds: 1
