# The most skill for about eight minutes of one CPU thread, on a coarse grid with several levels.
# It takes the variables and levels that the data has. docs/skill.md says what each choice is worth.
format_version: 1
model:
  name: pangu
  dim: 128
  patch: [8, 3, 3]
  window: [2, 4, 8]
  depths: [2, 1, 1, 2]
  heads: [4, 4, 4, 4]
  mlp_ratio: 2
  drop_path: 0
  residual: true
  clock: [day]
  mean_state: true
  local_start: true
task:
  step: 12h
  frames: 1
loss:
  name: mse
  area_weights: true
  scale_by_change: true
optimizer:
  name: muon
  learning_rate: 6e-3
  betas: [0.9, 0.95]
  weight_decay: 0.1
  warmup: 0.03
  hold: 0.5
  clip: 1
training:
  steps: 1500
  batch_size: 2
  checkpoint_every: 500
  multi_step: {0.8: 2, 0.94: 4}
  average: 0.99
