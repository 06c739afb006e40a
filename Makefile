PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# CUDA 13 needs driver 580 or later, and CUDA 12 needs 525.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -o '^[0-9]*')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || { [ $(DRIVER) -ge 525 ] && echo cuda12; }))

.PHONY: serve test lint

serve: $(VENV)/.has-$(or $(CUDA),cpu)
	$(BIN)/tilecast serve $(ARGS)

# NVRTC compiles the kernels in the tests, so a CUDA extra is needed even with no GPU.
test: $(VENV)/.has-test $(VENV)/.has-$(or $(CUDA),cuda13)
	$(BIN)/python -m pytest -n auto -m "not extended" $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-cpu: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[$*]'
	@touch $@
