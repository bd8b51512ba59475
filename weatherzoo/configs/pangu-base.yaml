# The recipe of pangu-small for WeatherBench 2 at 1.5°, sized for three days of one A100.
# Nobody has trained it at full size. docs/weatherbench.md has the commands and the arithmetic.
# All that decides its size and its time is stated here, even where pangu-small has the same.
format_version: 1
extends: pangu-small
model:
  name: pangu
  dim: 768
  patch: [13, 2, 2]  # all levels in one token
  merge_surface: false
  window: [2, 6, 12]
  depths: [2, 6, 6, 2]
  heads: [12, 24, 24, 12]
  mlp_ratio: 4
  drop_path: 0.1  # it sees each sample dozens of times
  clock: [day, year]
  mean_state: true
task:
  step: 24h
  frames: 2
  surface: [msl, u10, v10, t2m]
  upper: [z, q, t, u, v]
  levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
  static: [lsm, slt, geopotential_at_surface]
data:
  train: 1979/2018
  valid: 2019/2019  # so that 2020, WeatherBench 2's test year, stays unseen
optimizer:
  name: muon
  learning_rate: 1e-3
  weight_decay: 0.1
  warmup: 0.01
training:
  steps: 130000
  batch_size: 16
  micro_batch: 1
  checkpoint_every: 2500
  valid_lead: 24h
  multi_step: {0.9: 2, 0.97: 4}
  average: 0.999
  precision: bfloat16
  compile: true
