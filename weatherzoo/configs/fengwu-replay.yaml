# FengWu's second phase, for long leads. Pass --from the result of the fengwu preset, which
# supplies the sizes and the task. docs/training.md lists where this departs from the paper.
format_version: 1
model:
  name: fengwu
  log_variance: true
loss:
  name: nll
optimizer:
  name: adamw
  learning_rate: 5e-6
  betas: [0.9, 0.9]
  weight_decay: 0.01
  warmup: 0.01
training:
  steps: 40500  # 4 epochs of 6-hourly data from 1979 to 2015, each step with its five replays
  batch_size: 32
  micro_batch: 1
  checkpoint_every: 1000
  recompute_activations: true
replay:
  size: 100
  start: 0.5
  ratio: 5
  disk_gb: 320  # what 0.25° needs
