# Pangu-Weather with patches twice as wide: a quarter of the tokens.
# docs/training.md lists where this departs from the paper.
format_version: 1
extends: pangu-24h
model:
  patch: [2, 8, 8]
training:
  steps: 50000  # 100 epochs of daily data from 2007 to 2017
  batch_size: 8
  recompute_activations: false
