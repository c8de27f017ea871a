name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      - uses: actions/cache@v4
        with:
          path: ~/.cache/jaxlinear-tests
          key: compiled-${{ hashFiles('jaxlinear/**', 'tests/**') }}
          restore-keys: compiled-
      - run: .ci/run
