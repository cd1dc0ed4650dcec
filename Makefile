PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel benchmark

demo: .venv/installed
	$(BIN)/lifted-jax infer examples/smokers.mln -e examples/smokers.db -q Smokes,Cancer

test: .venv/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/pip install -q -e ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright --pythonpath $(BIN)/python

wheel:
	PYTHON=$(PYTHON) tests/install.sh

SHARED ?= ../shared
benchmark: .venv/installed
	$(BIN)/pip install -q -e ".[peers]"
	$(BIN)/python benchmarks/run.py $(SHARED) $(CASES)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[test]"
	$(BIN)/python -m compileall -q lifted_jax
	touch $@
