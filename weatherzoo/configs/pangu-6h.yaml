# Pangu-Weather's 6 h model (Bi et al., 2023).
# docs/training.md lists where this departs from the paper.
format_version: 1
model:
  name: pangu
  dim: 192
  patch: [2, 4, 4]
  window: [2, 6, 12]
  depths: [2, 6, 6, 2]
  heads: [6, 12, 12, 6]
  drop_path: 0.2
task:
  step: 6h
  surface: [msl, u10, v10, t2m]
  upper: [z, q, t, u, v]
  levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
  static: [lsm, slt, geopotential_at_surface]
loss:
  name: l1
  weights: {z: 3.0, q: 0.6, t: 1.5, u: 0.77, v: 0.54, msl: 1.5, u10: 0.77, v10: 0.66, t2m: 3.0}
  surface_weight: 0.25
optimizer:
  name: adam
  learning_rate: 5e-4
  weight_decay: 3e-6
  warmup: 0
training:
  steps: 178000  # 100 epochs of hourly data from 1979 to 2017
  batch_size: 192
  micro_batch: 1
  checkpoint_every: 2000
  recompute_activations: true
