# Seedbed's classifier, with this package's backbone, loss, source and callback.
task:
  type: classification
  backbone: {type: shapes_lab.backbone:PlainNet, width: 16}
  loss: {type: shapes_lab.loss:Focal, gamma: 2}
  image: {size: 16}
  augment: [flip]
  eval_transforms: []
data:
  train: {type: shapes_lab.source:Shapes, count: 960}
  validation: {type: shapes_lab.source:Shapes, count: 90, seed: 1}
callbacks:
  - {type: shapes_lab.callback:Milestones, score: top1, levels: [0.5, 0.9]}
train: {steps: 120, batch_size: 16}
optimizer: {type: adam}
schedule: {type: cosine, learning_rate: 0.03}
eval: {every: 25%}
