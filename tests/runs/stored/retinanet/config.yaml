version: 1
seed: 0
task:
  type: retinanet
  backbone:
    type: resnet
    depth: null
    blocks: [1]
    block: null
    width: 4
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
      unbiased_moving_variance: false
    init:
      scale: 2.0
      fan: out
      distribution: normal
    zero_init_residual: false
  classes: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
  category_ids: null
  num_classes: 11
  image:
    size: [24, 24]
    interpolation: area
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  max_objects: 4
  detections:
    min_score: 0.05
    candidates: 500
    iou: 0.5
    count: 5
  augment:
    scale: [0.8, 1.25]
    flip: false
    vertical_flip: false
  levels: [2, 2]
  neck:
    width: 4
  anchors:
    size: 4.0
    scales: 1
    aspects: [1.0]
  norm:
    momentum: 0.9
    epsilon: 1.0e-05
    group_size: null
    unbiased_moving_variance: false
  activation: relu
  head:
    depth: 1
    width: 4
  matching:
    positive: 0.5
    negative: 0.4
  loss:
    alpha: 0.25
    gamma: 1.5
    huber_delta: 0.1
    class_weight: 1.0
    box_weight: 50.0
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
data:
  train:
    type: digit_scenes
    split: train
  validation:
    type: digit_scenes
    split: validation
  test:
    type: digit_scenes
    split: test
  extra: {}
  holdout: 0.0
  train_examples: 1258
  max_unreadable: 0.1
  workers: null
train:
  steps: 8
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
  type: sgd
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
  momentum: 0.9
  nesterov: false
  rate_in_momentum: false
schedule:
  type: cosine
  learning_rate: 0.01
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
