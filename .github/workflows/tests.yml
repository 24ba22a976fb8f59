name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            pyproject.toml
            requirements-dev.txt
      - name: Lint, build the manual and test
        if: runner.os != 'Windows'
        run: .ci/run
      # A target that is named and absent fails, so this cannot pass without the GPU.
      - name: Check MPS
        if: runner.os == 'macOS'
        run: .venv/bin/arraybridge check torch:mps
      - name: Test without make
        if: runner.os == 'Windows'
        shell: bash
        env:
          PYTHONUTF8: "1"
        run: |
          python -m pip install -r requirements-dev.txt
          python -m pytest -n 2 --dist worksteal
