# Each target sets up what it needs in .venv. For a GPU: make demo EXTRAS=cuda
PYTHON ?= python3
EXTRAS ?=
BIN := .venv/bin

.PHONY: demo test test-slow lint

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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
