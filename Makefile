PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tests run in two processes, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2

.PHONY: demo test lint test-manual test-download docs test-install test-lowest

demo: $(VENV)/core
	$(BIN)/python examples/demo.py

test: $(VENV)/dev
	$(PYTEST)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-manual: $(VENV)/dev
	$(PYTEST) -m "manual and not download"

test-download: $(VENV)/dev
	$(PYTEST) -m download

docs: $(VENV)/dev
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

test-install: $(VENV)/dev
	bash .ci/check-install $(BIN)/python

test-lowest:
	bash .ci/check-lowest $(PYTHON)

$(VENV)/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ $(VENV)/core
