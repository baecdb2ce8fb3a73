PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --reinstall-package capwise
# The example is copied into the environment when capwise is installed.
INSTALLED_FROM := pyproject.toml data/outcomes.parquet data/prices.csv data/recipes.py

.PHONY: demo test lint benchmark setup

demo: .venv/.installed
	$(BIN)/capwise demo --out out/demo

# Many tests wait on a server, so three workers are faster than two even on two cores.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/reference.py --check

benchmark: .venv/.installed-dev
	$(BIN)/python -m experiments.benchmark

setup: .venv/.installed-dev

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("capwise needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.installed: $(INSTALLED_FROM) | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: $(INSTALLED_FROM) | $(BIN)/uv
	$(INSTALL) --editable '.[embed,math,serve,cluster]' --group dev
	touch $@ .venv/.installed
