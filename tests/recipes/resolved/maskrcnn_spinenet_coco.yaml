version: 1
seed: 0
task:
  type: mask_rcnn
  backbone:
    type: spinenet
    depth: 49
    width_scale: null
    output_width: null
    levels: [3, 7]
    stochastic_depth: 0.0
    activation: relu
    norm:
      momentum: 0.99
      epsilon: 0.001
      group_size: null
      unbiased_moving_variance: false
    init:
      scale: 1.0
      fan: in
      distribution: truncated_normal
  classes: null
  category_ids: null
  num_classes: 91
  image:
    value_range: null
    fourth_band: null
    size: [640, 640]
    interpolation: bilinear
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  round_pixels: false
  max_objects: 100
  excess_objects: refuse
  detections:
    min_score: 0.05
    candidates: 5000
    iou: 0.5
    count: 100
    fitted_count: null
  ap_min_score: 0.05
  augment:
    scale: [0.5, 2.0]
    flip: true
    vertical_flip: false
    policy: null
  levels: [3, 7]
  neck: null
  anchors:
    size: 3.0
    scales: 1
    aspects: [0.5, 1.0, 2.0]
  norm:
    momentum: 0.99
    epsilon: 0.001
    group_size: null
    unbiased_moving_variance: false
  activation: relu
  rpn:
    depth: 1
    width: 256
    separable: false
    matching:
      positive: 0.7
      negative: 0.3
    sample:
      count: 256
      positive_share: 0.5
    proposals:
      candidates: 2000
      min_score: 0.0
      min_size: 0.0
      iou: 0.7
      count: 1000
    eval_proposals:
      candidates: 1000
      min_score: 0.0
      min_size: 0.0
      iou: 0.7
      count: 1000
    huber_delta: 0.1111111111111111
    score_weight: 1.0
    box_weight: 1.0
  box_head:
    depth: 4
    width: 256
    separable: false
    dense_depth: 1
    dense_width: 1024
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
      count: 512
      positive_share: 0.25
    huber_delta: 1.0
    class_weight: 1.0
    box_weight: 1.0
    cascade: []
    ensemble: false
  masks:
    depth: 4
    width: 256
    separable: false
    upsampling: 2
    class_agnostic: false
    align:
      size: 14
      offset: 0.5
    count: 128
    stored_size: 112
    weight: 1.0
init:
  weights: null
  part: all
  reset_head: true
  resize_positions: bicubic
  inflate: centre
data:
  train:
    type: tfds_objects
    name: coco/2017
    split: train
    data_dir: null
    image_key: image
    label_key: objects/label
  validation:
    type: tfds_objects
    name: coco/2017
    split: validation
    data_dir: null
    image_key: image
    label_key: objects/label
  test: null
  extra: {}
  holdout: 0.0
  fold: null
  folds: 5
  group_by: null
  train_examples: 118287
  open_urls: true
  max_unreadable: 0.1
  workers: null
  worker_type: auto
train:
  steps: 162050
  epochs: null
  scaled_epochs: null
  batch_size: 256
  microbatches: 1
  precision: bfloat16
  matmul_precision: default
  deterministic: true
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
  kernel_l2_loss: 4.0e-05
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
  momentum: 0.9
  nesterov: false
  rate_in_momentum: true
schedule:
  type: stepwise
  learning_rate: 0.28
  warmup: 2000
  warmup_from: 0.0067
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  boundaries: [148160, 157420]
  factors: [0.1, 0.01]
  boundary_keeps_old_rate: true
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
  loss_bound: 1000000.0
  bound_from: 0
eval:
  every: 463
  batch_size: 8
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
  every: 463
  every_minutes: null
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
  best_is: null
  patience: null
log:
  every: 463
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
