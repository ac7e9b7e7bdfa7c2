PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test check lint docs pages gpu-check

demo: $(VENV)/.for-demo
	$(BIN)/vestige demo --out demo-run

test: $(VENV)/.for-tests
	$(PYTEST)

check: lint
	$(PYTEST) -m "not slow"

lint: $(VENV)/.for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.for-tests
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict --quiet

pages: $(VENV)/.for-tests
	$(BIN)/pytest docs/test_pages.py

gpu-check: $(VENV)/.for-tests
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA GPU.')"
	$(BIN)/pytest -k cuda
	$(BIN)/python benchmarks/speed.py --device cuda KEDMI "stage 0" SimBA audit > gpu-speed.md
	cat gpu-speed.md

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.for-demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.for-demo
