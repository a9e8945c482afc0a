version: 1
seed: 0
task:
  type: video
  backbone:
    type: resnet3d
    depth: 50
    blocks: null
    block: null
    width: 64
    stem_width: null
    stem: v0
    stem_pool: null
    shortcut: strided
    uniform_stages: false
    se_ratio: 0.0
    stochastic_depth: 0.0
    activation: relu
    padding: same
    norm:
      momentum: 0.9
      epsilon: 1.0e-05
      group_size: null
      unbiased_moving_variance: false
    init:
      scale: 1.0
      fan: in
      distribution: truncated_normal
    zero_init_residual: false
    stem_temporal_kernel: 5
    stem_temporal_stride: 2
    pool_temporal_stride: 2
    temporal_kernels: [[3, 3, 3], [3, 1, 3, 1], [3, 1, 3, 1, 3, 1], [1, 3, 1]]
    temporal_strides: [1, 1, 1, 1]
    self_gating: [true, true, true, true]
  dropout: 0.2
  head_norm: null
  head_init:
    scale: 0.0008333333333333335
    fan: none
    distribution: uniform
  head_bias: 0.0
  heteroscedastic: null
  gaussian_process: null
  spectral_norm: null
  batch_ensemble: null
  dropout_samples: null
  classes: null
  num_classes: 600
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
    size: [224, 224]
    interpolation: bilinear
    mean: [0.0, 0.0, 0.0]
    std: [1.0, 1.0, 1.0]
  augment:
  - type: random_resized_crop
    area: [0.49, 1.0]
    aspect: [0.5, 2.0]
    uniform_in: height
    attempts: 100
    resize: true
  - type: flip
    probability: 0.5
  round_pixels: false
  mix: null
  eval_transforms: []
  top_k: [5]
  temperature: 1.0
  clip:
    frames: 64
    stride: 1
    max_stride: null
  views:
    clips: 1
    crops: 1
    frames: 250
    stride: null
    size: null
    short_side: 256
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train: null
  validation: null
  test: null
  extra: {}
  holdout: 0.0
  fold: null
  folds: 5
  group_by: null
  train_examples: 366016
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 15708
  epochs: null
  scaled_epochs: null
  batch_size: 1024
  microbatches: 1
  precision: bfloat16
  matmul_precision: default
  deterministic: true
  loss_scale: dynamic
  initial_loss_scale: 32768.0
  loss_scale_growth: 2000
  remat: false
  steps_per_dispatch: 1
optimizer:
  type: sgd
  weight_decay: 0.0
  decay_mode: coupled
  decay_scales: []
  kernel_l2_loss: 0.0001
  kernel_l2_exempt: [.*/self_gate/kernel]
  decay_after_update: null
  frozen: []
  freeze_statistics: false
  layer_decay: 1.0
  rate_scales: []
  clip_value: null
  clip_tensor_norm: null
  clip_global_norm: null
  skip_above_norm: null
  momentum: 0.9
  nesterov: true
  rate_in_momentum: true
schedule:
  type: cosine
  learning_rate: 1.6
  warmup: 1785
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  decay_start: 0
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
  every: 357
  batch_size: 64
  precision: null
  max_examples: null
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
  every: 357
  every_minutes: null
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
  best_is: null
  patience: null
log:
  every: 357
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
