# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DEV = $(VENV)/.installed
DEMO = .venv-demo

.PHONY: demo test lint docs clean

demo: $(DEMO)/.installed
	$(DEMO)/bin/python examples/generate.py --explain --crosscheck

test: $(DEV)
	$(BIN)/python -m pytest -n 2 --dist worksteal
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/plugin examples/plugin/
	PYTHONPATH=$(VENV)/plugin $(BIN)/python -m pytest examples/plugin

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(DEV)
	$(BIN)/mkdocs build --strict

clean:
	rm -rf .venv $(DEMO) .asv site

$(DEMO)/.installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/python -m pip install --quiet -e ".[fast,examples]"
	touch $@

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

include benchmarks/targets.mk
