name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  TESTED_VERSIONS_ONLY: "1"

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        targets: [lint test, docs, test-lowest, check-release, check-earth2studio]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: contains(matrix.targets, 'test')
        run: sudo apt-get update -qq && sudo apt-get install -y -qq --no-install-recommends cdo
      - run: make ${{ matrix.targets }}
