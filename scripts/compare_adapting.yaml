# The model and recipe of compare_adapting.py.
format_version: 1
model:
  name: pangu
  dim: 64
  patch: [2, 4, 4]
  window: [2, 5, 6]
  depths: [2, 1, 1, 2]
  heads: [4, 4, 4, 4]
  mlp_ratio: 2
  drop_path: 0
  residual: true
  clock: [day]
  mean_state: true
  local_start: true
task:
  step: 6h
  frames: 2
loss:
  name: mse
  area_weights: true
  scale_by_change: true
optimizer:
  name: muon
  learning_rate: 6e-3
  betas: [0.9, 0.95]
  weight_decay: 0.2
  warmup: 0.03
  hold: 0.7
  clip: 1
training:
  steps: 4000
  batch_size: 2
  checkpoint_every: 250
  roll: true
  mirror: true
  multi_step: {0.8: 2, 0.94: 4}
  average: 0.99
