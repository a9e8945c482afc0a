version: 1
seed: 0
task:
  type: sequence
  tokens:
    type: subwords
    length: 16
    pad_id: null
    start_id: 0
    end_id: null
    stop_ids: []
    adds_start: true
    adds_end: true
    packing: documents
    tokenizer: null
    size: 270
    split_pattern: null
    newline: null
    sha256: e1636fcb89344e9a6975aa4f00ba52215a79c0ded08635624e0cfaa1b0b7ec51
  fields:
    text: null
    prompt: null
    separator: "\n"
    separator_id: null
    max_prompt: null
    max_text: null
  vocabulary: 270
  model:
    type: decoder
    width: 4
    depth: 1
    heads: 1
    mlp_width: 4
    mlp_chunk: null
    attention:
    - type: full
      key_width: null
      value_width: null
      projections: dense
      parallel_heads: null
      dropout: null
      memory: null
      forget: 1
    positions:
      type: rotary
      context: null
      base: 10000.0
      pairing: halves
      scaling: null
    activation: swish
    dropout: 0.0
    norm_epsilon: 1.0e-05
    kv_heads: null
    gated: true
    norm: rms
    post_norms: false
    qk_norm: null
    biases: []
    tied_embeddings: true
    init:
      scale: 0.0004
      fan: none
      distribution: normal
    scale_residual_init: true
    embedding_init:
      scale: 0.0004
      fan: none
      distribution: normal
    head_init: null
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
    type: text
    files: [/tmp/data/notes.txt]
    skip_binary: false
  validation: null
  test: null
  extra: {}
  holdout: 0.1
  fold: null
  folds: 5
  group_by: null
  train_examples: 175
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 4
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
  type: adamw
  weight_decay: 0.1
  decay_mode: decoupled
  decay_scales:
  - pattern: .*kernel|embedding/tokens
    scale: 1.0
  - pattern: .*
    scale: 0.0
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
  beta2: 0.99
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.05592
  warmup: 5%
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  decay_start: null
  decay_length: null
  final_factor: 0.05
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
  every: null
  batch_size: null
  precision: null
  max_examples: 240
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
  tensorboard: false
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
