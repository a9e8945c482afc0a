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
  numeric_inputs: 13
  table_rows: [39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10,
    2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36]
  min_count: null
  unknown_ids: error
  scaling: log
  bins: 0
  embedding_width: 8
  pooling: mean
  embedding_l2: 0.0
  embedding_deviation: null
  bottom_mlp: [64, 32, 8]
  interaction:
    type: dot
    self_interaction: false
    full_matrix: true
  bottom_to_top: true
  top_mlp: [64, 32, 1]
  dropout: 0.0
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
  train: null
  validation: null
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
  steps: 512108
  epochs: null
  scaled_epochs: null
  batch_size: 16384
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
  epsilon: 1.0e-07
  epsilon_before_correction: true
  first_update: 1
schedule:
  type: constant
  learning_rate: 0.001
  warmup: 0
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
embeddings:
  optimizer: sgd
  schedule:
    type: polynomial
    learning_rate: 10.0
    warmup: 8000
    warmup_from: 0.0
    warmup_power: null
    min_rate: 0.01
    time_decay: 0.0
    float32_step: false
    first_step: 0
    decay_start: 70000
    decay_length: 30000
    final_factor: 0.0
    power: 2.0
    cycle: false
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
  every: 256054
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
  every: null
  every_minutes: 15.0
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
  best_is: null
  patience: null
log:
  every: 1000
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
