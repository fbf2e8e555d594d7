# Ray, onnxruntime and h5py have no build for Python 3.15 yet, so 3.14 comes first. The others are
# tried from the root folder, where pyenv does not find our .python-version and insist on 3.14.
FIND_PYTHON = python3.14 -c '$(SHOW)' || { cd /; python3.15 -c '$(SHOW)' || python3 -c '$(SHOW)'; }
SHOW = import sys; print(sys.executable)
PYTHON ?= $(shell { $(FIND_PYTHON); } 2>/dev/null)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs benchmark-extra

# With no --out, each run takes a new folder under runs/.
demo: $(VENV)/.installed
	"$(BIN)/worldmodel" train Pendulum-v1 --real-steps 1000

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports"
	"$(BIN)/mypy"

docs: $(VENV)/.installed-dev
	"$(BIN)/mkdocs" build

# box2d-py is compiled with swig, whose launcher can't run in pip's isolated build environment.
benchmark-extra: $(VENV)/.installed
	$(INSTALL) swig setuptools
	PATH="$$(cd "$(BIN)" && pwd):$$PATH" $(INSTALL) --no-build-isolation box2d-py
	$(INSTALL) --editable '.[benchmark]'

$(BIN)/pip:
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
		{ echo "worldmodel needs Python 3.14 or newer: try make PYTHON=/path/to/python" >&2; exit 1; }
	"$(PYTHON)" -m venv "$(VENV)"

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch "$@"

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch "$@" "$(VENV)/.installed"
