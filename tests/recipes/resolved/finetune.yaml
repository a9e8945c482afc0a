version: 1
seed: 0
task:
  type: classification
  backbone:
    type: efficientnet
    width_scale: 1.0
    depth_scale: 1.0
    stochastic_depth: 0.0
    stochastic_depth_ramp: blocks
    padding: symmetric
    norm:
      momentum: 0.9
      epsilon: 1.0e-05
      group_size: null
      unbiased_moving_variance: false
    init:
      scale: 2.0
      fan: out
      distribution: normal
    depthwise_init: null
    idle_top: false
    model: b0
    activation: null
    se_ratio: 0.25
    se_activation: null
  dropout: 0.0
  head_norm: null
  head_init:
    scale: 0.01
    fan: in
    distribution: normal
  head_bias: 0.0
  heteroscedastic: null
  gaussian_process: null
  spectral_norm: null
  batch_ensemble: null
  dropout_samples: null
  classes: null
  num_classes: null
  label_offset: 0
  label_indices: null
  multi_label: false
  loss:
    type: softmax_cross_entropy
    label_smoothing: 0.0
  loss_weight: 1.0
  class_weights: null
  image:
    value_range: null
    fourth_band: null
    size: [160, 160]
    interpolation: area
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  augment:
  - type: random_resized_crop
    area: [0.7, 1.0]
    aspect: [0.75, 1.3333333333333333]
    uniform_in: area
    attempts: 10
    resize: true
  round_pixels: true
  mix: null
  eval_transforms:
  - type: resize_and_crop
    fraction: 1.0
    filter: bilinear
    keep_aspect: true
    odd_margin: round
  top_k: [5]
  temperature: 1.0
init:
  weights: hf:timm/efficientnet_b0.ra_in1k
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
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
  fold: null
  folds: 5
  group_by: null
  train_examples: null
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: null
  epochs: null
  scaled_epochs: 5.0
  batch_size: 16
  microbatches: 1
  precision: float32
  matmul_precision: default
  deterministic: true
  loss_scale: dynamic
  initial_loss_scale: 32768.0
  loss_scale_growth: 2000
  remat: false
  steps_per_dispatch: 1
optimizer:
  type: adamw
  weight_decay: 0.05
  decay_mode: decoupled
  decay_scales:
  - pattern: .*kernel
    scale: 1.0
  - pattern: .*
    scale: 0.0
  kernel_l2_loss: 0.0
  kernel_l2_exempt: []
  decay_after_update: null
  frozen: []
  freeze_statistics: true
  layer_decay: 0.9
  rate_scales:
  - pattern: head
    scale: 10.0
  clip_value: null
  clip_tensor_norm: null
  clip_global_norm: 1.0
  skip_above_norm: null
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.0004
  warmup: 10%
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  decay_start: null
  decay_length: null
  final_factor: 0.0
  restart: false
embeddings: null
ema: null
mesh:
  model: 1
  fully_sharded: false
  rules:
  - pattern: .*kernel
    dimension: -1
recovery:
  max_retries: 0
  loss_bound: null
  bound_from: 0
eval:
  every: 25%
  batch_size: null
  precision: null
  max_examples: 5000
  sets: null
  ood: {}
  ood_measures: null
  corrupted: null
  soft_labels: {}
  few_shot:
    sets: {}
    shots: [1, 5, 10, 25]
    l2: [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]
    choose_l2_on: spare
    seed: 0
checkpoint:
  every: 10%
  every_minutes: null
  keep_last: 2
  keep_every: null
  keep_steps: []
  best: top1
  best_is: null
  patience: null
log:
  every: null
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
