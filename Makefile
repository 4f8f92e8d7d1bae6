PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/base
	$(BIN)/python -m facedet_torch.evaluate

# Threads that spin while they wait would take the cores from the other workers.
test: .venv/dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry facedet_torch

benchmarks: .venv/dev
	$(BIN)/python -m pytest benchmarks --benchmark-json=benchmarks.json

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev,all,peers]'
	touch $@ .venv/base

# For the tests of the round trip through Label Studio and CVAT. Their libraries pin other versions of ours.
.venv/labelling:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q label-studio-sdk datumaro
