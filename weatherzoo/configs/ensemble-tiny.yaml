# Turns a trained pangu-tiny or fengwu-tiny into an ensemble. Name it with --from MODEL --adapt.
format_version: 1
model:
  noise: 32
loss:
  name: crps
  members: 2
  alpha: 1
  area_weights: true
  scale_by_change: true
optimizer:
  name: muon
  learning_rate: 1.5e-3
  new_learning_rate: 2e-2
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup: 0.03
  hold: 0.3
  clip: 1
training:
  steps: 300
  batch_size: 1
  checkpoint_every: 1000
  roll: true
  mirror: true
  multi_step: {0: 2, 0.5: 4}
  average: 0.98
