version: 1
seed: 0
task:
  type: classification
  backbone:
    type: darknet
    blocks: [1, 2, 8, 8, 4]
    csp: false
    width: 32
    max_width: null
    first_stage: wide
    activation: mish
    padding: same
    norm:
      momentum: 0.99
      epsilon: 0.001
      group_size: null
      unbiased_moving_variance: false
    init:
      scale: 0.3333333333333333
      fan: in
      distribution: uniform
  dropout: 0.0
  head_norm: null
  head_init:
    scale: 1.0
    fan: in
    distribution: truncated_normal
  head_bias: 0.0
  heteroscedastic: null
  gaussian_process: null
  spectral_norm: null
  batch_ensemble: null
  dropout_samples: null
  classes: null
  num_classes: 1001
  label_offset: stored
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
    size: [256, 256]
    interpolation: bilinear
    mean: [0.0, 0.0, 0.0]
    std: [1.0, 1.0, 1.0]
  augment:
  - type: random_resized_crop
    area: [0.08, 1.0]
    aspect: [0.75, 1.3333333333333333]
    uniform_in: height
    attempts: 10
    resize: true
  - type: flip
    probability: 0.5
  round_pixels: false
  mix: null
  eval_transforms:
  - type: center_crop
    fraction: 0.875
  top_k: [5]
  temperature: 1.0
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: tfds
    name: imagenet2012
    split: train
    data_dir: null
    image_key: image
    label_key: label
  validation:
    type: tfds
    name: imagenet2012
    split: validation
    data_dir: null
    image_key: image
    label_key: label
  test: null
  extra: {}
  holdout: 0.0
  fold: null
  folds: 5
  group_by: null
  train_examples: 1281167
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 6400000
  epochs: null
  scaled_epochs: null
  batch_size: 16
  microbatches: 1
  precision: float16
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
  kernel_l2_loss: 0.0005
  kernel_l2_exempt: []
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
  nesterov: false
  rate_in_momentum: true
schedule:
  type: polynomial
  learning_rate: 0.0125
  warmup: 8000
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  decay_start: 0
  decay_length: 6392000
  final_factor: 0.001
  power: 4.0
  cycle: false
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
  loss_bound: 1000000.0
  bound_from: 0
eval:
  every: 10000
  batch_size: null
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
  every: 10000
  every_minutes: null
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
  best_is: null
  patience: null
log:
  every: 10000
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
