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
    formats: {}
    prepared: null
  numeric_inputs: null
  table_rows: null
  min_count: 10
  unknown_ids: error
  scaling: standard
  bins: 2
  embedding_width: 2
  embedding_deviation: 0.01
  bottom_mlp: [2]
  interaction:
    type: cross
    layers: 2
    rank: 2
    bias: true
    init:
      scale: 0.0019343532588748085
      fan: none
      distribution: truncated_normal
  bottom_to_top: true
  top_mlp: [4, 1]
  dropout: 0.2
  loss:
    type: binary_cross_entropy
    label_smoothing: 0.02
  auc_thresholds: null
  features:
    label: odd
    numeric:
    - name: ink0
      mean: 0.0442
      deviation: 0.383
      edges: []
    - name: ink1
      mean: 4.411
      deviation: 1.97
      edges: [176.0]
    - name: ink2
      mean: 6.8047
      deviation: 0.557
      edges: [1003.0]
    - name: ink3
      mean: 7.0786
      deviation: 0.295
      edges: [1227.0]
    - name: ink4
      mean: 7.09
      deviation: 0.294
      edges: [1243.0]
    - name: ink5
      mean: 6.7761
      deviation: 0.622
      edges: [1004.0]
    - name: ink6
      mean: 5.131
      deviation: 1.71
      edges: [288.0]
    - name: ink7
      mean: 0.498
      deviation: 1.43
      edges: []
    categorical:
    - name: shape0
      rows: 11
      frequent: CAAAAAwAAAAQAAAAGAAAABwAAAAeAAAAMAAAADgAAAA8AAAAPgAAAA==
      others: null
    - name: shape1
      rows: 20
      frequent: DAAAABAAAAAUAAAAGAAAABwAAAAeAAAAIAAAACQAAAAoAAAALAAAADAAAAA0AAAANgAAADgAAAA8AAAAPgAAAHAAAAB4AAAAfAAAAA==
      others: null
    - name: shape2
      rows: 27
      frequent: BAAAAAYAAAAIAAAADAAAABAAAAAUAAAAGAAAABwAAAAgAAAAJAAAACYAAAAoAAAALAAAADAAAAA0AAAANgAAADgAAAA8AAAARAAAAEgAAABgAAAAZAAAAGgAAABsAAAAcAAAAHgAAAA=
      others: null
    - name: shape3
      rows: 26
      frequent: BAAAAAgAAAAMAAAAEAAAABgAAAAcAAAAHgAAACAAAAAiAAAAJAAAACYAAAAoAAAALAAAADAAAAA0AAAANgAAADgAAAA8AAAAPgAAAGAAAABkAAAAZgAAAHAAAAB4AAAAfAAAAA==
      others: null
    - name: shape4
      rows: 24
      frequent: BAAAAAYAAAAIAAAADAAAABAAAAAYAAAAHAAAAB4AAAAgAAAAIgAAACQAAAAmAAAALAAAADAAAAA0AAAAOAAAADwAAAA+AAAAZgAAAGwAAAB4AAAAfAAAAH4AAAA=
      others: null
    - name: shape5
      rows: 22
      frequent: AgAAAAQAAAAGAAAACAAAAAwAAAAQAAAAGAAAABwAAAAiAAAAJAAAACYAAAAoAAAALAAAADAAAAAyAAAANAAAADYAAAA4AAAAPAAAAD4AAAB8AAAA
      others: null
    - name: shape6
      rows: 23
      frequent: BAAAAAYAAAAIAAAADAAAABAAAAAUAAAAFgAAABgAAAAcAAAAHgAAACIAAAAkAAAAJgAAACgAAAAsAAAAMAAAADIAAAA0AAAANgAAADgAAAA8AAAAPgAAAA==
      others: null
    - name: shape7
      rows: 15
      frequent: CAAAAAwAAAAOAAAAEAAAABgAAAAcAAAAHgAAAB8AAAAgAAAAMAAAADgAAAA8AAAAPgAAAD8AAAA=
      others: null
    order: []
    prepared: false
    bins: 2
    min_count: 10
    time: null
    formats: null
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
  group_by: null
  train_examples: 1258
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 8
  epochs: null
  scaled_epochs: null
  batch_size: 4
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
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.02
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
  optimizer: adagrad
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
ema:
  decay: 0.5
  ramp: true
  start: 0
  mean_until: 0
  buffers: true
  starts_from: weights
mesh:
  model: 1
  fully_sharded: true
  rules:
  - pattern: .*kernel
    dimension: -1
recovery:
  max_retries: 0
  loss_bound: null
  bound_from: 0
eval:
  every: null
  batch_size: 16
  precision: null
  max_examples: 16
  sets: null
checkpoint:
  every: null
  every_minutes: null
  keep_last: 1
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
