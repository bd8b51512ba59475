# The FengWu that its authors released, with the sizes and the recipe of their training code.
# docs/training.md lists where this departs from them, and gives their second phase.
format_version: 1
extends: fengwu
model:
  name: fengwu-released
  dim: 96
  depths: [2, 2, 2]
  heads: [3, 6, 6]
  fuser_dim: 1152
  fuser_depths: [4, 8]
  fuser_heads: 6
  patch: [2, 2]
  window: [6, 12]
  drop_path: null  # this network has none
task:
  levels: [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
data:
  workers: 2
optimizer:
  warmup: 0
training:
  steps: 44500  # 25 epochs of 6-hourly data from 1979 to 2017
