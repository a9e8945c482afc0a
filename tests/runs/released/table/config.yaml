version: 1
seed: 0
task:
  type: ranking
  columns:
    label: null
    numeric: []
    categorical: []
    ignored: []
    time: null
    prepared: null
  numeric_inputs: null
  table_rows: null
  min_count: 10
  unknown_ids: error
  scaling: standard
  bins: 3
  embedding_width: 4
  embedding_deviation: 0.01
  bottom_mlp: [4]
  interaction:
    type: dot
    self_interaction: false
    full_matrix: false
  bottom_to_top: true
  top_mlp: [8, 1]
  dropout: 0.1
  loss:
    type: binary_cross_entropy
    label_smoothing: 0.0
  auc_thresholds: null
  features:
    label: clicked
    numeric:
    - name: price
      mean: 3.7776
      deviation: 0.815
      edges: [39.63, 72.51]
    categorical:
    - name: day
      rows: 9
      frequent: swYkGjDh2ic09tZdlL1CoZjam7awXD3D++OXxabRRdY=
    - name: city
      rows: 4
      frequent: SPURM4qR/mHTn4OF
    - name: user_id
      rows: 10
      frequent: Kw5dFDExlirCjLN9bQeYhISg2cRmlh3LCR+o1/VyAvJhWE79
    order: [id, day, price, city, user_id, clicked]
    prepared: false
    bins: 3
    min_count: 10
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: table
    files: [/tmp/data/shop.csv]
  validation: null
  test: null
  extra: {}
  holdout: 0.1
  train_examples: 180
  max_unreadable: 0.1
  workers: null
train:
  steps: 12
  epochs: null
  batch_size: 4
  microbatches: 1
  precision: float32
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
  rate_scales: []
  clip_value: null
  clip_tensor_norm: null
  clip_global_norm: null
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
    learning_rate: 2.0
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
  batch_size: 4096
  precision: null
  max_examples: null
  sets: null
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
  every: 1
  tensorboard: false
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
