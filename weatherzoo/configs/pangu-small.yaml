# The most skill for about eight minutes of one CPU thread, on a coarse grid with several levels.
# It takes the variables and levels that the data has. docs/skill.md says what each choice is worth.
format_version: 1
model:
  name: pangu
  dim: 96
  patch: [8, 3, 3]  # eight levels in one token
  merge_surface: true
  window: [2, 4, 8]
  depths: [2, 1, 1, 2]
  heads: [4, 4, 4, 4]
  mlp_ratio: 2
  drop_path: 0
  residual: true
  relax: true
  clock: [day, year]  # without the season, a polar night never ends in a long rollout
  mean_state: true
  local_start: true
task:
  step: 24h
  frames: 1
loss:
  name: l1
  area_weights: true
  scale_by_change: true
optimizer:
  name: muon
  learning_rate: 5e-3
  betas: [0.9, 0.95]
  weight_decay: 0.1
  warmup: 0.03
  hold: 0.5
  clip: 1
training:
  steps: 1600
  batch_size: 3
  checkpoint_every: 400
  multi_step: {0.85: 3}  # with shorter chains, the mean pressure drifts in a long rollout
  average: 0.99
