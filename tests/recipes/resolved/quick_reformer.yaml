version: 1
seed: 0
task:
  type: sequence
  tokens:
    type: pixels
    value_range: null
    fourth_band: null
    size: [32, 32]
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
  vocabulary: null
  model:
    type: shorten
    width: 64
    depth: 2
    heads: 2
    mlp_width: 128
    mlp_chunk: null
    attention:
    - type: local
      key_width: null
      value_width: null
      projections: per_head
      parallel_heads: null
      dropout: null
      memory: null
      forget: 1
      chunk: 32
      chunks_before: 1
    - type: lsh
      key_width: null
      value_width: null
      projections: per_head
      parallel_heads: null
      dropout: null
      memory: null
      forget: 1
      chunk: 32
      chunks_before: 1
      rounds: 2
      eval_rounds: null
      buckets: null
      causal: evaluation
    positions:
      type: axial
      shape: null
      widths: null
    activation: gelu
    dropout: 0.0
    norm_epsilon: 1.0e-06
    reversible: true
    factor: 3
    embedding_width: 48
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
  steps: 2000
  epochs: null
  scaled_epochs: null
  batch_size: 2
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
  clip_global_norm: 1.0
  skip_above_norm: null
  beta1: 0.9
  beta2: 0.98
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.005
  warmup: 5%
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
  max_examples: 256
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
  best: bits_per_token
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
