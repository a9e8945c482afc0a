version: 1
seed: 0
task:
  type: ranking
  columns:
    label: null
    label_type: null
    weight: null
    group: null
    numeric: []
    categorical: []
    lists: {}
    dates: []
    ignored: []
    time: auto
    formats: {}
    prepared: null
  positive: null
  numeric_inputs: null
  table_rows: null
  min_count: 10
  unknown_ids: error
  scaling: standard
  bins: 16
  embedding_width: 16
  pooling: mean
  embedding_l2: 0.0
  embedding_deviation: 0.01
  bottom_mlp: [64, 16]
  interaction:
    type: cross
    layers: 2
    rank: 32
    bias: true
    init:
      scale: 0.0019343532588748085
      fan: none
      distribution: truncated_normal
  bottom_to_top: true
  top_mlp: [64, 32, 1]
  dropout: 0.2
  loss:
    type: binary_cross_entropy
    label_smoothing: 0.0
  auc_thresholds: null
  ndcg_cutoff: null
  temperature: 1.0
  features: null
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: digit_rows
    split: train
  validation:
    type: digit_rows
    split: validation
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
  steps: null
  epochs: 5.0
  scaled_epochs: null
  batch_size: 64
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
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.0005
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
embeddings:
  optimizer: sgd
  schedule:
    type: cosine
    learning_rate: 0.3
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
  initial_accumulator: 0.1
  epsilon: 1.0e-07
  beta1: 0.9
  beta2: 0.999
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
  batch_size: 4096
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
  best: auc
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
