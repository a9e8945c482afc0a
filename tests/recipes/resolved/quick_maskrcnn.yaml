version: 1
seed: 0
task:
  type: mask_rcnn
  backbone:
    type: resnet
    depth: null
    blocks: [1, 1, 1]
    block: null
    width: 24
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
  classes: null
  category_ids: null
  num_classes: null
  image:
    value_range: null
    fourth_band: null
    size: [96, 96]
    interpolation: area
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  round_pixels: false
  max_objects: null
  excess_objects: refuse
  detections:
    min_score: 0.05
    candidates: 5000
    iou: 0.5
    count: null
    fitted_count: null
  ap_min_score: 0.05
  augment:
    scale: [0.8, 1.25]
    flip: false
    vertical_flip: false
    policy: null
  levels: [3, 4]
  neck:
    kind: fpn
    width: 64
    separable: false
    repeats: 5
    merge_width: null
  anchors:
    size: 2.0
    scales: 2
    aspects: [0.5, 1.0, 2.0]
  norm:
    momentum: 0.9
    epsilon: 1.0e-05
    group_size: null
    unbiased_moving_variance: false
  activation: relu
  rpn:
    depth: 1
    width: 64
    separable: false
    matching:
      positive: 0.7
      negative: 0.3
    sample:
      count: 128
      positive_share: 0.5
    proposals:
      candidates: 200
      min_score: 0.0
      min_size: 0.0
      iou: 0.7
      count: 100
    eval_proposals:
      candidates: null
      min_score: 0.0
      min_size: 0.0
      iou: 0.7
      count: null
    huber_delta: 0.1111111111111111
    score_weight: 1.0
    box_weight: 1.0
  box_head:
    depth: 0
    width: 256
    separable: false
    dense_depth: 2
    dense_width: 256
    class_agnostic: false
    align:
      size: 7
      offset: 0.5
    matching:
      positive: 0.5
      negative: 0.5
    least_background_iou: 0.0
    propose_objects: true
    sample:
      count: 48
      positive_share: 0.25
    huber_delta: 1.0
    class_weight: 1.0
    box_weight: 1.0
    cascade: []
    ensemble: false
  masks:
    depth: 2
    width: 32
    separable: false
    upsampling: 2
    class_agnostic: false
    align:
      size: 14
      offset: 0.5
    count: 12
    stored_size: 56
    weight: 1.0
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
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
  fold: null
  folds: 5
  group_by: null
  train_examples: null
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 1000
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
  weight_decay: 0.05
  decay_mode: decoupled
  decay_scales:
  - pattern: .*(norm.*|bias)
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
  clip_global_norm: 5.0
  skip_above_norm: null
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: cosine
  learning_rate: 0.002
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
  max_examples: 250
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
  best: ap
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
