version: 1
seed: 0
task:
  type: classification
  backbone:
    type: resnet
    depth: null
    blocks: [1]
    block: null
    width: 2
    stem: small
    stem_pool: null
    shortcut: strided
    se_ratio: 0.0
    stochastic_depth: 0.0
    activation: relu
    padding: symmetric
    norm:
      momentum: 0.9
      epsilon: 1.0e-05
    init:
      scale: 2.0
      fan: out
      distribution: normal
    zero_init_residual: false
  dropout: 0.1
  head_init:
    scale: 1.0
    fan: in
    distribution: normal
  classes: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
  num_classes: 10
  loss:
    type: softmax_cross_entropy
    label_smoothing: 0.1
  class_weights: null
  image:
    size: [8, 8]
    interpolation: area
    mean: [0.3, 0.3, 0.3]
    std: [0.4, 0.4, 0.4]
  augment:
  - type: pad_and_crop
    pixels: 1
    fill: black
  eval_transforms: []
  top_k: [5]
data:
  train:
    type: digits
    split: train
  validation:
    type: digits
    split: validation
  test:
    type: digits
    split: test
  extra: {}
  holdout: 0.0
  train_examples: 1258
  max_unreadable: 0.1
  workers: null
train:
  steps: 30
  epochs: null
  batch_size: 32
optimizer:
  type: adamw
  weight_decay: 0.0005
  decay_mode: decoupled
  decay_scales:
  - pattern: .*norm.*
    scale: 0.0
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
schedule:
  type: cosine
  learning_rate: 0.01
  warmup: 10%
  warmup_from: 0.0
  first_step: 0
  decay_start: null
  decay_length: null
  final_factor: 0.0
eval:
  every: 20
  batch_size: null
  max_examples: null
  sets: null
checkpoint:
  every: null
  keep_last: 2
  keep_every: null
log:
  every: 8
  tensorboard: false
