version: 1
seed: 0
task:
  type: sequence
  tokens:
    type: text
    length: 32
    pad_id: null
    offset: 0
  vocabulary: null
  model:
    type: reformer
    width: 8
    depth: 1
    heads: 2
    mlp_width: 8
    mlp_chunk: null
    attention:
    - type: lsh
      key_width: null
      value_width: null
      projections: per_head
      parallel_heads: null
      dropout: null
      memory: null
      forget: 1
      chunk: 8
      chunks_before: 1
      rounds: 2
      buckets: null
      causal: true
    positions:
      type: axial
      shape: null
      widths: null
    activation: gelu
    dropout: 0.0
    norm_epsilon: 1.0e-06
    reversible: true
  loss_chunk: null
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: text
    files: [/tmp/data/notes.txt]
  validation: null
  test: null
  extra: {}
  holdout: 0.1
  train_examples: 125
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
  clip_global_norm: 1.0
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
  every: 25%
  batch_size: null
  precision: null
  max_examples: 256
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
