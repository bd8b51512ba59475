# FengWu (Chen et al., 2023), trained one step ahead. fengwu-replay is its second phase.
# docs/training.md lists where this departs from the paper.
format_version: 1
model:
  name: fengwu
  dim: 192
  patch: [4, 4]
  window: [2, 6, 12]
  depths: [2, 6, 6]
  heads: [6, 12]
  drop_path: 0.2
  log_variance: true
task:
  step: 6h
  frames: 2
  surface: [u10, v10, t2m, msl]
  upper: [z, q, u, v, t]
  levels: [1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100, 125, 150, 175, 200, 225, 250, 300, 350,
           400, 450, 500, 550, 600, 650, 700, 750, 775, 800, 825, 850, 875, 900, 925, 950, 975, 1000]
  static: []
loss:
  name: nll
optimizer:
  name: adamw
  learning_rate: 5e-4
  betas: [0.9, 0.9]
  weight_decay: 0.01
  warmup: 0.01
training:
  steps: 42200  # 25 epochs of 6-hourly data from 1979 to 2015
  batch_size: 32
  micro_batch: 1
  checkpoint_every: 1000
  recompute_activations: true
