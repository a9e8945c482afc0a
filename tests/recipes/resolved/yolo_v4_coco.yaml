version: 1
seed: 0
task:
  type: yolo
  backbone:
    type: darknet
    blocks: [1, 2, 8, 8, 4]
    csp: true
    width: 32
    max_width: null
    first_stage: wide
    activation: mish
    padding: same
    norm:
      momentum: 0.99
      epsilon: 0.001
      group_size: null
      unbiased_moving_variance: true
    init:
      scale: 0.3333333333333333
      fan: in
      distribution: uniform
  classes: null
  category_ids: null
  num_classes: 80
  image:
    value_range: null
    fourth_band: null
    size: [416, 416]
    interpolation: area
    mean: [0.0, 0.0, 0.0]
    std: [1.0, 1.0, 1.0]
  round_pixels: false
  max_objects: 200
  excess_objects: refuse
  detections:
    min_score: 0.45
    candidates: 5000
    iou: 0.45
    count: 200
    fitted_count: null
  ap_min_score: 0.001
  letterbox: true
  augment:
    flip: true
    jitter: 0.0
    scale: [1.0, 1.0]
    translate: 0.1
    random_pad: false
    mosaic: null
    mixup: 0.0
    least_visible: 0.1
    drop_thin: true
    box_noise: 0.005
    hue: 0.3
    saturation: 1.25
    brightness: 1.1
    hsv_gains: [0.0, 0.0, 0.0]
  levels: [3, 5]
  neck:
    kind: pan
    width: null
    depth: 2
    pooled_depth: 1
    activation: leaky_relu
    padding: same
    norm:
      momentum: 0.99
      epsilon: 0.001
      group_size: null
      unbiased_moving_variance: true
    init:
      scale: 0.3333333333333333
      fan: in
      distribution: uniform
  anchors: [[12.0, 16.0], [19.0, 36.0], [40.0, 28.0], [36.0, 75.0], [76.0, 55.0], [72.0, 146.0], [142.0,
      110.0], [192.0, 243.0], [459.0, 401.0]]
  anchors_per_level: 3
  scale_xy: 1.0
  sizing: exponential
  prior_bias: true
  assignment:
    by: iou
    also_from: 0.213
    always_best: true
    neighbours: false
  loss:
    kind: darknet
    overlap: ciou
    box_weight: 0.07
    object_weight: 1.0
    class_weight: 1.0
    label_smoothing: 0.0
    ignore_from: 0.7
    darknet_gradient: true
    max_delta: null
    overlap_share: 1.0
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
  steps: 76800000
  epochs: null
  scaled_epochs: null
  batch_size: 1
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
  type: sgd
  weight_decay: 0.0
  decay_mode: coupled
  decay_scales: []
  kernel_l2_loss: 0.0005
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
  learning_rate: 4.078125e-05
  warmup: 64000
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: true
  first_step: 0
  boundaries: [25600000, 28800000]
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
  every: 10000
  batch_size: 1
  precision: null
  max_examples: 1000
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
  every: 10000
  every_minutes: null
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
  best_is: null
  patience: null
log:
  every: 8000
  tensorboard: true
callbacks: []
profile:
  steps: []
  processes: [0]
imported: null
