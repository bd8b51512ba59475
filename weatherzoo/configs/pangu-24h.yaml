# Pangu-Weather's 24 h model (Bi et al., 2023).
# docs/training.md lists where this departs from the paper.
format_version: 1
extends: pangu-6h
task:
  step: 24h
