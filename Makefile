PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/.demo
	$(BIN)/python tools/demo.py demo

# Many tests start the command. Where Python may not write bytecode, each would compile the package again.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q wdsbuild
	$(BIN)/pytest -n 2 --dist loadgroup

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable . lm_dataformat
	touch $@

# torch comes first and through pip, so that pip's settings choose its build. uv installs the rest far sooner.
$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv torch==2.13.0
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@ $(VENV)/.demo
