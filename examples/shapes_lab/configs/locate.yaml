# This package's own task, on the same backbone and source.
task:
  type: shapes_lab.task:Locate
  backbone: {type: shapes_lab.backbone:PlainNet, width: 16}
data:
  train: {type: shapes_lab.source:Shapes, count: 960}
  validation: {type: shapes_lab.source:Shapes, count: 90, seed: 1}
callbacks:
  - {type: shapes_lab.callback:Milestones, score: hits, levels: [0.5, 0.9]}
train: {steps: 120, batch_size: 16}
optimizer: {type: adam}
schedule: {type: cosine, learning_rate: 0.01}
eval: {every: 25%}
