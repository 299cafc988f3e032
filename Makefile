PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
PAGE_TOOLS := node_modules/.package-lock.json

.PHONY: install demo test test-quick lint stub check-wheel

install: $(INSTALLED)

# Compiling every module of every package would take longer than the rest. Python compiles what it imports, and keeps
# that unless this variable is set.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/pip install --no-compile --constraint constraints.txt

$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

$(INSTALLED): $(RUNNABLE)
	$(PIP) -e '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true  # some packages ship files for other Pythons
	touch $@

$(PAGE_TOOLS): package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

demo: $(RUNNABLE)
	$(BIN)/dcbm demo

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) -m 'not slow'

lint: $(INSTALLED) $(PAGE_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	.ci/check-page

stub: $(INSTALLED)
	$(BIN)/python -P tests/support/stub.py

check-wheel: $(INSTALLED)
	.ci/check-wheel
