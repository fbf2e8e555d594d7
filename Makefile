PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint

# With no --out, each run takes a new folder under runs/.
demo: $(VENV)/.installed
	"$(BIN)/worldmodel" train Pendulum-v1 --real-steps 1000

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "worldmodel needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed-torch: constraints.txt | $(BIN)/pip
	$(INSTALL) $(shell grep '^torch==' constraints.txt)
	touch "$@"

$(VENV)/.installed: pyproject.toml $(VENV)/.installed-torch
	$(INSTALL) --editable .
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml $(VENV)/.installed-torch
	$(INSTALL) --editable '.[dev]'
	touch "$@" "$(VENV)/.installed"
