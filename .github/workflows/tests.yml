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
      # GitHub's own runners have no usable GPU, and there the next step shows as skipped.
      - name: Look for MPS
        id: mps
        if: runner.os == 'macOS'
        run: |
          if .venv/bin/python -c "import torch; torch.ones(1, device='mps').cpu()"; then
            echo "present=true" >> "$GITHUB_OUTPUT"
          fi
      - name: Check MPS
        if: steps.mps.outputs.present == 'true'
        run: .venv/bin/arraybridge check torch:mps
      - name: Test without make
        if: runner.os == 'Windows'
        shell: bash
        env:
          PYTHONUTF8: "1"
        run: |
          python -m pip install -r requirements-dev.txt
          python -m pytest -n 2 --dist worksteal
