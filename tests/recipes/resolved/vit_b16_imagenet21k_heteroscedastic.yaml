version: 1
seed: 0
task:
  type: classification
  backbone:
    type: vit
    size: B
    width: null
    depth: null
    heads: null
    mlp_width: null
    patch: 16
    pooling: token
    registers: 0
    layer_scale: null
    gated_mlp: false
    levels: null
    representation: 768
    activation: gelu
    norm_epsilon: 1.0e-06
    dropout: 0.1
    hidden_dropout: null
    projection_dropout: null
    attention_dropout: 0.0
    stochastic_depth: 0.0
    fused_attention: true
    init:
      embedding:
        scale: 1.0
        fan: in
        distribution: truncated_normal
      attention:
        scale: 1.0
        fan: average
        distribution: uniform
      projection:
        scale: 1.0
        fan: average
        distribution: uniform
      mlp:
        scale: 1.0
        fan: average
        distribution: uniform
  dropout: 0.0
  head_norm: null
  head_init:
    scale: 1.0
    fan: in
    distribution: truncated_normal
  head_bias: 0.0
  heteroscedastic:
    factors: 50
    parameter_efficient: true
    temperature: 0.4
    samples: 1000
    eval_samples: null
    chunk: null
    diagonal_noise: per_class
    init:
      scale: 1.0
      fan: in
      distribution: truncated_normal
  gaussian_process: null
  spectral_norm: null
  batch_ensemble: null
  dropout_samples: null
  classes: null
  num_classes: 21843
  label_offset: 0
  label_indices: null
  multi_label: true
  loss:
    type: sigmoid_cross_entropy
    label_smoothing: 0.0002
    over_classes: sum
  loss_weight: 1.0
  class_weights: null
  image:
    value_range: null
    fourth_band: null
    size: [224, 224]
    interpolation: bilinear
    mean: [0.5, 0.5, 0.5]
    std: [0.5, 0.5, 0.5]
  augment:
  - type: random_resized_crop
    area: [0.05, 1.0]
    aspect: [0.75, 1.33]
    uniform_in: height
    attempts: 100
    resize: true
  - type: flip
    probability: 0.5
  round_pixels: false
  mix: null
  eval_transforms:
  - type: scale_and_crop
    fraction: 0.875
    keep_aspect: true
    position: centre
  top_k: [5]
  temperature: 1.0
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
  train_examples: 14094722
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: null
  epochs: 90.0
  scaled_epochs: null
  batch_size: 1024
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
  weight_decay: 0.03
  decay_mode: decoupled
  decay_scales: []
  kernel_l2_loss: 0.0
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
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: polynomial
  learning_rate: 0.001
  warmup: 10000
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  decay_start: null
  decay_length: null
  final_factor: 0.01
  power: 1.0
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
  best: null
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
