version: 1
seed: 0
task:
  type: classification
  backbone:
    type: resnet
    depth: 18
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
    padding: symmetric
    norm:
      momentum: 0.9
      epsilon: 1.0e-05
      group_size: null
      unbiased_moving_variance: true
    init:
      scale: 2.0
      fan: out
      distribution: normal
    zero_init_residual: false
  dropout: 0.0
  head_norm: null
  head_init:
    scale: 0.1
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
    size: [128, 128]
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
  round_pixels: false
  mix: null
  eval_transforms:
  - type: center_crop
    fraction: 1.0
  top_k: [5]
  temperature: 1.0
init:
  weights: hf:timm/resnet18.a1_in1k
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
  steps: 750
  epochs: null
  scaled_epochs: null
  batch_size: 32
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
  weight_decay: 0.01
  decay_mode: decoupled
  decay_scales:
  - pattern: .*norm.*
    scale: 0.0
  kernel_l2_loss: 0.0
  kernel_l2_exempt: []
  decay_after_update: null
  frozen: [.*/(mean|variance), backbone/stem]
  freeze_statistics: false
  layer_decay: 1.0
  rate_scales:
  - pattern: head
    scale: 5.0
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
  learning_rate: 0.0007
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
  every: 10%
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
