# Each target sets up what it needs in .venv. For a GPU: make demo EXTRAS=cuda
PYTHON ?= python3
EXTRAS ?=
BIN := .venv/bin

.PHONY: demo test test-slow lint gpu-check

demo: .venv/with-core $(EXTRAS:%=.venv/with-%)
	$(BIN)/python -m jaxlogit

# Idle BLAS threads would otherwise spin, and slow the other worker.
PYTEST := OPENBLAS_THREAD_TIMEOUT=10 $(BIN)/python -m pytest -n 2

test: .venv/with-test $(EXTRAS:%=.venv/with-%)
	$(PYTEST) -m "not slow"

test-slow: .venv/with-test $(EXTRAS:%=.venv/with-%)
	$(PYTEST) -m slow

.PHONY: gpu-report
gpu-report: .venv/with-test $(addprefix .venv/with-,$(or $(EXTRAS),cuda))
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Compiles for an H100, with no GPU. For some programs only: make gpu-check PROGRAMS="binary train"
# JAX loads any CUDA plugin that it finds, so this one has an environment of its own.
GPU_VENV := .venv/gpu-check

gpu-check: $(GPU_VENV)/installed
	$(GPU_VENV)/bin/python -m pytest --quiet tests/gpu/self_tests.py
	$(GPU_VENV)/bin/python tests/gpu/check.py $(PROGRAMS)

$(GPU_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/pip install --quiet --editable ".[gpu-check]"
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
