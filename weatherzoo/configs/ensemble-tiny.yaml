# Turns a trained pangu-tiny or fengwu-tiny into an ensemble. Name it with --from MODEL --adapt.
format_version: 1
model:
  noise: 32
loss:
  name: crps
  members: 2
  alpha: 1
  step_power: 0.5
  area_weights: true
  scale_by_change: true
optimizer:
  name: muon
  learning_rate: 1e-3
  new_learning_rate: 4e-3
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup: 0.03
  hold: 0.3
  clip: 1
training:
  steps: 400
  batch_size: 1
  checkpoint_every: 100
  multi_step: {0: 2, 0.4: 4, 0.85: 8}
  average: 0.98
