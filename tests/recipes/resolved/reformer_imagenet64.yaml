version: 1
seed: 0
task:
  type: sequence
  tokens:
    type: pixels
    value_range: null
    fourth_band: null
    size: [64, 64]
    channels: 3
    augment: []
    label: false
    pixel_weight: 0.01
    classes: null
  fields:
    text: null
    prompt: null
    separator: "\n"
    separator_id: null
    max_prompt: null
    max_text: null
  vocabulary: 256
  model:
    type: reformer
    width: 1024
    depth: 6
    heads: 8
    mlp_width: 4096
    mlp_chunk: null
    attention:
    - type: lsh
      key_width: 64
      value_width: null
      projections: per_head
      parallel_heads: 1
      dropout: 0.2
      memory: 12288
      forget: 256
      chunk: 128
      chunks_before: 1
      rounds: 2
      eval_rounds: null
      buckets: 192
      causal: evaluation
    positions:
      type: axial
      shape: [64, 64, 3]
      widths: [384, 384, 256]
    activation: gelu
    dropout: 0.0
    norm_epsilon: 1.0e-06
    reversible: true
  lora: null
  z_loss: 0.0
  loss_chunk: null
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: tfds
    name: downsampled_imagenet/64x64
    split: train
    data_dir: null
    image_key: image
    label_key: null
  validation:
    type: tfds
    name: downsampled_imagenet/64x64
    split: validation
    data_dir: null
    image_key: image
    label_key: null
  test: null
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
  steps: 500000
  epochs: null
  scaled_epochs: null
  batch_size: 8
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
  type: adam
  weight_decay: 0.0
  decay_mode: coupled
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
  beta2: 0.98
  epsilon: 1.0e-09
  epsilon_before_correction: false
  first_update: 2
schedule:
  type: inverse_sqrt
  learning_rate: 0.00034938562148434214
  warmup: 8000
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 1
  timescale: null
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
  every: 500
  batch_size: null
  precision: null
  max_examples: 512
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
  every: 500
  every_minutes: null
  keep_last: 2
  keep_every: 100000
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
