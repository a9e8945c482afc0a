version: 1
seed: 0
task:
  type: detr
  backbone:
    type: resnet
    depth: 50
    blocks: null
    block: null
    width: 64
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
  num_classes: 92
  image:
    value_range: null
    fourth_band: null
    size: [1333, 1333]
    interpolation: antialiased
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  round_pixels: true
  max_objects: null
  excess_objects: refuse
  detections:
    min_score: 0.05
    candidates: 5000
    iou: 1.0
    count: null
    fitted_count: null
  ap_min_score: 0.0
  shortest_side: 800
  mask_backbone: true
  augment:
    scale: [0.6, 1.0]
    flip: true
    vertical_flip: false
    policy: null
    crop: 0.5
  transformer:
    queries: 100
    width: 256
    heads: 8
    mlp_width: 2048
    encoder_layers: 6
    decoder_layers: 6
    activation: relu
    norm_between_layers: false
    dropout: 0.1
    attention_dropout: 0.1
    hidden_dropout: 0.1
  unused_outputs: []
  matching:
    class_cost: 1.0
    box_cost: 5.0
    giou_cost: 2.0
  loss:
    class_weight: 1.0
    no_object_weight: 0.1
    box_weight: 5.0
    giou_weight: 2.0
    auxiliary: true
init:
  weights: hf:timm/resnet50.a1_in1k
  part: backbone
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
  steps: null
  epochs: 300.0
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
  type: adamw
  weight_decay: 0.0001
  decay_mode: decoupled
  decay_scales: []
  kernel_l2_loss: 0.0
  kernel_l2_exempt: []
  decay_after_update: null
  frozen: [backbone/(stem|stage0), backbone/.*/norm\d*]
  freeze_statistics: false
  layer_decay: 1.0
  rate_scales:
  - pattern: backbone
    scale: 0.1
  clip_value: null
  clip_tensor_norm: null
  clip_global_norm: 0.1
  skip_above_norm: null
  beta1: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  epsilon_before_correction: false
  first_update: 1
schedule:
  type: stepwise
  learning_rate: 0.0001
  warmup: 0
  warmup_from: 0.0
  warmup_power: null
  min_rate: 0.0
  time_decay: 0.0
  float32_step: false
  first_step: 0
  boundaries: [200 epochs]
  factors: [0.1]
  boundary_keeps_old_rate: false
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
  every: 1848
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
  every: 1848
  every_minutes: null
  keep_last: 5
  keep_every: null
  keep_steps: []
  best: null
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
