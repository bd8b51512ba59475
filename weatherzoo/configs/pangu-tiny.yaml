# A small Pangu-Weather for two CPU cores. It takes the variables and levels that the data has.
format_version: 1
model:
  name: pangu
  dim: 64
  patch: [2, 3, 3]
  window: [2, 4, 6]
  depths: [2, 1, 1, 2]
  heads: [2, 4, 4, 2]
  mlp_ratio: 2
  drop_path: 0
  residual: true
  clock: [day]
  local_start: true
task:
  step: 6h
  frames: 2
loss:
  name: mse
  area_weights: true
  scale_by_change: true
optimizer:
  name: adamw
  learning_rate: 3e-3
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup: 0.05
  clip: 1
training:
  steps: 1500
  batch_size: 4
  checkpoint_every: 250
  roll: true
  multi_step: {0.9: 2}
  average: 0.99
