root: README
subtrees:
  - caption: Start
    entries:
      - file: docs/tutorial
      - file: examples/tour
      - file: docs/published
      - file: docs/doctor
  - caption: Get data
    entries:
      - file: docs/fetch
      - file: docs/era5
      - file: docs/variables
      - file: docs/tables
  - caption: Forecast
    entries:
      - file: docs/forecasting
      - file: docs/ensembles
      - file: docs/maps
      - file: docs/scores
      - file: docs/experiments
  - caption: Train
    entries:
      - file: docs/training
      - file: docs/fine-tuning
      - file: docs/weatherbench
      - file: docs/config
      - file: docs/gpu
  - caption: Program
    entries:
      - file: docs/python
      - file: docs/api/functions
      - file: docs/api/models
      - file: docs/earth-attention
      - file: docs/export
      - file: docs/earth2studio
  - caption: Judge it
    entries:
      - file: docs/skill
      - file: docs/performance
      - file: docs/checks
  - caption: Upgrade
    entries:
      - file: CHANGELOG
      - file: docs/migrating
  - caption: Develop
    entries:
      - file: CONTRIBUTING
      - file: docs/architecture
      - file: docs/goldens
