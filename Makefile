PYTHON ?= python3
VENV ?= .venv
SHARED ?= ../shared
EXTRAS ?= test,flax
BIN := $(VENV)/bin
# The manual's programs, and the tests that lean most on what the libraries do.
QUICK := tests/test_docs.py tests/program tests/models tests/front_doors/test_spellings.py \
  tests/runtime/test_placement.py tests/methods/test_hierarchy.py tests/methods/test_feasibility.py

# Only the modules that are imported get compiled, once, where pip would compile them all.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install -q --no-compile
# Flax follows a release of JAX only after a while.
NEWEST := VENV=.venv-newest EXTRAS=test PYTHON=$$(tests/newest-python.sh)

.PHONY: install install-newest demo test thorough quick newest oldest device lint wheel benchmark

install: $(VENV)/installed

install-newest:
	$(MAKE) install $(NEWEST)

demo: $(VENV)/installed
	$(BIN)/lifted-jax infer examples/smokers.mln -e examples/smokers.db -q Smokes,Cancer

test: $(VENV)/installed
	$(BIN)/pytest -q -n 2

thorough: $(VENV)/installed
	$(BIN)/pytest -q -n 2 --thorough

quick: $(VENV)/installed
	$(BIN)/pytest -q -n 2 $(QUICK)

# The newest JAX needs a newer Python than the oldest that we support.
newest:
	$(MAKE) quick $(NEWEST)

# Each dependency at the least version that pyproject.toml allows.
oldest: $(VENV)/installed
	$(INSTALL) uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install -q --python .venv-oldest --resolution lowest-direct -e ".[test]"
	.venv-oldest/bin/pytest -q -n 2 $(QUICK)

# The tests whose numbers a device works out, and then its times beside the host's.
ON_DEVICE := tests/program tests/buckets/test_tensors.py tests/runtime/test_placement.py \
  tests/autodiff tests/layers tests/methods/test_messages.py tests/methods/test_slabs.py \
  tests/methods/test_belief_propagation.py tests/methods/test_sampling.py tests/methods/test_spectral.py
device: $(VENV)/installed
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -q -n auto --maxprocesses 12 $(ON_DEVICE)
	$(BIN)/python benchmarks/run.py $(SHARED) device.times

lint: $(VENV)/installed
	$(INSTALL) -e ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/pyright --pythonpath $(BIN)/python

wheel:
	PYTHON=$(PYTHON) tests/install.sh

benchmark: $(VENV)/installed
	$(INSTALL) -e ".[peers]"
	$(BIN)/python benchmarks/run.py $(SHARED) $(CASES)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e ".[$(EXTRAS)]"
	touch $@
