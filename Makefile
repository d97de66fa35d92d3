# `make test` and `make demo` each set up all that they need in .venv.
PYTHON ?= python3
VENV ?= .venv
MARKS ?= not slow
BIN := $(VENV)/bin
TORCH := 'torch>=2.5'

.PHONY: test demo install

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -m "$(MARKS)"

demo: install
	$(BIN)/edge-pano demo

install: $(VENV)/.all

$(VENV)/.all: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip
# On Linux, PyPI's torch brings gigabytes of CUDA. Without a GPU, take the CPU build: a wheel at hand, or PyTorch's own.
	[ "$$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1 \
		|| $(BIN)/pip install --quiet --no-deps --no-index $(TORCH) 2>/dev/null \
		|| $(BIN)/pip install --quiet --no-deps --index-url https://download.pytorch.org/whl/cpu $(TORCH)
	$(BIN)/pip install --quiet --editable ".[all]"
	touch $@

$(VENV)/.test: $(VENV)/.all
	$(BIN)/pip install --quiet --editable ".[test]"
# TensorRT-RTX builds real engines without a GPU. It needs none of the CUDA packages that it asks for.
# Where it cannot be installed, its tests are skipped.
	-[ "$$(uname -sm)" != "Linux x86_64" ] || $(BIN)/pip install --quiet --no-deps \
		tensorrt-rtx-cu13-libs==1.7.1.116 tensorrt-rtx-cu13-bindings==1.7.1.116
	touch $@
